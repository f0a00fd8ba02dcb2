/*
 * A worker: the thread that drains its share of every source's queues into its lanes. The control
 * thread owns the struct, through workers.h, and the fields say who may touch them.
 */
#ifndef RCAP_ENGINE_WORKER_H
#define RCAP_ENGINE_WORKER_H

#include "capture/source.h"
#include "engine/process/thread.h"
#include "engine/stage/stage.h"
#include "writer/lane.h"

enum { SOURCES_MAX = 32, WORKER_QUEUES_MAX = SOURCES_MAX * SOURCE_QUEUES_MAX };

/* What the control thread knows of one source's queues while workers hold them. */
struct attachment {
	_Atomic unsigned open_queues; /* at 0 the source may be closed */
	atomic_bool failure_claimed;
	atomic_bool failed; /* `error` is set, and stays */
	struct error error;
};

struct held_queue {
	struct queue *queue;
	struct attachment *attachment;
};

/* What the control thread asks of a worker, which acts on it between two batches. */
struct orders {
	struct router *router; /* replaces its own, whose lanes it then seals; or NULL */
	struct held_queue queues[WORKER_QUEUES_MAX];
	unsigned queue_count;
};

struct worker {
	/* Set before it starts. */
	_Alignas(CACHE_LINE) unsigned number;
	uint64_t seal_after_ns; /* how long a record may wait in an open chunk */
	int event_fd;		/* an eventfd, written when a queue or the worker ends */

	/* Only the worker's thread uses these. */
	struct router *router;
	struct held_queue queues[WORKER_QUEUES_MAX];
	unsigned queue_count;
	bool is_complete; /* the router has told the stages that -c is reached */

	/* Any thread may read these. */
	struct counter matched, unmatched;
	struct counter stage_counts[STAGE_COUNTS];
	struct counter rounds; /* of its loop; the watchdog looks for progress here */
	atomic_bool ended;     /* its queues have ended, and its lanes are sealed */

	/* The control thread owns the orders while has_orders is false. */
	_Alignas(CACHE_LINE) atomic_bool has_orders;
	atomic_bool dismissed; /* it ends when it has no queue left */
	struct orders orders;

	struct thread thread;
	_Alignas(CACHE_LINE) struct worker_lanes worker_lanes;
};

int worker_init(struct worker *worker, unsigned number, struct error *err);
void worker_destroy(struct worker *worker);

/* The thread's body; the argument is the worker. */
void worker_run(void *argument);

#endif
