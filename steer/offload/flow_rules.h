/*
 * Turns a cover of Ethernet frames into flow rules (base/net/match.h).
 *
 * A flow rule can say less than a cube: it has values and masks, but no ranges. And an adapter
 * holds only so many rules, and each flow group slows it. The caller provides the memory for the
 * rules. There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_FLOW_RULES_H
#define RCAP_STEER_OFFLOAD_FLOW_RULES_H

#include <netinet/in.h>

#include "steer/analysis/cover.h"
#include "steer/offload/groups.h"

/* What one plan may ask of an adapter. */
enum {
	PLAN_RULES_MAX = 1024,
	PLAN_MASKS_MAX = 48, /* before they are merged to fit the flow groups */
	/*
	 * Rules that trap cannot be widened, so they may go past that. The adapter gives each rule
	 * of a further mask a group of its own, and has more of those than PLAN_RULES_MAX.
	 */
	PLAN_TRAP_MASKS_MAX = 256,
	PLAN_COPY_MASKS_MIN = 16, /* what is left for the other rules in any case */
};

/* A flow rule can test ports only under one of these two protocols. */
static inline bool range_is_tcp_or_udp(struct range protocol)
{
	return protocol.low == protocol.high &&
	       (protocol.low == IPPROTO_TCP || protocol.low == IPPROTO_UDP);
}

struct flow_budget {
	size_t rules, masks;	    /* each at least 1 */
	struct adapter_table table; /* where they are to go */
	size_t groups;		    /* for the whole table */
};

/*
 * Fills `rules`, which has room for the budget, and returns their number or -ENOMEM. They deliver
 * every frame of the cover, except perhaps: IPv4 fragments, frames with a 0x9100 tag or more than
 * two tags, and IP packets with a wrong version or header length or cut inside their headers.
 * Sets `widened` if the budget made it give up precision.
 */
int flow_rules_build(struct match *rules, const struct cover *cover, struct flow_budget budget,
		     bool *widened);

/*
 * The same with no widening, for cubes that each have at most one protocol and one EtherType.
 * Returns -ENOSPC if they need more than `rules_max`.
 */
int flow_rules_expand(struct match *rules, const struct cover *cover, size_t rules_max);

/* How many masks the rules have, as flow_group_compare() tells them apart. */
size_t flow_rules_count_masks(const struct match *rules, size_t count);
/* How many of those the first `known` rules do not need. */
size_t flow_rules_count_new_masks(const struct match *rules, size_t known, size_t count);

#endif
