/*
 * Brings an unmodified client's WQE counter and CQ index close to their wraps.
 *
 * Both are the client's own and start at 0, so there is no short cut: it really is handed up to
 * 2^24 completions. They are made cheap. Each WQE gets some one-stride frames and then a filler,
 * and the frames' bytes, which never change, are written only once for each buffer.
 */
#ifndef NICSIM_HOST_FORWARD_H
#define NICSIM_HOST_FORWARD_H

#include "tests/nicsim/card/nic.h"

struct forward {
	/* How far short of each wrap to stop. 0 lets that counter end where it will. */
	uint64_t wqes_short, cqes_short;
	uint64_t frames;
	struct forward_plan *plans;
	size_t plan_count, plan_capacity;
};

enum forward_result { FORWARD_MOVED, FORWARD_WAITING, FORWARD_DONE, FORWARD_FAILED };

/* Takes on every striding queue that a rule feeds. False if there is none. */
bool forward_start(struct forward *forward, struct nic *nic, uint64_t wqes_short,
		   uint64_t cqes_short);

/* Fills the WQEs that are posted now. No other frames may move until the end. */
enum forward_result forward_step(struct forward *forward, struct nic *nic);

void forward_stop(struct forward *forward);

#endif
