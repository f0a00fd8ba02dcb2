/*
 * Tells a packet that was lost between two capture points from one that the second capture missed.
 * Only a packet that had to be sent again was lost. For one thread at a time.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_LOSSES_H
#define RCAP_DECODE_RDMA_POINTS_LOSSES_H

#include "decode/rdma/points/comparison.h"
#include "decode/rdma/points/tracks.h"

struct loss_judge;

/* Borrows both, and fills in the comparison. NULL for want of memory. Free it with free(). */
struct loss_judge *loss_judge_new(struct point_comparison *comparison,
				  const struct point_clock *clocks);

/*
 * Takes the packets in order. The tracks that had a copy have `seen` at this position, and
 * `furthest` is the deepest of them.
 */
void loss_judge_packet(struct loss_judge *judge, const struct point_packet *packet,
		       uint64_t position, struct track *furthest);
void loss_judge_finish(struct loss_judge *judge);

#endif
