/*
 * What one end of a connection has sent, and what was acknowledged. Positions are PSNs extended to
 * 32 bits, or TCP sequence numbers, and wrap. The analysis owns the sequences and their pool.
 *
 * A gap in the positions may be loss in the fabric or in the capture. If it is filled later or
 * draws a NAK, it was the fabric's. If it is acknowledged without being filled, the packets did
 * reach the other end, so the capture missed them.
 */
#ifndef RCAP_DECODE_RDMA_SEQUENCE_H
#define RCAP_DECODE_RDMA_SEQUENCE_H

#include <stdbool.h>
#include <stdint.h>

/* Past either limit the oldest hole is forgotten, and what later fills it counts as a repeat. */
enum { HOLES_PER_SEQUENCE = 256, HOLES_MAX = 1 << 20 };

struct sequence_hole {
	uint32_t start, end;
	uint32_t next; /* a list runs from the oldest, and ends at 0 */
	bool is_gap;   /* counted among the gaps, with no sign yet that the fabric is at fault */
};

/* Shared by all sequences. It starts as zeroes. */
struct hole_pool {
	uint32_t used, free;
	struct sequence_hole holes[HOLES_MAX + 1];
};

struct sequence {
	uint32_t first, next; /* all between was carried, but for the holes */
	uint32_t acked;	      /* all before it */
	uint32_t last, rewound_to;
	uint32_t wanted, timed; /* the last packet to ask for an answer, and the one being timed */
	uint32_t holes;
	uint32_t gaps, capture_gaps;
	uint16_t hole_count;
	uint8_t rewinds; /* to one position, since the last answer */
	bool started, answered, waiting, timing;
	uint64_t repeats;
	uint64_t waiting_ns, timed_ns; /* since when */
	uint64_t delays, delay_sum_ns, delay_max_ns;
};

static inline bool position_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

enum carried { CARRIED_NEW, CARRIED_LATE /* into a hole */, CARRIED_AGAIN };

/* A packet takes `span` positions, at least one. */
enum carried sequence_carry(struct sequence *sequence, struct hole_pool *pool, uint32_t start,
			    uint32_t span);
/* The packet just carried asks for an answer. */
void sequence_await(struct sequence *sequence, uint32_t position, uint64_t time_ns);
/* An answer says that all before `end` arrived, and with `refused` that `end` itself did not. */
void sequence_answer(struct sequence *sequence, struct hole_pool *pool, uint32_t end, bool refused,
		     uint64_t time_ns);
/* With `lossy`, the capture is known to have lost packets, so unexplained gaps are its own. */
void sequence_finish(struct sequence *sequence, const struct hole_pool *pool, bool lossy);

#endif
