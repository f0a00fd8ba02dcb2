#include "cli/args/text_files.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text_file.h"
#include "capture/file/directory.h"

enum { FILTER_FILE_MIB_MAX = 1, NAME_LIST_MIB_MAX = 128 };
enum { NO_BREAK_SPACE = 0xa0, BYTE_ORDER_MARK = 0xfeff };

static int read_text(struct text_file *file, const char *path, size_t mib_max, struct error *err)
{
	bool is_stdin = !strcmp(path, "-");
	int fd = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC), result;
	struct error cause;

	if (fd < 0)
		return fail(err, errno, NULL, "can't open %s", path);
	result = text_file_read_fd(file, fd, mib_max, &cause);
	if (!is_stdin)
		close(fd);
	if (!result)
		return 0;
	if (file->bad_line)
		return fail(err, 0, cause.remedy, "%s:%u: %s", path, file->bad_line, cause.what);
	if (cause.kind == ERROR_TOO_LARGE)
		return fail(err, 0, NULL, "%s is larger than %zu MiB", path, mib_max);
	if (cause.code)
		return fail(err, cause.code, NULL, "can't read %s", path);
	return fail(err, 0, cause.remedy, "%s: %s", path, cause.what);
}

/* Files that were joined with cat(1) have a mark at the start of each part. */
static char *skip_mark(char *line)
{
	const char *after = line;

	return text_next(&after) == BYTE_ORDER_MARK ? line + (after - line) : line;
}

/*
 * Appends the line up to its comment, with one blank before each word. Returns the new end, or
 * NULL on failure.
 */
static char *add_words(char *end, const char *line, const char *path, unsigned number,
		       struct error *err)
{
	for (bool in_word = false; *line && *line != '#';) {
		unsigned char byte = (unsigned char)*line;
		uint32_t code = text_next(&line);
		bool is_blank = isspace(byte) || code == NO_BREAK_SPACE;

		if (code == TEXT_INVALID) {
			fail(err, 0, TEXT_INVALID_REMEDY, "%s:%u: " TEXT_INVALID_CAUSE, path,
			     number);
			return NULL;
		}
		if (!is_blank && !isgraph(byte)) {
			fail(err, 0, "outside its comments, a filter is plain ASCII",
			     "%s:%u: byte 0x%02x cannot be part of a filter", path, number, byte);
			return NULL;
		}
		if (!is_blank && !in_word)
			*end++ = ' ';
		if (!is_blank)
			*end++ = (char)byte;
		in_word = !is_blank;
	}
	return end;
}

char *read_filter_file(const char *path, struct error *err)
{
	struct text_file file;
	unsigned number = 0;
	char *filter, *end;

	if (read_text(&file, path, FILTER_FILE_MIB_MAX, err))
		return NULL;
	/* Room for the whole file, a blank before the first word, and a NUL. */
	if (!(end = filter = calloc(1, file.bytes + 2)))
		fail(err, ENOMEM, NULL, "can't read %s", path);
	for (char *line = file.lines; end && line < file.lines + file.bytes;
	     line += strlen(line) + 1)
		end = add_words(end, skip_mark(line), path, ++number, err);
	free(file.lines);
	if (end)
		return memmove(filter, filter + 1, (size_t)(end - filter));
	free(filter);
	return NULL;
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

static int add_name(struct string_list *list, char *line, const char *path, unsigned number,
		    struct error *err)
{
	const char *name;

	if (strstr(line, TEXT_INVALID_UTF8))
		return fail(err, 0, TEXT_INVALID_REMEDY ", or give this name with -r",
			    "%s:%u: " TEXT_INVALID_CAUSE, path, number);
	if (strlen(line) >= PATH_MAX)
		return fail(err, 0, NULL, "%s:%u: the line is longer than %d bytes", path, number,
			    PATH_MAX - 1);
	if (!*(name = name_in(line)))
		return 0;
	if (list->count == FILES_MAX)
		return fail(err, 0, NULL, "%s:%u: more than %d files", path, number, FILES_MAX);
	return string_list_add(list, name, err);
}

int read_name_list(struct string_list *list, const char *path, struct error *err)
{
	size_t before = list->count;
	struct text_file file;
	unsigned number = 0;
	int result = 0;

	if (read_text(&file, path, NAME_LIST_MIB_MAX, err))
		return -1;
	for (char *line = file.lines, *next; !result && line < file.lines + file.bytes;
	     line = next) {
		next = line + strlen(line) + 1; /* before name_in() shortens the line */
		result = add_name(list, skip_mark(line), path, ++number, err);
	}
	free(file.lines);
	if (result)
		return -1;
	return list->count > before ? 0 : fail(err, 0, NULL, "%s names no file", path);
}
