/*
 * Tells remote storage what a search is about to read, so that it need not wait once for every page
 * and every extent. Only the time taken depends on it. Any thread may call, with its own reader.
 */
#ifndef RCAP_FORMAT_INDEX_AHEAD_H
#define RCAP_FORMAT_INDEX_AHEAD_H

#include "format/index/query.h"
#include "format/index/reader.h"

/* Before a search: the rows that the query may need, and the samples, of every segment. */
void ahead_of_search(const struct input *input, const struct index_query *query);
/* The places of the present segment's blocks whose bits are set. */
void ahead_of_blocks(const struct index_reader *index, const uint64_t words[SEGMENT_GROUPS]);
/* The bytes of the file that hold the extents. `entries` are its known entry points, in order. */
void ahead_of_extents(struct input *input, const struct extent *extents, size_t count,
		      const struct entry_point *entries, size_t entry_count);
/*
 * The first of those bytes, for another reader that is soon to open the file. Not a frugal input.
 */
void ahead_of_opening(const struct input *input, const struct extent *extents, size_t count,
		      const struct entry_point *entries, size_t entry_count);

#endif
