/* Turns a cover of Ethernet frames into rules that an adapter can hold. */
#ifndef RCAP_STEER_FLOW_RULES_H
#define RCAP_STEER_FLOW_RULES_H

#include "base/match.h"
#include "steer/cover.h"

struct flow_budget {
	size_t rules, masks; /* each at least 1 */
};

/*
 * Fills `rules`, which has room for the budget, and returns their number or -ENOMEM. They deliver
 * every frame of the cover, except perhaps: IPv4 fragments, frames with a 0x9100 tag or more than
 * two tags, and IP packets with a wrong version or header length or cut inside their headers.
 */
int flow_rules_build(struct match *rules, const struct cover *cover, struct flow_budget budget);

/* How many groups an adapter needs for the rules: one for each combination of masked bits. */
size_t flow_rules_count_masks(const struct match *rules, size_t count);

#endif
