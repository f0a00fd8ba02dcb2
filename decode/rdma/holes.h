/*
 * The ranges of positions that a sequence has skipped, in a search tree: adaptive routing leaves
 * thousands open at once, and fills them in any order. All sets draw on one pool, which the
 * analysis owns. Both start as zeroes.
 */
#ifndef RCAP_DECODE_RDMA_HOLES_H
#define RCAP_DECODE_RDMA_HOLES_H

#include <stdbool.h>
#include <stdint.h>

enum { HOLES_PER_SEQUENCE = 16384, HOLES_MAX = 1 << 19 };

/* Positions wrap. Those of one sequence are near enough to compare. */
static inline bool position_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

enum hole_kind {
	HOLE_OPEN,  /* its cause is not known yet */
	HOLE_LOST,  /* already counted as the fabric's */
	HOLE_EARLY, /* it was sent before the capture began */
};

/* A hole may be made smaller in place. */
struct sequence_hole {
	uint32_t start, end;
	uint64_t before_ns, after_ns; /* when the packets on either side of it came */
	enum hole_kind kind;
	bool is_in_first_flight; /* nothing that was captured had been acknowledged yet */
	uint32_t children[2];
};

struct hole_set {
	uint32_t root, count;
};

struct hole_pool {
	uint32_t used, free;
	struct sequence_hole holes[HOLES_MAX + 1];
};

/* The first hole that ends after the position, or NULL. */
struct sequence_hole *hole_find(struct hole_pool *pool, const struct hole_set *set,
				uint32_t position);
/* It must overlap no other. Returns false if the set or the pool is full. */
bool hole_add(struct hole_pool *pool, struct hole_set *set, const struct sequence_hole *hole);
void hole_remove(struct hole_pool *pool, struct hole_set *set, struct sequence_hole *hole);

#endif
