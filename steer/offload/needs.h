/*
 * What must arrive for the rules, and what the stages before them add to that. Under `decap` it is
 * every tunnel, since no flow rule or socket filter can see inside. Under `dedup` it is every copy
 * of a wanted packet, whatever its tags, MAC addresses and direction, since the first is the one to
 * keep. Both need whole packets. There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_NEEDS_H
#define RCAP_STEER_OFFLOAD_NEEDS_H

#include "base/net/match.h"
#include "base/net/tunnel_set.h"
#include "steer/analysis/cover.h"

/* What a plan is made from. Its covers have no ARP addresses. */
struct plan_needs {
	uint32_t linktype;
	uint32_t reach;		    /* as filter_reach() */
	const struct cover *wanted; /* every packet that must arrive */
	const struct cover *sent;   /* if not NULL, those that are sent, and `wanted` the others */
	const struct cover *fragments; /* by fragment_cover_add(); these must arrive too */
	const struct match *traps;     /* go in as they are */
	size_t trap_count;
	const struct cover *copies; /* for each group, what the traps do not deliver of it */
	unsigned group_count;
};

/* Needs with the stages' added. They point to the covers beside them, so this may not be moved. */
struct wide_needs {
	struct plan_needs needs;
	struct cover wanted, sent, fragments, *copies;
};

/* Borrows the traps. Returns 0 or -ENOMEM. Free it even after a failure. */
int wide_needs_init(struct wide_needs *wide, const struct plan_needs *plain,
		    const struct tunnel_set *decap, bool dedup);
void wide_needs_free(struct wide_needs *wide);

#endif
