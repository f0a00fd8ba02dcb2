/*
 * Threads that do one job for each of many items, so that the waits for a distant store overlap.
 * The items are begun in order. The caller owns the struct.
 */
#ifndef RCAP_FLEET_FETCH_CREW_H
#define RCAP_FLEET_FETCH_CREW_H

#include <stddef.h>

#include "engine/process/thread.h"

enum { CREW_THREADS = 64 };

/* Starts as all zeroes but for the first three. */
struct crew {
	void (*job)(void *context, size_t item);
	void *context;
	size_t item_count;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	size_t next, allowed;
	unsigned thread_count;
	struct thread threads[CREW_THREADS];
};

/* Does every item, and returns when all are done. */
int crew_run(struct crew *crew, struct error *err);

/* Starts with no item allowed. Stop it even after a failure. */
int crew_start(struct crew *crew, struct error *err);
/* Lets the items before this one begin. Any thread may call. */
void crew_allow(struct crew *crew, size_t end);
/* Begins no more items, and waits for those that have begun. Accepts one that never started. */
void crew_stop(struct crew *crew);

#endif
