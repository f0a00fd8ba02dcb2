/*
 * Uses the index to find the extents of a capture that may hold what a query asks for, and then
 * reads only those. The caller owns the excerpt, and one thread at a time may use it.
 */
#ifndef RCAP_FORMAT_INDEX_SEARCH_H
#define RCAP_FORMAT_INDEX_SEARCH_H

#include "format/index/query.h"
#include "format/index/reader.h"
#include "format/pcap/reader.h"

/* Zeroed, it is the whole capture. */
struct excerpt {
	bool narrowed;
	bool may_match; /* if narrowed: it has more than the blocks that every search must read */
	bool outdated;	/* it is longer than it would be with an index of today's version */
	struct extent *extents; /* in order; the last may be all that the index does not cover */
	size_t count, capacity, next;
	uint64_t newest_skipped_ns; /* no packet that has been passed over is later */
	bool has_begun;
	struct entry_point *entries; /* of a remote, compressed capture */
	size_t entry_count, entry_capacity;

	/* Of all the packets that the index covers. */
	uint64_t covered_bytes, packets, oldest_ns, newest_ns;
};

/*
 * Narrows a zeroed excerpt of the input, which is a named regular file, unless its index is not
 * sound. It keeps no descriptor.
 */
enum index_state excerpt_narrow(struct excerpt *excerpt, const struct input *input,
				const struct index_query *query);
void excerpt_destroy(struct excerpt *excerpt);

/* As reader_read(), on a reader that has given no packet in any other way. */
enum read_result excerpt_read(struct excerpt *excerpt, struct reader *reader, struct batch *batch,
			      struct error *err);

#endif
