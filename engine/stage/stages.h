/*
 * The stages that one version of the rules asks for, in the order in which a packet meets them. A
 * list belongs to a router. At a reload, the two routers share the stages that have not changed.
 */
#ifndef RCAP_ENGINE_STAGE_STAGES_H
#define RCAP_ENGINE_STAGE_STAGES_H

#include "engine/stage/stage.h"

/* For the control thread. `earlier` may be NULL. With no stage in use, the list is NULL. */
int stages_open(struct stage ***stages, const struct stage_config *config,
		struct stage *const *earlier, struct error *err);
/* Accepts NULL. */
void stages_free(struct stage **stages);

/* The rest is for a worker, whose passage has a router with stages. */

void stages_run(struct passage *passage, struct batch *batch);
/* Forwards what is overdue. Returns the watermark, lowered to the oldest packet still held. */
uint64_t stages_tick(struct passage *passage, uint64_t watermark_ns);
/* Forwards all that is held, but by the stages that are also in `kept`, which may be NULL. */
void stages_flush(struct passage *passage, struct stage *const *kept);

#endif
