#include "cli/args/text_files.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capture/file/files.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define FILTER_FILE_MAX MIB /* comments included */

struct args_text_file {
	const char *path;
	FILE *stream;
	unsigned line_number;
	size_t bytes; /* read so far */
};

static int text_open(struct args_text_file *file, const char *path, struct error *err)
{
	*file = (struct args_text_file){ path, strcmp(path, "-") ? fopen(path, "re") : stdin, 0,
					 0 };
	return file->stream ? 0 : fail(err, errno, NULL, "can't open %s", path);
}

static void text_close(struct args_text_file *file)
{
	if (file->stream && file->stream != stdin)
		fclose(file->stream);
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Returns 1 with a line, which may have ended in LF, CRLF or CR; 0 at the end; or -1. */
static int text_read_line(struct args_text_file *file, char *line, size_t room, struct error *err)
{
	size_t length = 0;
	int c, next;

	file->line_number++;
	while ((c = getc(file->stream)) != EOF && c != '\n' && c != '\r') {
		if (!c)
			return fail(err, 0, "save it as UTF-8, with line breaks",
				    "%s:%u: this is not plain text: it holds a NUL byte",
				    file->path, file->line_number);
		if (length + 1 == room)
			return fail(err, 0, NULL, "%s:%u: the line is longer than %zu bytes",
				    file->path, file->line_number, length);
		line[length++] = (char)c;
	}
	if (c == '\r' && (next = getc(file->stream)) != '\n')
		ungetc(next, file->stream);
	if (ferror(file->stream))
		return fail(err, errno, NULL, "can't read %s", file->path);
	line[length] = '\0';
	file->bytes += length + (c != EOF);
	if (starts_with(line, BYTE_ORDER_MARK))
		memmove(line, line + strlen(BYTE_ORDER_MARK), length + 1 - strlen(BYTE_ORDER_MARK));
	return length || c != EOF;
}

/* Appends the line up to its comment, with one blank before each word. NULL on failure. */
static char *add_words(char *end, const char *line, const struct args_text_file *file,
		       struct error *err)
{
	for (bool in_word = false; *line && *line != '#'; line++) {
		bool is_blank = isspace((unsigned char)*line) || starts_with(line, NO_BREAK_SPACE);

		if (!is_blank && !isgraph((unsigned char)*line)) {
			fail(err, 0, "outside its comments, a filter is plain ASCII",
			     "%s:%u: byte 0x%02x cannot be part of a filter", file->path,
			     file->line_number, (unsigned char)*line);
			return NULL;
		}
		if (!is_blank && !in_word)
			*end++ = ' ';
		if (!is_blank)
			*end++ = *line;
		else if (starts_with(line, NO_BREAK_SPACE))
			line++;
		in_word = !is_blank;
	}
	return end;
}

/* The text has room for the file, a first blank and a NUL; the line for the file and a NUL. */
static int read_words(struct args_text_file *file, char *text, char *line, struct error *err)
{
	int result;

	while ((result = text_read_line(file, line, FILTER_FILE_MAX + 1, err)) > 0) {
		if (file->bytes > FILTER_FILE_MAX)
			return fail(err, 0, NULL, "%s is larger than %zu MiB", file->path,
				    FILTER_FILE_MAX / MIB);
		if (!(text = add_words(text, line, file, err)))
			return -1;
	}
	return result;
}

char *read_filter_file(const char *path, struct error *err)
{
	char *text = calloc(1, FILTER_FILE_MAX + 2), *line = malloc(FILTER_FILE_MAX + 1);
	struct args_text_file file = { 0 };
	char *filter = NULL;

	if (!text || !line ||
	    (!text_open(&file, path, err) && !read_words(&file, text, line, err) &&
	     !(filter = strdup(text + 1))))
		fail(err, ENOMEM, NULL, "can't read %s", path);
	text_close(&file);
	free(line);
	free(text);
	return filter;
}

/* Blanks at the ends of a line are part of the name only if there is such a file. */
static const char *name_in(char *line)
{
	size_t lead = strspn(line, " \t"), end = strlen(line);

	while (end > lead && isblank((unsigned char)line[end - 1]))
		end--;
	if ((lead || line[end]) && !access(line, F_OK))
		return line;
	line[end] = '\0';
	return line + lead;
}

int read_name_list(struct string_list *list, const char *path, struct error *err)
{
	unsigned before = list->count;
	struct args_text_file file;
	char line[PATH_MAX];
	int result = text_open(&file, path, err);

	while (result >= 0 && (result = text_read_line(&file, line, sizeof(line), err)) > 0) {
		const char *name = name_in(line);

		if (*name && list->count == FILES_MAX)
			result = fail(err, 0, NULL, "%s:%u: more than %d files", path,
				      file.line_number, FILES_MAX);
		else if (*name)
			result = string_list_add(list, name, err);
	}
	text_close(&file);
	if (result)
		return -1;
	return list->count > before ? 0 : fail(err, 0, NULL, "%s names no file", path);
}
