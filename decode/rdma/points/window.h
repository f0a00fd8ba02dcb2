/*
 * Brings together the copies of a packet that several capture points made. Each copy waits in a
 * queue for TRANSIT_MAX_NS, or until the queue is full. For one thread at a time.
 *
 * A position counts the bytes that have ever been queued, and 0 is none.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_WINDOW_H
#define RCAP_DECODE_RDMA_POINTS_WINDOW_H

#include "decode/rdma/points/tracks.h"

#define WINDOW_BYTES (64 * MIB)

struct window_copy {
	struct point_packet at; /* its data follows the struct */
	struct track *track;	/* NULL if it is not compared */
	uint64_t position;
	uint64_t next_copy, next_of_track;
	uint64_t next_equal;	 /* the first copy of the next packet with this fingerprint */
	uint64_t bucket_earlier; /* of a first copy */
	uint32_t bytes;
	uint8_t echoes; /* of a first copy */
	bool is_first;
	bool is_echo;	  /* its point has made an earlier copy, as a mirror of two ports does */
	bool is_repeated; /* of a first copy: an equal packet was near, so copies may be mixed up */
	uint8_t fate;	  /* the caller's, and 0 at first */
};

struct copy_window;

/* Borrows the clocks. NULL for want of memory. Free it with free(). */
struct copy_window *window_new(const struct point_clock *clocks);

/*
 * Lends the oldest copy if it must leave before `next` is added; with NULL, if there is any. It is
 * valid until window_add(), and the later copies of its packet are still in the queue.
 */
struct window_copy *window_take(struct copy_window *window, const struct point_packet *next);
/* Once window_take() has returned NULL for this packet. */
struct window_copy *window_add(struct copy_window *window, const struct point_packet *packet,
			       struct track *track);
/* NULL for 0. */
struct window_copy *window_at(struct copy_window *window, uint64_t position);

#define FOR_EACH_COPY(copy, window, first) \
	for (struct window_copy * (copy) = (first); (copy); \
	     (copy) = window_at(window, (copy)->next_copy))

#endif
