#include "decode/rdma/points/comparison.h"

#include <stdlib.h>
#include <string.h>

static int compare_segments(const void *left, const void *right)
{
	const struct path_segment *a = left, *b = right;

	return COMPARE(b->lost, a->lost) ?: COMPARE(b->unconfirmed, a->unconfirmed)
		       ?: COMPARE(a->from, b->from) ?: COMPARE(a->to, b->to)
		       ?: strcmp(a->source, b->source) ?: strcmp(a->destination, b->destination);
}

void comparison_sort(struct point_comparison *comparison)
{
	qsort(comparison->segments, comparison->segment_count, sizeof(*comparison->segments),
	      compare_segments);
}

void comparison_note_loss(struct point_comparison *comparison, unsigned point, uint64_t packets)
{
	uint16_t whole = comparison->points[point].part_of;
	uint64_t unexplained = packets - MIN(packets, comparison->points[whole].missed);

	if (!unexplained)
		return;
	for (unsigned i = 0; i < comparison->segment_count; i++) {
		struct path_segment *segment = &comparison->segments[i];
		uint64_t doubted = segment->to == whole ? MIN(segment->uncertain, unexplained) : 0;

		segment->uncertain -= doubted;
		segment->lost -= doubted;
		segment->unconfirmed += doubted;
	}
	comparison_sort(comparison);
}
