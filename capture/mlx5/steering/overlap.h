/*
 * Keeps one copy of each received frame. A frame can reach rcap by several ways at once: a rule
 * that takes it, a rule that copies it to a group's rings, one that copies it to the common rings,
 * and the packet socket. The first of these that applies owns the frame. Each queue is wrapped in
 * one that evaluates the rules in software, and discards the copies that its way does not own, and
 * those of a frame that a rule drops. So workers need not talk to each other.
 *
 * While the rules change, the adapter holds both sets, and the control thread names a time: the
 * cut. Frames stamped before it are judged by the old set and later ones by the new, however long
 * they have waited in a ring. Near the cut, the two copies of a frame may be stamped on either side
 * of it, so there they are paired by their contents (overlap_pairs.h).
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_OVERLAP_H
#define RCAP_CAPTURE_MLX5_STEERING_OVERLAP_H

#include <stdatomic.h>

#include "capture/mlx5/steering/relay.h"
#include "capture/mlx5/steering/rule_set.h"
#include "capture/source.h"

/* How far apart the adapter's and the kernel's stamps of one frame may be. */
enum { OVERLAP_DOUBT_NS = 40000000 };

enum way { WAY_SOCKET, WAY_COMMON_RING, WAY_GROUP_RING };

struct overlap_queue {
	_Alignas(CACHE_LINE) struct relay relay;
	enum way way;
	struct epoch *_Atomic epoch; /* the oldest that the worker still needs */
};

/* The functions are for the control thread. Workers read what it publishes without a lock. */
struct overlap {
	struct epoch *oldest, *current;
	unsigned queue_count;
	struct overlap_queue queues[WORKERS_MAX * SOURCE_QUEUES_MAX];
};

/* Starts zeroed, with no rules. Destroy it even after a failure, once no worker runs. */
int overlap_init(struct overlap *overlap, struct error *err);
void overlap_destroy(struct overlap *overlap);

/* Returns the queue that a worker reads instead of `inner`. */
struct queue *overlap_wrap(struct overlap *overlap, struct queue *inner, enum way way);

/* The rules in force. */
const struct rule_set *overlap_rules(const struct overlap *overlap);

/* Before the first new rule goes in. Takes over the rules, even if it fails. */
int overlap_begin(struct overlap *overlap, struct rule_set *rules, struct error *err);
/* Both sets must be in the adapter from OVERLAP_DOUBT_NS before this stamp to as long after. */
void overlap_cut(struct overlap *overlap, uint64_t cut_ns);
/* Only one set has delivered since this stamp: the new one if there was a cut, or else the old. */
void overlap_end(struct overlap *overlap, uint64_t end_ns);

/* Frees the rules that no worker needs any more. */
void overlap_collect(struct overlap *overlap);

#endif
