/*
 * Changes the adapters' flow rules during a reload. A `take` or `drop` rule keeps packets from the
 * host, so it may act only once the workers have the router that knows what to do with them. Until
 * then a new one only copies, which harms nothing if the reload is undone. For the control thread.
 */
#ifndef RCAP_ENGINE_HANDOVER_H
#define RCAP_ENGINE_HANDOVER_H

#include "engine/input/sources.h"
#include "engine/rules_router.h"

/* Set the routers, and zero the rest. */
struct handover {
	struct rules_router *from, *to;
	bool deferred;	/* some flow rule has yet to take or drop */
	bool no_copies; /* leave such a rule out, where copies are refused or find no room */
};

/*
 * Steers by the new rules, except that a new rule does not yet take or drop.
 * After a failure, some interfaces may have the new steering.
 */
int handover_steer(struct handover *handover, struct sources *sources, struct error *err);
/* Once the workers have the new router: lets the new rules take and drop. */
int handover_finish(struct handover *handover, struct sources *sources, struct error *err);

#endif
