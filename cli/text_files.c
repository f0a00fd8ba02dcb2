#include "cli/text_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/files.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define FILTER_FILE_MAX MIB /* comments included */

int string_list_add(struct string_list *list, const char *text, struct error *err)
{
	if (!(list->count & (list->count - 1))) {
		char **items = realloc(list->items, MAX(2 * list->count, 1) * sizeof(*items));

		if (!items)
			return fail(err, errno, NULL, "%s", text);
		list->items = items;
	}
	if (!(list->items[list->count] = strdup(text)))
		return fail(err, errno, NULL, "%s", text);
	list->count++;
	return 0;
}

void string_list_free(struct string_list *list)
{
	while (list->count)
		free(list->items[--list->count]);
	free(list->items);
}

static FILE *open_text(const char *path, struct error *err)
{
	FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;

	if (!file)
		fail(err, errno, NULL, "can't open %s", path);
	return file;
}

static int close_text(FILE *file, const char *path, struct error *err)
{
	int code = ferror(file) ? errno : 0;

	if (file != stdin)
		fclose(file);
	return code ? fail(err, code, NULL, "can't read %s", path) : 0;
}

static size_t mark_bytes(const char *text)
{
	return strncmp(text, BYTE_ORDER_MARK, 3) ? 0 : 3;
}

/* In place, with every run of white space made one blank. */
static void strip_comments(char *text)
{
	const char *from = text + mark_bytes(text);
	char *to = text;

	while (*from) {
		size_t word = strcspn(from, " \t\r\n#");

		if (word && to > text)
			*to++ = ' ';
		memmove(to, from, word);
		to += word;
		from += word;
		from += *from == '#' ? strcspn(from, "\r\n") : *from != '\0';
	}
	*to = '\0';
}

char *read_filter_file(const char *path, struct error *err)
{
	char *text = calloc(1, FILTER_FILE_MAX + 2);
	FILE *file = text ? open_text(path, err) : NULL;
	size_t bytes = file ? fread(text, 1, FILTER_FILE_MAX + 1, file) : 0;

	if (!text)
		fail(err, ENOMEM, NULL, "can't read %s", path);
	if (!file || close_text(file, path, err))
		goto undo;
	if (bytes > FILTER_FILE_MAX) {
		fail(err, 0, NULL, "%s is larger than %zu MiB", path, FILTER_FILE_MAX / MIB);
		goto undo;
	}
	if (strlen(text) < bytes) {
		fail(err, 0, "save it as UTF-8", "%s is not plain text: it holds a NUL byte", path);
		goto undo;
	}
	strip_comments(text);
	return text;
undo:
	free(text);
	return NULL;
}

int read_name_list(struct string_list *list, const char *path, struct error *err)
{
	FILE *file = open_text(path, err);
	unsigned number = 0, before = list->count;
	char line[PATH_MAX + 2];
	int result = 0;

	if (!file)
		return -1;
	while (!result && fgets(line, sizeof(line), file)) {
		char *name = line + (number++ ? 0 : mark_bytes(line));

		if (!strchr(name, '\n') && !feof(file))
			result = fail(err, 0, "give one file name on each line, in UTF-8",
				      "%s:%u: this is not a file name", path, number);
		else if (list->count == FILES_MAX)
			result = fail(err, 0, NULL, "%s:%u: more than %d files", path, number,
				      FILES_MAX);
		name[strcspn(name, "\r\n")] = '\0';
		if (!result && *name)
			result = string_list_add(list, name, err);
	}
	if (close_text(file, path, err) || result)
		return -1;
	return list->count > before ? 0 : fail(err, 0, NULL, "%s names no file", path);
}
