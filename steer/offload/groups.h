/*
 * Counts the flow groups that rules take in one table of an adapter (base/net/flow_group.h), and
 * rewrites rules to take fewer. It counts for several queues, so with each rule split by
 * rss_split(). There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_GROUPS_H
#define RCAP_STEER_OFFLOAD_GROUPS_H

#include "base/net/flow_group.h"

/* What a table has in it besides the rules in question. */
struct adapter_table {
	const struct match *rules;
	size_t count;
	bool has_anchor; /* the rule that holds the counter, which takes a large group */
};

/* With the masks that have most entries going in first. Returns the number, or -ENOMEM. */
int flow_groups_count(const struct adapter_table *table, const struct match *rules, size_t count);

/*
 * Trades groups for rules, and matches just what they did: a large group holds thousands, so ports
 * 80-81 can go in as two rules under the mask of port 82. It aims at the large groups alone, within
 * `room` rules. Returns their new number, or -ENOMEM.
 */
int flow_groups_refine(const struct adapter_table *table, struct match *rules, size_t count,
		       size_t room);

/*
 * Gives the rules of two masks the bits that both have, choosing the pair that lets least more
 * traffic in. False if there is only one mask. Some rules may now contain others. The time grows
 * with the square of the number of masks.
 */
bool flow_groups_merge(struct match *rules, size_t count);

#endif
