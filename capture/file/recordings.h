/*
 * Sorts files into recordings by their names. The rotated files, the files for each queue and the
 * outputs of one capture make one. Any thread may call.
 */
#ifndef RCAP_CAPTURE_FILE_RECORDINGS_H
#define RCAP_CAPTURE_FILE_RECORDINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RECORDINGS_MAX = 256 };

struct recording {
	uint64_t key;
	uint64_t family;   /* shared by names that differ only in their directories and digits */
	const char *path;  /* borrowed: that of its first file */
	size_t name_bytes; /* how much of the path names the recording */
	unsigned file_count;
};

/* Starts as zeroes. */
struct recordings {
	unsigned count;
	bool are_too_many;
	struct recording items[RECORDINGS_MAX];
};

/*
 * Returns the number of the file's recording, from 1, or 0 past the limit. `stem_bytes` is the
 * length of the output's name that begins the name of a file of `rcap run`, or else 0.
 */
unsigned recordings_add(struct recordings *recordings, const char *path, size_t stem_bytes);

#endif
