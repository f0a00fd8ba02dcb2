/*
 * Reads the text files that users write: rules, set files, and the files of -F and -V. They may be
 * in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark, and have LF, CRLF or CR line ends. The
 * result is always UTF-8. One thread at a time may read; any may call the functions on characters.
 */
#ifndef RCAP_BASE_TEXT_FILE_H
#define RCAP_BASE_TEXT_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/*
 * U+FFFD, which stands in for bytes that are not a character. A comment may hold them, and only
 * the caller knows where comments are, so it is the caller that refuses them, in these words.
 */
#define TEXT_INVALID 0xfffd
#define TEXT_INVALID_UTF8 "\xef\xbf\xbd"
#define TEXT_INVALID_CAUSE "invalid bytes: the text must be UTF-8, or marked UTF-16 or UTF-32"
#define TEXT_INVALID_REMEDY "save the file as UTF-8"

struct text_file {
	char *lines;  /* one after another, each ending in a NUL byte; the caller frees them */
	size_t bytes; /* up to the NUL of the last one */
	bool piped;
	unsigned bad_line; /* after a failure: the line at fault, or 0 for the whole file */
};

/*
 * Reads a regular file, or a pipe that ends within two seconds, so a daemon may call it. Returns 0,
 * or -1 with nothing to free. The error does not name the file.
 */
int text_file_read(struct text_file *file, const char *path, size_t mib_max, struct error *err);
/* The same for an open descriptor of any kind. If that is a blocking one, it waits for the end. */
int text_file_read_fd(struct text_file *file, int fd, size_t mib_max, struct error *err);

/* Returns the first character, or TEXT_INVALID, and moves *text past it. */
uint32_t text_next(const char **text);
/* Stops early at the end of the text. */
const char *text_skip(const char *text, size_t characters);

/* Includes what comes with text pasted from a document: no-break and zero-width spaces. */
static inline bool text_is_blank(uint32_t code)
{
	if (code < 0x80) /* 0x1a ends the files of old DOS programs */
		return code == ' ' || code == '\t' || code == '\f' || code == '\v' || code == 0x1a;
	return code == 0xa0 || (code >= 0x2000 && code <= 0x200f) || code == 0x202f ||
	       code == 0x2060 || code == 0x3000 || code == 0xfeff;
}

/* False for TEXT_INVALID, control characters, and those that reorder or break a line. */
bool text_is_printable(uint32_t code);

#endif
