/* The workers of one capture, and what they share with its writers. For the control thread. */
#ifndef RCAP_ENGINE_WORKERS_H
#define RCAP_ENGINE_WORKERS_H

#include "engine/output/cutoff.h"
#include "engine/process/cpus.h"
#include "engine/worker.h"

/* How soon a packet should reach its output. Sooner costs CPU, and certainty of order. */
enum flush_policy {
	FLUSH_BATCHED,	 /* within half a second */
	FLUSH_PROMPT,	 /* within tens of milliseconds */
	FLUSH_IMMEDIATE, /* within a few */
};

/* What one worker knows of flows. Each part is NULL until an output needs it, and then stays. */
struct worker_flows {
	struct batch_flows *batch;
	struct cutoff *cutoff;
};

struct workers {
	/* Set before workers_init(). */
	struct placement placement;
	enum flush_policy flush_policy;
	bool replay; /* one worker on any core, and threads keep their capabilities */

	struct pool *pool;
	int event_fd; /* readable when a worker or a writer has news */
	struct worker *all;
	unsigned count;
	struct worker_flows flows[WORKERS_MAX];
};

/* Destroy it even after a failure. */
int workers_init(struct workers *workers, size_t pool_bytes, int numa_node, struct error *err);
/* Joins the workers, which must have ended or be about to. */
void workers_destroy(struct workers *workers);

/* Adds to a worker's orders: the queues that a source has for its worker `local`. */
void workers_assign(struct workers *workers, unsigned worker, const struct source *source,
		    unsigned local, struct attachment *attachment);
/* Returns once each worker runs, and has its router and its queues. */
int workers_start(struct workers *workers, struct router *router, struct error *err);
/*
 * Delivers the orders, with a new router unless it is NULL. Returns once every worker has taken
 * them, so that the old router can be freed. Not for a replay, whose worker can block.
 */
void workers_order(struct workers *workers, struct router *router);
/* Waits, briefly, until the workers have routed what has arrived so far. */
void workers_catch_up(struct workers *workers);
/* Makes sleeping workers look at their queues. */
void workers_wake(struct workers *workers);
/* Lets each worker end once its queues have ended. */
void workers_dismiss(struct workers *workers);
bool workers_have_ended(const struct workers *workers);

/* How long a packet may trail its stamp and still be put in order. */
uint64_t workers_window_ns(const struct workers *workers);

#endif
