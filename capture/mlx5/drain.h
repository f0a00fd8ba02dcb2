/*
 * Reads one striding receive queue. It calls no library and knows only the memory that it shares
 * with the card, so it runs as well over rings that a test fills. That memory has three parts:
 *
 *	buffer	| WQE 0                         | WQE 1                         | ...
 *		| frame | frame . . . |  filler | frame . . . . . | frame |
 *	CQ	  CQE     CQE            CQE      CQE               CQE
 *	doorbell records: how many CQEs we have read, and how many WQEs we have posted
 *
 * A work queue entry (WQE) lends the card a row of equal strides. The card fills WQEs in order. It
 * puts each frame in the next free strides, and then writes a completion queue entry (CQE) for it.
 * A frame never crosses into the next WQE: if it does not fit, a filler CQE uses up the rest. A WQE
 * goes back to the card only when all its strides have been read. With no WQE left, the card drops
 * frames. (DPDK mlx5_rx.c:mlx5_rx_burst_mprq; Linux en_rx.c:mlx5e_handle_rx_cqe_mpwrq.)
 *
 * The memory belongs to ring.c. One thread uses a drain, except where noted.
 */
#ifndef RCAP_CAPTURE_MLX5_DRAIN_H
#define RCAP_CAPTURE_MLX5_DRAIN_H

#include <infiniband/mlx5dv.h>

#include "base/counter.h"
#include "base/error.h"
#include "base/net/packet.h"
#include "capture/mlx5/clock.h"
#include "capture/mlx5/cqe.h"

/* A buffer of 2^log_wqes WQEs, each 2^log_strides strides of 2^log_stride_bytes bytes. */
struct ring_shape {
	unsigned log_wqes, log_strides, log_stride_bytes;
};

/* Also the size of the CQ: every CQE uses a stride, so that many cannot be overrun. */
static inline uint32_t ring_shape_strides(const struct ring_shape *shape)
{
	return UINT32_C(1) << (shape->log_wqes + shape->log_strides);
}

static inline size_t ring_shape_bytes(const struct ring_shape *shape)
{
	return (size_t)ring_shape_strides(shape) << shape->log_stride_bytes;
}

/* To start on a new queue, set the first group of fields and zero the rest. */
struct drain {
	struct ring_shape shape;
	const uint8_t *buffer; /* with PACKET_SLACK readable bytes after it */
	struct mlx5_cqe64 *cqes;
	__be32 *cq_record, *rq_record; /* the doorbell records */
	uint16_t link;
	uint8_t direction;     /* of every packet */
	bool stamps_are_split; /* into seconds and nanoseconds; the scale then takes nanoseconds */
	bool is_compressed;    /* the CQ may hold blocks: see bus/compressed.h */

	/* Counted since the start, and never reduced to a ring's size. */
	uint64_t cqes_read, strides_read;
	uint64_t cqes_written; /* by the card, at least; known only in a backlog */
	uint64_t fillers_read; /* and all other CQEs that brought no packet */
	uint64_t after_error;  /* the CQE after the last error that was passed over, or 0 */
	uint64_t last_ticks, last_time_ns, last_steps;
	bool needs_reset;

	/* As of the last release, for other threads. */
	_Atomic uint64_t cqes_released, fillers_released;
	/* For any thread: frames that found no WQE, by the CQEs' counts, and frames with errors. */
	struct counter dropped, spoiled;
	struct counter compressed; /* CQEs that came in blocks */
	/*
	 * CQEs that named another WQE. DPDK and XLIO read such packets all the same, and so do we.
	 */
	struct counter misnumbered;
};

/* Whether the card has written the next CQE. */
bool drain_ready(const struct drain *drain);

/*
 * Fills the batch's packets and count, and returns how many CQEs that took: 0 if none is waiting. A
 * batch ends with its WQE, and before any CQE that is not a sound packet. The next call passes over
 * a filler, or an error that concerns one frame. Anything else gives -1 from then on, and sets
 * needs_reset if a reset of the queue may mend it.
 */
int drain_read(struct drain *drain, const struct tick_scale *scale, struct batch *batch,
	       struct error *err);

/* Gives the card all that has been read. The first call, before any read, posts the whole ring. */
void drain_release(struct drain *drain);

/* Once the WQ has gone through RESET: forgets the waiting CQEs, and begins at the first WQE. */
void drain_restart(struct drain *drain);

/* For any thread: how many packets have been read and released. Exact while the reader rests. */
uint64_t drain_count_released(const struct drain *drain);

/* For any thread: at least as many packets as the card had delivered before this call. */
uint64_t drain_count_delivered(const struct drain *drain);

#endif
