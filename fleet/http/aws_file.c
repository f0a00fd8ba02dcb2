#include "fleet/http/aws_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/array.h"

enum { FILE_MIB_MAX = 4 };

static char *skip_blanks(char *text)
{
	const char *next = text;

	while (*text && text_is_blank(text_next(&next)))
		text += next - text;
	return text;
}

static char *trim(char *text)
{
	char *end = text = skip_blanks(text);

	for (const char *next = text; *next;)
		if (!text_is_blank(text_next(&next)))
			end = text + (next - text);
	*end = '\0';
	return text;
}

static bool is_comment(const char *text)
{
	return !*text || *text == '#' || *text == ';';
}

/* Cuts off a comment, which needs a blank before it since a secret may hold '#', and quotes. */
static char *plain_value(char *text)
{
	char *start = skip_blanks(text);
	char *quote = *start == '"' || *start == '\'' ? strchr(start + 1, *start) : NULL;

	if (quote && is_comment(skip_blanks(quote + 1))) {
		*quote = '\0';
		return start + 1;
	}
	for (char *at = start, *next; *at; at = next + (next == at)) {
		if ((next = skip_blanks(at)) > at && is_comment(next)) {
			*at = '\0';
			break;
		}
	}
	return trim(start);
}

/* `text` follows the '['. */
static bool parse_section(struct aws_entry *entry, char *text)
{
	static const char *const kinds[] = { "profile", "services", "sso-session" };
	char *end = strchr(text, ']');

	if (!end || !is_comment(skip_blanks(end + 1)))
		return false;
	*end = '\0';
	text = trim(text);
	entry->kind = entry->key = entry->value = entry->parent = "";
	for (size_t i = 0; !*entry->kind && i < ARRAY_SIZE(kinds); i++) {
		size_t bytes = strlen(kinds[i]);

		if (!strncasecmp(text, kinds[i], bytes) &&
		    skip_blanks(text + bytes) > text + bytes) {
			entry->kind = kinds[i];
			text += bytes;
		}
	}
	entry->section = plain_value(text);
	return true;
}

static bool parse_setting(struct aws_entry *entry, char *text)
{
	char *sign = strpbrk(text, "=:");

	if (!sign)
		return false;
	*sign = '\0';
	entry->key = trim(text);
	entry->value = plain_value(sign + 1);
	return *entry->key;
}

static int parse_lines(struct aws_file *file, struct error *err)
{
	char *next = file->text.lines, *end = next + file->text.bytes;
	struct aws_entry entry = { 0 };
	const char *head = ""; /* the key that indented lines belong to */
	ptrdiff_t head_indent = 0;

	while (next <= end) {
		char *line = next, *text = skip_blanks(line);

		next += strlen(line) + 1;
		entry.line++;
		if (is_comment(text))
			continue;
		if (*text == '[' ? !parse_section(&entry, text + 1) : !parse_setting(&entry, text))
			return fail(err, 0, "each line is a [profile], key = value, or a # comment",
				    "%s:%u: cannot understand this line", file->path, entry.line);
		if (!entry.section)
			return fail(err, 0, "put [default] above it",
				    "%s:%u: this setting is in no profile", file->path, entry.line);
		entry.parent = *entry.key && text - line > head_indent ? head : "";
		if (!*entry.parent) {
			head = *entry.value ? "" : entry.key;
			head_indent = text - line;
		}
		if (!ARRAY_APPEND(file->entries, file->count, file->capacity, entry))
			return fail(err, ENOMEM, NULL, "cannot read %s", file->path);
	}
	return 0;
}

int aws_file_read(struct aws_file *file, struct error *err)
{
	struct stat status;
	struct error cause;

	file->absence = stat(file->path, &status) ? errno : 0;
	/* Naming /dev/null is the usual way to do without one. */
	if (file->absence || S_ISCHR(status.st_mode))
		return 0;
	if (!text_file_read(&file->text, file->path, FILE_MIB_MAX, &cause))
		return parse_lines(file, err);
	file->text.lines = NULL;
	if (file->text.bad_line)
		return fail(err, cause.code, cause.remedy, "%s:%u: %s", file->path,
			    file->text.bad_line, cause.what);
	return fail(err, cause.code, cause.remedy, "%s: %s", file->path, cause.what);
}

void aws_file_free(struct aws_file *file)
{
	free(file->text.lines);
	free(file->entries);
}

int aws_file_find(const struct aws_file *file, struct aws_entry wanted,
		  const struct aws_entry **found, struct error *err)
{
	*found = NULL;
	for (size_t i = 0; i < file->count; i++) {
		const struct aws_entry *entry = &file->entries[i];

		if (strcmp(*entry->kind ? entry->kind : "profile", wanted.kind) != 0 ||
		    strcmp(entry->section, wanted.section) != 0 ||
		    strcasecmp(entry->parent, wanted.parent) != 0 ||
		    strcasecmp(entry->key, wanted.key) != 0)
			continue;
		if (*found && strcmp((*found)->value, entry->value) != 0)
			return fail(err, 0, "remove one of them",
				    "%s:%u: %s has another value on line %u", file->path,
				    entry->line, wanted.key, (*found)->line);
		*found = entry;
	}
	return 0;
}
