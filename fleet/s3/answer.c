#include "fleet/s3/answer.h"

#include <expat.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/units.h"
#include "fleet/http/url.h"

enum { ELEMENT_TEXT_MAX = 32768 };
/* How deep an element lies. */
enum { IN_ROOT = 2, IN_ENTRY };

struct answer_parser {
	XML_Parser xml;
	struct s3_answer *answer;
	struct s3_entry *entry; /* the one that is open, or NULL */
	unsigned depth;
	bool failed, keys_are_encoded, has_size;
	size_t text_bytes;
	char text[ELEMENT_TEXT_MAX];
};

static void require(struct answer_parser *parser, bool condition)
{
	if (condition)
		return;
	parser->failed = true;
	XML_StopParser(parser->xml, XML_FALSE);
}

static void keep(struct answer_parser *parser, char **field, const char *text)
{
	free(*field);
	*field = strdup(text);
	require(parser, *field);
}

static void on_start(void *context, const char *name, const char **attributes)
{
	struct answer_parser *parser = context;
	struct s3_answer *answer = parser->answer;
	bool is_folder = !strcmp(name, "CommonPrefixes"), is_object = !strcmp(name, "Contents");

	(void)attributes;
	parser->text_bytes = 0;
	if (++parser->depth == 1)
		keep(parser, &answer->root, name);
	if (parser->depth != IN_ROOT || !(is_folder || is_object || !strcmp(name, "Upload")))
		return;
	require(parser, ARRAY_APPEND(answer->entries, answer->count, answer->capacity,
				     (struct s3_entry){ .is_folder = is_folder }));
	parser->entry = parser->failed ? NULL : &answer->entries[answer->count - 1];
	parser->has_size = !is_object;
}

static void on_text(void *context, const char *text, int bytes)
{
	struct answer_parser *parser = context;

	if (parser->depth < IN_ROOT)
		return;
	require(parser, (size_t)bytes < sizeof(parser->text) - parser->text_bytes);
	if (parser->failed)
		return;
	memcpy(parser->text + parser->text_bytes, text, (size_t)bytes);
	parser->text_bytes += (size_t)bytes;
}

static void end_in_root(struct answer_parser *parser, const char *name, const char *text)
{
	struct s3_answer *answer = parser->answer;

	if (parser->entry)
		require(parser, parser->entry->key && parser->has_size);
	else if (!strcmp(name, "Code"))
		keep(parser, &answer->code, text);
	else if (!strcmp(name, "Message"))
		keep(parser, &answer->message, text);
	else if (!strcmp(name, "UploadId"))
		keep(parser, &answer->upload_id, text);
	else if (!strcmp(name, "NextContinuationToken"))
		keep(parser, &answer->next_token, text);
	else if (!strcmp(name, "NextKeyMarker"))
		keep(parser, &answer->next_key, text);
	else if (!strcmp(name, "NextUploadIdMarker"))
		keep(parser, &answer->next_upload_id, text);
	else if (!strcmp(name, "IsTruncated"))
		answer->is_truncated = !strcmp(text, "true");
	else if (!strcmp(name, "EncodingType"))
		parser->keys_are_encoded = !strcmp(text, "url");
	parser->entry = NULL;
}

static void end_in_entry(struct answer_parser *parser, const char *name, const char *text)
{
	struct s3_entry *entry = parser->entry;

	if (!strcmp(name, entry->is_folder ? "Prefix" : "Key")) {
		keep(parser, &entry->key, text);
	} else if (!strcmp(name, "UploadId")) {
		keep(parser, &entry->upload_id, text);
	} else if (!strcmp(name, "Size")) {
		parser->has_size = true;
		require(parser, parse_count(text, 0, INT64_MAX, &entry->object.size_bytes));
	}
}

static void on_end(void *context, const char *name)
{
	struct answer_parser *parser = context;

	parser->text[parser->text_bytes] = '\0';
	if (parser->depth == IN_ROOT)
		end_in_root(parser, name, parser->text);
	else if (parser->depth == IN_ENTRY && parser->entry)
		end_in_entry(parser, name, parser->text);
	parser->text_bytes = 0;
	parser->depth--;
}

