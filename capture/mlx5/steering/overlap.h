/*
 * A received frame can reach rcap by several ways at once: a trap, a group's copy, the common copy
 * and the packet socket. The first of these that the rules give it owns it, and the arbiter's
 * queues discard the other copies, and those of a frame that a rule drops.
 *
 * While the rules change, the adapter holds both sets. Frames stamped before the cut are judged by
 * the old one and later frames by the new, however long they have waited in a ring. Near the cut
 * two copies may be stamped on either side of it, so there they are paired by their contents.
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

/* Returns the queue that a worker reads in place of `inner`. */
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
