/*
 * Decides most packets without running the filter's program. It looks at plain, unfragmented IPv4
 * and IPv6 with up to two tags: one in an exact cube is accepted, one in no cube is rejected. Every
 * other packet is unusual, and left undecided. Immutable once built.
 */
#ifndef RCAP_STEER_FILTER_FAST_MATCH_H
#define RCAP_STEER_FILTER_FAST_MATCH_H

#include "base/net/layout.h"
#include "base/net/packet.h"
#include "steer/analysis/cover.h"

struct fast_match;

/* Bit i stands for packet i. */
struct fast_verdicts {
	uint64_t accepted, undecided; /* no packet is in both */
	uint64_t unusual;
};

/*
 * Takes the covers of what the filter accepts and of what it rejects, since `not host A` is exact
 * only in the second. Keeps no pointer. NULL if memory is short. Release it with free().
 */
struct fast_match *fast_match_new(struct layout layout, const struct cover *accepted,
				  const struct cover *rejected);

/* Reads up to PACKET_SLACK bytes past a packet's end. */
struct fast_verdicts fast_match_run(const struct fast_match *fast_match, const struct batch *batch);

/* The same without the vector instructions that only some processors have. */
struct fast_verdicts fast_match_run_portable(const struct fast_match *fast_match,
					     const struct batch *batch);

#endif
