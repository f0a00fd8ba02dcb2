/* What recovery left beside a capture about its holes. See docs/outputs.md. Any thread may call. */
#ifndef RCAP_FORMAT_HOLES_H
#define RCAP_FORMAT_HOLES_H

#include <stdbool.h>
#include <stdint.h>

#define DAMAGED_SUFFIX ".damaged"
#define DAMAGED_HEAD "rcap damaged 1 "

struct holes {
	uint64_t count, bytes;
	bool kept; /* in the capture's DAMAGED_SUFFIX file */
};

/* The counts that such a file was first given. False if it is missing, or is none. */
bool damaged_file_counts(const char *path, uint64_t *count, uint64_t *bytes);

/* Zeros at a capture's end are not kept, so only its record tells of those. */
struct holes holes_of(const char *capture);

#endif
