/*
 * Reads what recovery recorded about the holes in a capture, which are the stretches that a crash
 * destroyed. It is in the capture's ".damaged" file or its sidecar: see docs/outputs.md. Any thread
 * may call.
 */
#ifndef RCAP_FORMAT_HOLES_H
#define RCAP_FORMAT_HOLES_H

#include <stdbool.h>
#include <stdint.h>

#define DAMAGED_SUFFIX ".damaged"
#define DAMAGED_HEAD "rcap damaged 1 "

struct holes {
	uint64_t count, bytes;
	bool kept;		/* in the capture's DAMAGED_SUFFIX file */
	uint64_t written_bytes; /* the capture's size by its sidecar, or 0 */
};

/* Reads the counts at the start of a ".damaged" file. False if the path is not such a file. */
bool damaged_file_counts(const char *path, uint64_t *count, uint64_t *bytes);

/* Zeros at the end of a capture get no ".damaged" file, so the sidecar is asked as well. */
struct holes holes_of(const char *capture);

#endif
