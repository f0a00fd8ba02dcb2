/*
 * What must arrive when packets go through stages before the rules see them. Under `decap` that is
 * every tunnel, since no flow rule or socket filter can see inside. Under `dedup` it is every copy
 * of a wanted packet, whatever its tags, MAC addresses and direction, since the first is the one to
 * keep. Both need whole packets. There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_WIDE_NEEDS_H
#define RCAP_STEER_OFFLOAD_WIDE_NEEDS_H

#include "steer/offload/plan.h"

/* `needs` points to the covers beside it, so this may not be moved. */
struct wide_needs {
	struct plan_needs needs;
	struct cover wanted, sent, fragments, *copies;
};

/* Borrows the traps. Returns 0 or -ENOMEM. Free it even after a failure. */
int wide_needs_init(struct wide_needs *wide, const struct plan_needs *plain,
		    const struct plan_options *options);
void wide_needs_free(struct wide_needs *wide);

#endif
