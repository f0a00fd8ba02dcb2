/*
 * What a capture states of its own losses: how many packets, and between which times. The analysis
 * spends them on what is missing, so that no more is excused than was lost. It starts as zeroes.
 */
#ifndef RCAP_DECODE_RDMA_STATED_LOSS_H
#define RCAP_DECODE_RDMA_STATED_LOSS_H

#include <stdbool.h>
#include <stdint.h>

/* Past the limit neighbours are joined, which keeps the packets and blurs their times. */
enum { STATED_LOSSES_MAX = 1024 };

struct stated_loss {
	uint64_t from_ns, to_ns;
	uint64_t packets, spent;
};

struct stated_losses {
	uint32_t count;
	uint64_t left; /* of them all */
	struct stated_loss losses[STATED_LOSSES_MAX];
};

void stated_loss_add(struct stated_losses *stated, uint64_t packets, uint64_t from_ns,
		     uint64_t to_ns);
/*
 * Starts to spend anew, with `explained` packets gone already. Returns false if that is more than
 * were stated.
 */
bool stated_loss_begin(struct stated_losses *stated, uint64_t explained);
/* Takes all the packets from the losses that may lie between the two times, or takes none. */
bool stated_loss_spend(struct stated_losses *stated, uint64_t packets, uint64_t from_ns,
		       uint64_t to_ns);

#endif
