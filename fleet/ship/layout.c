#include "fleet/ship/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/index/index.h"

/* Stores that keep objects as files allow no more than NAME_MAX between two slashes. */
enum { NAME_BYTES_MAX = NAME_MAX - sizeof(INDEX_SUFFIX) + 1, STORE_BYTES_MAX = 400 };

/* A dot at the start could make "." or "..", or a name that a store keeps for itself. */
static bool is_plain(const char *text, const char *at)
{
	return (*at >= '0' && *at <= '9') || (*at >= 'A' && *at <= 'Z') ||
	       (*at >= 'a' && *at <= 'z') || *at == '-' || *at == '_' || (*at == '.' && at != text);
}

static size_t encoded_length(const char *text)
{
	size_t length = 0;

	for (const char *at = text; *at; at++)
		length += is_plain(text, at) ? 1 : 3;
	return length;
}

/* Not '%' or '+', which some stores and tools decode once too often. */
static const char *encode(const char *text, size_t length_max, char encoded[NAME_MAX + 1])
{
	char *to = encoded;

	while (encoded_length(text) > length_max)
		text++;
	for (const char *at = text; *at; at++)
		if (is_plain(text, at))
			*to++ = *at;
		else
			to += sprintf(to, "=%02X", (unsigned char)*at);
	*to = '\0';
	return encoded;
}

/* Up to a slash or the end, which it returns. It is lax, since the caller encodes it again. */
static const char *decode(const char *at, char text[NAME_MAX + 1])
{
	size_t length = 0;

	for (; *at && *at != '/' && length < NAME_MAX; at++) {
		if (*at == '=' && at[1] && at[2]) {
			text[length++] = (char)strtoul((char[]){ at[1], at[2], 0 }, NULL, 16);
			at += 2;
		} else {
			text[length++] = *at;
		}
	}
	text[length] = '\0';
	return at;
}

static int store_length(const char *store)
{
	size_t length = strlen(store);

	return (int)(length - (length && store[length - 1] == '/'));
}

int layout_check(const char *store, const char *recorder, struct error *err)
{
	if (store && strlen(store) > STORE_BYTES_MAX)
		return fail(err, 0, "use a shorter prefix",
			    "the store's URL is longer than %d bytes", STORE_BYTES_MAX);
	if (!*recorder)
		return fail(err, 0, "give one with --name", "the recorder's name is empty");
	if (encoded_length(recorder) > NAME_MAX)
		return fail(
			err, 0, "give a shorter one with --name",
			"the recorder's name is longer than %d bytes, where each but a letter, a "
			"digit, '.', '-' or '_' counts as three",
			NAME_MAX);
	return 0;
}

const char *layout_folder_url(char url[LAYOUT_URL_MAX], const char *store, const char *recorder)
{
	char encoded[NAME_MAX + 1];

	snprintf(url, LAYOUT_URL_MAX, "%.*s/v%d/%s%s", store_length(store), store, LAYOUT_VERSION,
		 encode(recorder ?: "", NAME_MAX, encoded), recorder ? "/" : "");
	return url;
}

const char *layout_time_url(char url[LAYOUT_URL_MAX], const char *store, const char *recorder,
			    uint64_t first_ns)
{
	size_t length = strlen(layout_folder_url(url, store, recorder));

	snprintf(url + length, LAYOUT_URL_MAX - length, "%020" PRIu64, first_ns);
	return url;
}

bool layout_may_be_cut(const char *url)
{
	return strlen(basename(url)) + 2 * strlen("=XX") > NAME_BYTES_MAX;
}

static const char *format_url(char url[LAYOUT_URL_MAX], const char *store,
			      const struct object_key *key, size_t name_bytes_max)
{
	size_t length = strlen(layout_time_url(url, store, key->recorder, key->first_ns));
	char name[NAME_MAX + 1];

	snprintf(url + length, LAYOUT_URL_MAX - length, "-%020" PRIu64 "-%016" PRIx64 "/%s",
		 key->last_ns, key->id, encode(key->name, name_bytes_max, name));
	return url;
}

const char *layout_object_url(char url[LAYOUT_URL_MAX], const char *store,
			      const struct object_key *key)
{
	return format_url(url, store, key, NAME_BYTES_MAX);
}

bool layout_parse(const char *url, const char *store, struct object_key *key)
{
	const char *whole = url;
	char again[LAYOUT_URL_MAX], *at;
	size_t length = strlen(layout_folder_url(again, store, NULL));

	if (strncmp(url, again, length) != 0 || !*(url = decode(url + length, key->recorder)))
		return false;
	key->first_ns = strtoull(url + 1, &at, 10);
	key->last_ns = *at ? strtoull(at + 1, &at, 10) : 0;
	key->id = *at ? strtoull(at + 1, &at, 16) : 0;
	decode(*at ? at + 1 : at, key->name);
	return *key->recorder && *key->name && key->first_ns <= key->last_ns &&
	       !strcmp(format_url(again, store, key, NAME_MAX), whole);
}

unsigned layout_version_of(const char *url, const char *store)
{
	size_t length = (size_t)store_length(store), digits;

	if (strncmp(url, store, length) != 0 || strncmp(url + length, "/v", 2) != 0)
		return 0;
	url += length + 2;
	digits = strspn(url, "0123456789");
	return digits && digits < 5 && url[digits] == '/' ? (unsigned)strtoul(url, NULL, 10) : 0;
}
