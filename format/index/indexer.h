/*
 * Indexes a capture that is already on disk, by reading all of it. Any thread may call, with a
 * reader of its own.
 */
#ifndef RCAP_FORMAT_INDEX_INDEXER_H
#define RCAP_FORMAT_INDEX_INDEXER_H

#include <stdatomic.h>

#include "format/pcap/reader.h"

/* Whether the reader's file has an index that is being written, or is whole and up to date. */
bool index_is_current(const struct reader *reader);

/*
 * Reads to the end from a newly opened reader of a named regular file. If that is torn or damaged,
 * what comes before the flaw is indexed and the call fails. Soon after *stop is set, it fails with
 * ECANCELED and leaves no index; `stop` may be NULL.
 */
int index_capture(struct reader *reader, const atomic_bool *stop, struct error *err);

#endif
