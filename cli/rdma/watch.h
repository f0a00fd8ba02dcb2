/*
 * --watch: reports on an analysis that goes on. Each report is made by a forked child, from its
 * copy-on-write snapshot. So the analysis waits only for the fork, however long a report takes to
 * make or to be read, and finishing the child's copy changes nothing in it.
 *
 * For the control thread, but for rdma_watch_lock() and rdma_watch_unlock().
 */
#ifndef RCAP_CLI_RDMA_WATCH_H
#define RCAP_CLI_RDMA_WATCH_H

#include <pthread.h>
#include <stdio.h>

#include "cli/term/screen.h"
#include "engine/session.h"

/* Finishes the analysis and writes the report. A child has no descriptor but the standard ones. */
typedef int rdma_reporter(void *context, FILE *out, struct error *err);

struct rdma_watch {
	rdma_reporter *report;
	void *context;
	bool is_json, redraws;
	pthread_mutex_t lock, turnstile;
	struct screen screen;
	pid_t child; /* or 0 */
	uint64_t forked_ns, due_ns;
	bool has_warned;
};

#define RDMA_WATCH_INITIALIZER \
	{ \
		.lock = PTHREAD_MUTEX_INITIALIZER, .turnstile = PTHREAD_MUTEX_INITIALIZER \
	}

/* The thread that changes the analysis does so between these two. */
void rdma_watch_lock(struct rdma_watch *watch);
void rdma_watch_unlock(struct rdma_watch *watch);

/* Once the capture runs. */
void rdma_watch_start(struct rdma_watch *watch, rdma_reporter *report, void *context, bool is_json);
/* Call it at each turn. It ends the session if standard output takes no more. */
bool rdma_watch_is_due(struct rdma_watch *watch, struct session *session);
void rdma_watch_redraw(struct rdma_watch *watch, const struct session *session);
/* Waits for the child, and gives the terminal back. Accepts one that never started. */
void rdma_watch_stop(struct rdma_watch *watch);
/* After that, in this process. */
int rdma_watch_write_last(const struct rdma_watch *watch, struct error *err);

#endif
