/*
 * A packet that is sent again can be equal to the first. The window groups such copies as they
 * come, which goes wrong if a clock is off by more than the time between two points. This regroups
 * them once all have come. For one thread at a time.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_REPEATS_H
#define RCAP_DECODE_RDMA_POINTS_REPEATS_H

#include "decode/rdma/points/window.h"

/*
 * Returns the first copy of the earliest sending of this packet, whose list then has the copies of
 * that sending alone. It may be `first`; if not, that still leads the rest.
 */
struct window_copy *repeats_take_earliest(struct copy_window *window, struct window_copy *first);

/* Learns from the copies of one sending how much later each point stamps this flow. */
void repeats_note_lags(struct copy_window *window, struct window_copy *first);

#endif
