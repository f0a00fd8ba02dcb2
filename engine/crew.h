/* The workers of one capture, and what they share with its writers. For the control thread. */
#ifndef RCAP_ENGINE_CREW_H
#define RCAP_ENGINE_CREW_H

#include "engine/process/cpus.h"
#include "engine/worker.h"

/* How soon a packet should reach its output. Sooner costs CPU, and certainty of order. */
enum pace {
	PACE_BATCHED,	/* within half a second */
	PACE_PROMPT,	/* within tens of milliseconds */
	PACE_IMMEDIATE, /* within a few */
};

struct crew {
	/* Set before crew_init(). */
	struct placement placement;
	enum pace pace;
	bool replay; /* one worker on any core, and threads keep their capabilities */

	struct pool *pool;
	int event_fd; /* readable when a worker or a writer has news */
	struct worker *workers;
	unsigned count;
};

/* Destroy it even after a failure. */
int crew_init(struct crew *crew, size_t pool_bytes, int numa_node, struct error *err);
/* Joins the workers, which must have ended or be about to. */
void crew_destroy(struct crew *crew);

/* Adds to a worker's orders: the queues that a source has for its worker `local`. */
void crew_assign(struct crew *crew, unsigned worker, const struct source *source, unsigned local,
		 struct attachment *attachment);
int crew_start(struct crew *crew, struct router *router, struct error *err);
/* Returns once the running workers have their orders, and have let go of their old router if
 * there is a new one. Not for a replay, whose worker can block. */
void crew_order(struct crew *crew, struct router *router);
/* Waits, briefly, until the workers have routed what has arrived so far. */
void crew_catch_up(struct crew *crew);
/* Makes sleeping workers look at their queues. */
void crew_wake(struct crew *crew);
/* Each worker ends when its queues have. */
void crew_dismiss(struct crew *crew);
bool crew_has_ended(const struct crew *crew);

/* How long a packet may trail its stamp and still be put in order. */
uint64_t crew_window_ns(const struct crew *crew);

#endif
