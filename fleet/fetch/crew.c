#include "fleet/fetch/crew.h"

#include <signal.h>

static void work(void *argument)
{
	struct crew *crew = argument;

	pthread_mutex_lock(&crew->lock);
	while (crew->next < crew->item_count) {
		size_t item = crew->next;

		if (item >= crew->allowed) {
			pthread_cond_wait(&crew->changed, &crew->lock);
			continue;
		}
		crew->next++;
		pthread_mutex_unlock(&crew->lock);
		crew->job(crew->context, item);
		pthread_mutex_lock(&crew->lock);
	}
	pthread_cond_broadcast(&crew->changed);
	pthread_mutex_unlock(&crew->lock);
}

/* The threads block every signal, or one could end the program before its output is finished. */
int crew_start(struct crew *crew, struct error *err)
{
	struct thread_config config = {
		.role = "fetch", .keep_capabilities = true, .body = work, .argument = crew
	};
	unsigned wanted = (unsigned)MIN(crew->item_count, CREW_THREADS);
	sigset_t all, before;

	crew->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	crew->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	while (config.number < wanted && !thread_start(&crew->threads[config.number], &config, err))
		config.number++;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	crew->thread_count = config.number;
	return crew->thread_count < wanted ? -1 : 0;
}

void crew_allow(struct crew *crew, size_t end)
{
	pthread_mutex_lock(&crew->lock);
	for (end = MIN(end, crew->item_count); crew->allowed < end; crew->allowed++)
		pthread_cond_signal(&crew->changed);
	pthread_mutex_unlock(&crew->lock);
}

static void join_all(struct crew *crew)
{
	while (crew->thread_count)
		thread_join(&crew->threads[--crew->thread_count]);
}

void crew_stop(struct crew *crew)
{
	if (!crew->thread_count)
		return;
	pthread_mutex_lock(&crew->lock);
	crew->next = crew->item_count;
	pthread_cond_broadcast(&crew->changed);
	pthread_mutex_unlock(&crew->lock);
	join_all(crew);
}

int crew_run(struct crew *crew, struct error *err)
{
	if (crew_start(crew, err)) {
		crew_stop(crew);
		return -1;
	}
	crew_allow(crew, crew->item_count);
	join_all(crew);
	return 0;
}
