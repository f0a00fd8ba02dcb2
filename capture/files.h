/*
 * The file source. One file keeps its own order; several are merged by time, and each is open only
 * while the merge is within its span. Any number may overlap, whatever the limit on descriptors. It
 * has one queue, for worker 0.
 */
#ifndef RCAP_CAPTURE_FILES_H
#define RCAP_CAPTURE_FILES_H

#include "base/link.h"
#include "capture/directory.h"
#include "capture/source.h"
#include "format/index_query.h"

/*
 * Checks that every file is a capture, finds those under each directory, and adds their interfaces
 * to the table. May block on a pipe. Borrows the paths, the table and the notifier. A damaged file
 * gives its whole records, the others go on, and the queue fails at the end.
 */
struct source *file_source_open(const char *const *paths, unsigned count, struct time_window window,
				struct link_table *links, const struct notifier *notifier,
				struct error *err);

/* Given terms before the first receive, the source may leave out packets that meet none. */
struct index_query *file_source_query(struct source *source);
/* The link of the first interface under one of the paths. */
uint16_t file_source_link(struct source *source, unsigned path);
/*
 * For an output that follows its inputs: whether any begins with stamps finer than microseconds. If
 * none does, the source warns when it meets such an interface further on.
 */
bool file_source_choose_nano(struct source *source);
/* Any thread may ask. The total is 0 if it cannot be known. */
void file_source_progress(struct source *source, uint64_t *read_bytes, uint64_t *total_bytes);

#endif
