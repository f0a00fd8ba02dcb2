/*
 * Threads that do one job for each of many items, so that the waits for a distant store overlap.
 * The items are begun in order. The caller owns the struct.
 */
#ifndef RCAP_FLEET_FETCH_THREAD_POOL_H
#define RCAP_FLEET_FETCH_THREAD_POOL_H

#include <stddef.h>

#include "engine/process/thread.h"

enum { POOL_THREADS = 64 };

/* Starts as all zeroes but for the first three. */
struct thread_pool {
	void (*job)(void *context, size_t item);
	void *context;
	size_t item_count;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	size_t next, allowed;
	unsigned thread_count;
	struct thread threads[POOL_THREADS];
};

/* Does every item, and returns when all are done. */
int thread_pool_run(struct thread_pool *pool, struct error *err);

/* Starts with no item allowed. Stop it even after a failure. */
int thread_pool_start(struct thread_pool *pool, struct error *err);
/* Lets the items before this one begin. Any thread may call. */
void thread_pool_allow(struct thread_pool *pool, size_t end);
/* Begins no more items, and waits for those that have begun. Accepts one that never started. */
void thread_pool_stop(struct thread_pool *pool);

#endif
