/*
 * Interleaves a few ascending runs of records. Which run comes next cannot be predicted, so the
 * choice is a tree of conditional moves: a heap's branches would cost more than the copy does.
 */
#ifndef RCAP_WRITER_TOURNAMENT_H
#define RCAP_WRITER_TOURNAMENT_H

#include "base/vector/streaming.h"
#include "format/pcap/record.h"

enum { TOURNAMENT_BITS = 4, TOURNAMENT_RUNS_MAX = 1 << TOURNAMENT_BITS };

struct tournament {
	enum encoding encoding;
	unsigned count;
	/* None is empty, and each has RECORD_SLACK after it. Ties go to the earlier one. */
	uint8_t *at[TOURNAMENT_RUNS_MAX], *end[TOURNAMENT_RUNS_MAX];
	uint64_t from_ns, before_ns; /* no record is older than the first */

	uint8_t *to, *limit;
	struct stream_tail *tail;

	uint64_t packets, last_ns; /* of what it has copied */
};

/* Copies records until a run ends, the next is not before before_ns, or it does not fit. */
void tournament_play(struct tournament *tournament);

#endif
