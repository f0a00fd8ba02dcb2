/*
 * Finds the first flow rule of a list that matches a frame. The time does not depend on how many
 * masks the rules have, and has a bound that no frame can raise.
 *
 * The caller owns an index. It never changes once built, so threads may share it.
 */
#ifndef RCAP_BASE_NET_MATCH_INDEX_H
#define RCAP_BASE_NET_MATCH_INDEX_H

#include "base/net/match.h"

enum { MATCH_INDEX_RULES_MAX = 16384 };

struct match_index;

/*
 * Keeps no pointer. It is quickest if rules with like values lie together. For each four bytes of a
 * frame that some rule tests, it takes 8 KiB, and beyond 64 rules 128 bytes a rule as well: at
 * most 1.8 MiB for 1,024. On failure, NULL with errno set.
 */
struct match_index *match_index_new(const struct match *rules, size_t count);
void match_index_free(struct match_index *index);

/*
 * Returns those of the `packets` that a rule matches, and gives the number of the first such rule
 * for each. `keys` and `first` have a place for each packet of the batch.
 */
uint64_t match_index_find(const struct match_index *index, const struct match_key *keys,
			  uint64_t packets, uint16_t *first);

#endif
