/*
 * Decides most packets of a batch without running the filter's program, by testing them against the
 * filter's cover (steer/analysis/cover.h).
 *
 * It reads the batch's columns. A packet is accepted if it is in an exact cube, rejected if it is
 * in no cube, and otherwise left undecided, as unusual packets are too. The caller runs the program
 * on the undecided ones.
 *
 * Immutable once built, so threads may share one.
 */
#ifndef RCAP_STEER_FILTER_FAST_MATCH_H
#define RCAP_STEER_FILTER_FAST_MATCH_H

#include "steer/analysis/cover.h"
#include "steer/filter/columns.h"

struct fast_match;

/* Bit i stands for packet i. */
struct fast_verdicts {
	uint64_t accepted, undecided; /* no packet is in both */
};

/*
 * Takes the covers of what the filter accepts and of what it rejects, since `not host A` is exact
 * only in the second. Keeps no pointer. NULL if memory is short. Release it with free().
 */
struct fast_match *fast_match_new(const struct cover *accepted, const struct cover *rejected);

struct fast_verdicts fast_match_run(const struct fast_match *fast_match,
				    const struct columns *columns);

#endif
