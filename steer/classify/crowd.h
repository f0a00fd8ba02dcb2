/*
 * Finds rules that the index cannot tell apart, such as thousands of `mpls N` or `roce qp N`. They
 * differ in bytes that cubes do not have, so one packet would be nominated for them all. Their
 * programs are merged into a trie (steer/trie/trie.h) instead, which only such packets search.
 *
 * The classifier owns its crowd. It is immutable once finished, so workers share it.
 */
#ifndef RCAP_STEER_CLASSIFY_CROWD_H
#define RCAP_STEER_CLASSIFY_CROWD_H

#include "steer/classify/expr.h"

struct crowd;

/* Starts a crowd if it is NULL. Returns 0, -ENOMEM, or -E2BIG if the rule cannot be merged. */
int crowd_add_rule(struct crowd **crowd, const struct expr *expr, uint32_t rule);

/* Has the crowd find that rule for the packets of a cube. Both return 0 or -ENOMEM. */
int crowd_add_cube(struct crowd *crowd, const struct expr *expr, const struct cube *cube);
int crowd_finish(struct crowd *crowd);
void crowd_free(struct crowd *crowd);

/* Adds to the finds, as index_search() does. */
void crowd_search(const struct crowd *crowd, const struct batch *batch, const struct keys *keys,
		  uint64_t packets, const struct finds *finds);

#endif
