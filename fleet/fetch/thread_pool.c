#include "fleet/fetch/thread_pool.h"

#include <signal.h>

static void work(void *argument)
{
	struct thread_pool *pool = argument;

	pthread_mutex_lock(&pool->lock);
	while (pool->next < pool->item_count) {
		size_t item = pool->next;

		if (item >= pool->allowed) {
			pthread_cond_wait(&pool->changed, &pool->lock);
			continue;
		}
		pool->next++;
		pthread_mutex_unlock(&pool->lock);
		pool->job(pool->context, item);
		pthread_mutex_lock(&pool->lock);
	}
	pthread_cond_broadcast(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
}

/* The threads block every signal, or one could end the program before its output is finished. */
int thread_pool_start(struct thread_pool *pool, struct error *err)
{
	struct thread_config config = {
		.role = "fetch", .keep_capabilities = true, .body = work, .argument = pool
	};
	unsigned wanted = (unsigned)MIN(pool->item_count, POOL_THREADS);
	sigset_t all, before;

	pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	pool->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	while (config.number < wanted && !thread_start(&pool->threads[config.number], &config, err))
		config.number++;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pool->thread_count = config.number;
	return pool->thread_count < wanted ? -1 : 0;
}

void thread_pool_allow(struct thread_pool *pool, size_t end)
{
	pthread_mutex_lock(&pool->lock);
	for (end = MIN(end, pool->item_count); pool->allowed < end; pool->allowed++)
		pthread_cond_signal(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
}

static void join_all(struct thread_pool *pool)
{
	while (pool->thread_count)
		thread_join(&pool->threads[--pool->thread_count]);
}

void thread_pool_stop(struct thread_pool *pool)
{
	if (!pool->thread_count)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->next = pool->item_count;
	pthread_cond_broadcast(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
	join_all(pool);
}

int thread_pool_run(struct thread_pool *pool, struct error *err)
{
	if (thread_pool_start(pool, err)) {
		thread_pool_stop(pool);
		return -1;
	}
	thread_pool_allow(pool, pool->item_count);
	join_all(pool);
	return 0;
}