/* No store sends one, and its entities could expand without bound. */
static void on_doctype(void *context, const char *name, const char *system_id,
		       const char *public_id, int has_subset)
{
	(void)name, (void)system_id, (void)public_id, (void)has_subset;
	require(context, false);
}

/* As in a form, '+' stands for a space. */
static bool decode_key(char *key)
{
	for (char *plus = key; (plus = strchr(plus, '+'));)
		*plus = ' ';
	return url_decode(key);
}

static bool decode_keys(struct s3_answer *answer)
{
	for (size_t i = 0; i < answer->count; i++)
		if (!decode_key(answer->entries[i].key))
			return false;
	return !answer->next_key || decode_key(answer->next_key);
}

bool s3_answer_parse(struct s3_answer *answer, const char *text, size_t bytes)
{
	struct answer_parser parser = { .xml = XML_ParserCreate(NULL), .answer = answer };
	bool whole;

	if (!parser.xml)
		return false;
	/* A store sends blanks to keep the connection alive while it joins parts. */
	while (bytes && (*text == ' ' || *text == '\r' || *text == '\n'))
		text++, bytes--;
	XML_SetUserData(parser.xml, &parser);
	XML_SetElementHandler(parser.xml, on_start, on_end);
	XML_SetCharacterDataHandler(parser.xml, on_text);
	XML_SetStartDoctypeDeclHandler(parser.xml, on_doctype);
	whole = bytes <= INT_MAX &&
		XML_Parse(parser.xml, text, (int)bytes, XML_TRUE) == XML_STATUS_OK &&
		!parser.failed && (!parser.keys_are_encoded || decode_keys(answer));
	XML_ParserFree(parser.xml);
	if (!whole)
		s3_answer_free(answer);
	return whole;
}

void s3_answer_free(struct s3_answer *answer)
{
	for (size_t i = 0; i < answer->count; i++) {
		free(answer->entries[i].key);
		free(answer->entries[i].upload_id);
	}
	free(answer->entries);
	free(answer->root);
	free(answer->code);
	free(answer->message);
	free(answer->upload_id);
	free(answer->next_token);
	free(answer->next_key);
	free(answer->next_upload_id);
	*answer = (struct s3_answer){ 0 };
}

/* Takes the digits before `separator`, and moves past both. */
static bool take_number(const char **text, char separator, uint64_t *value)
{
	char digits[sizeof("18446744073709551615")] = "";
	size_t length = (size_t)(strchrnul(*text, separator) - *text);

	if (length >= sizeof(digits) || (*text)[length] != separator)
		return false;
	memcpy(digits, *text, length);
	*text += length + 1;
	return parse_count(digits, 0, INT64_MAX, value);
}

bool content_range_parse(const char *text, struct content_range *range)
{
	uint64_t last;

	if (strncmp(text, "bytes ", strlen("bytes ")) != 0)
		return false;
	text += strlen("bytes ");
	if (!take_number(&text, '-', &range->start) || !take_number(&text, '/', &last) ||
	    !take_number(&text, '\0', &range->size_bytes))
		return false;
	range->end = last + 1;
	return range->start < range->end && range->end <= range->size_bytes;
}

uint64_t s3_time_parse(const char *text)
{
	struct tm time = { 0 };

	if (!strptime(text, "%a, %d %b %Y %T", &time))
		return 0;
	return time.tm_year < 70 || time.tm_year > 600 ? 0 : (uint64_t)timegm(&time) * NS_PER_S;
}

bool s3_etag_copy(char etag[S3_ETAG_MAX], const char *text)
{
	size_t length = 0;

	while (text[length] > ' ' && text[length] < 0x7f && !strchr("<>&", text[length]))
		length++;
	if (!length || text[length] || length >= S3_ETAG_MAX)
		return false;
	memcpy(etag, text, length + 1);
	return true;
}
