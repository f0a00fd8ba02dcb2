/*
 * A worker's side of one ring: struct queue on top of the drain, adding what a live queue needs
 * besides packets. It sleeps on the CQ's events, advances the watermark while idle, ends after a
 * stop, and hands a failed ring to the control thread. The struct is part of a ring in ring.c, and
 * belongs to the worker except where noted.
 */
#ifndef RCAP_CAPTURE_MLX5_RECEIVER_H
#define RCAP_CAPTURE_MLX5_RECEIVER_H

#include "capture/mlx5/drain.h"
#include "capture/queue.h"

/*
 * A failed ring is parked until it has been reset. Only its worker parks it, at the control
 * thread's request or on an error CQE. The control thread then owns the drain, until it sets
 * RING_GOING.
 */
enum ring_state { RING_GOING, RING_ASKED_TO_PARK, RING_PARKED };

struct mlx5_receiver {
	_Alignas(CACHE_LINE) struct queue queue; /* neighbours belong to other workers */
	struct drain drain;

	const struct card_clock *clock; /* NULL stamps packets when they are read */
	struct tick_scale scale;
	uint64_t scale_version, watermark_ns;

	struct ibv_comp_channel *channel; /* does not block */
	struct mlx5dv_cq cq;
	uint32_t events;

	_Atomic enum ring_state state;
	struct error fault; /* why it is parked */

	/* For any thread; see struct ring_losses. */
	struct counter stops, fills;
	atomic_bool ended_full;	     /* the last backlog may have filled the ring */
	uint64_t strides_when_empty; /* the drain's count when the ring was last seen empty */

	atomic_bool stopped; /* set by the control thread once nothing more can arrive */
	atomic_bool ended;   /* set by the worker once it will read no more */
};

/* Sets up `queue` and posts the ring. The caller has filled in drain, clock, channel and cq. */
void mlx5_receiver_start(struct mlx5_receiver *receiver);

#endif
