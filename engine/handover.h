/* The steering between two readings of the rules. For the control thread. */
#ifndef RCAP_ENGINE_HANDOVER_H
#define RCAP_ENGINE_HANDOVER_H

#include "engine/input/sources.h"
#include "engine/rules_router.h"

/* Set the routers, and zero the rest. */
struct handover {
	struct rules_router *from, *to;
	bool deferred;	/* some flow rule has yet to take or drop */
	bool no_copies; /* the adapter has none, so such a rule is left out meanwhile */
};

/*
 * Steers by the new rules, except that a new rule does not yet take or drop.
 * After a failure, some interfaces may have the new steering.
 */
int handover_steer(struct handover *handover, struct sources *sources, struct error *err);
/* Once the workers have the new router: lets the new rules take and drop. */
int handover_finish(struct handover *handover, struct sources *sources, struct error *err);

#endif
