/* Text files as people save them: UTF-8, -16 or -32, with or without a mark, and any line ends. */
#ifndef RCAP_BASE_TEXT_FILE_H
#define RCAP_BASE_TEXT_FILE_H

#include <stdbool.h>

#include "base/error.h"

struct text_file {
	char *lines;  /* each ends in a NUL byte; the caller frees them */
	size_t bytes; /* up to the NUL of the last one */
	bool piped;
};

/*
 * Reads a regular file, or a pipe while data keeps coming. Bytes of other encodings pass unchanged,
 * since comments may hold them.
 */
int text_file_read(struct text_file *file, const char *path, size_t mib_max, struct error *err);

#endif
