/*
 * The file source. One file keeps its own order; several are merged by time, and each is open only
 * while the merge is within its span. Any number may overlap, whatever the limit on descriptors. It
 * has one queue, for worker 0.
 */
#ifndef RCAP_CAPTURE_FILES_H
#define RCAP_CAPTURE_FILES_H

#include "base/link.h"
#include "capture/source.h"

enum { FILES_MAX = 1000000 };

/*
 * Checks that every file is a capture, and adds their interfaces to the table. May block on a
 * pipe. Borrows the paths and the table. A damaged file gives its whole records, the others go on,
 * and the queue fails at the end.
 */
struct source *file_source_open(const char *const *paths, unsigned count, struct link_table *links,
				struct error *err);

/* The link of a file's first interface. */
uint16_t file_source_link(struct source *source, unsigned file);
/* Whether any file's stamps are finer than microseconds. */
bool file_source_is_nano(struct source *source);
/* Any thread may ask. The total is 0 if it cannot be known. */
void file_source_progress(struct source *source, uint64_t *read_bytes, uint64_t *total_bytes);

#endif
