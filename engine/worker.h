/* A worker: the thread that drains its share of every source's queues into its lanes. */
#ifndef RCAP_ENGINE_WORKER_H
#define RCAP_ENGINE_WORKER_H

#include "capture/source.h"
#include "engine/router.h"
#include "engine/thread.h"
#include "writer/lane.h"

enum { SOURCES_MAX = 32, WORKER_QUEUES_MAX = SOURCES_MAX * SOURCE_QUEUES_MAX };

struct worker {
	/* Set before it starts. */
	_Alignas(CACHE_LINE) unsigned number;
	struct router *router;
	uint64_t seal_after_ns; /* how long a record may wait in an open chunk */
	int event_fd;		/* an eventfd, written when it fails and when it ends */
	struct queue *queues[WORKER_QUEUES_MAX];
	unsigned queue_count;

	/* Any thread may read these. */
	struct counter matched, unmatched;
	atomic_bool ended;  /* every queue has, and every lane is sealed */
	atomic_bool failed; /* `error` is set, and never changes again */
	struct error error;

	struct thread thread;
	_Alignas(CACHE_LINE) struct feed feed;
};

int worker_init(struct worker *worker, unsigned number, struct error *err);
void worker_destroy(struct worker *worker);

/* Takes the source's queues for this worker. */
void worker_add_source(struct worker *worker, const struct source *source);

/* The thread's body; the argument is the worker. */
void worker_run(void *argument);

#endif
