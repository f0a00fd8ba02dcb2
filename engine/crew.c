#include "engine/crew.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* What a capture at full rate cycles through. The rest of the pool waits for a slow disk. */
#define WARM_BYTES (48 * MIB)
#define PAUSE_NS NS_PER_MS
#define CATCH_UP_MAX_NS (500 * NS_PER_MS)

static const struct {
	uint64_t seal_after_ns, window_ns;
} paces[] = {
	[PACE_BATCHED] = { 100 * NS_PER_MS, 100 * NS_PER_MS },
	[PACE_PROMPT] = { 10 * NS_PER_MS, 40 * NS_PER_MS },
	[PACE_IMMEDIATE] = { NS_PER_MS, 5 * NS_PER_MS },
};

int crew_init(struct crew *crew, size_t pool_bytes, int numa_node, struct error *err)
{
	unsigned count = crew->replay ? 1 : crew->placement.workers.count;

	crew->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (crew->event_fd < 0 ||
	    !(crew->workers = aligned_alloc(CACHE_LINE, count * sizeof(struct worker))))
		return fail(err, errno, NULL, "cannot make %u workers", count);
	while (crew->count < count) {
		struct worker *worker = &crew->workers[crew->count];

		if (worker_init(worker, crew->count++, err))
			return -1;
		worker->event_fd = crew->event_fd;
		worker->seal_after_ns = paces[crew->pace].seal_after_ns;
	}
	crew->pool = pool_new(pool_bytes, numa_node, err);
	if (!crew->pool)
		return -1;
	if (!crew->replay)
		pool_warm(crew->pool, WARM_BYTES);
	return 0;
}

void crew_destroy(struct crew *crew)
{
	for (unsigned i = 0; i < crew->count; i++) {
		thread_join(&crew->workers[i].thread);
		worker_destroy(&crew->workers[i]);
	}
	free(crew->workers);
	pool_free(crew->pool);
	if (crew->event_fd >= 0)
		close(crew->event_fd);
}

void crew_assign(struct crew *crew, unsigned worker, const struct source *source, unsigned local,
		 struct attachment *attachment)
{
	struct orders *orders = &crew->workers[worker].orders;

	for (unsigned i = 0; i < SOURCE_QUEUES_MAX; i++) {
		if (!source->queues[local][i])
			continue;
		orders->queues[orders->queue_count++] =
			(struct held_queue){ source->queues[local][i], attachment };
		attachment->open_queues++;
	}
}

static void await_orders_taken(const struct crew *crew)
{
	for (unsigned i = 0; i < crew->count; i++)
		while (atomic_load(&crew->workers[i].has_orders))
			clock_sleep(PAUSE_NS);
}

int crew_start(struct crew *crew, struct router *router, struct error *err)
{
	for (unsigned i = 0; i < crew->count; i++) {
		struct worker *worker = &crew->workers[i];
		cpu_set_t core;
		struct thread_config config = {
			.role = "worker",
			.number = i,
			.cpus = crew->replay ? NULL : &core,
			.keep_capabilities = crew->replay,
			.body = worker_run,
			.argument = worker,
		};

		CPU_ZERO(&core);
		CPU_SET(crew->placement.workers.cpus[i], &core);
		worker->orders.router = router;
		worker->has_orders = true;
		if (thread_start(&worker->thread, &config, err))
			return -1;
	}
	await_orders_taken(crew);
	return 0;
}

void crew_order(struct crew *crew, struct router *router)
{
	for (unsigned i = 0; i < crew->count; i++) {
		crew->workers[i].orders.router = router;
		atomic_store(&crew->workers[i].has_orders, true);
	}
	crew_wake(crew);
	await_orders_taken(crew);
}

void crew_catch_up(struct crew *crew)
{
	uint64_t now_ns = clock_utc_ns(), deadline_ns = clock_steady_ns() + CATCH_UP_MAX_NS;

	for (unsigned i = 0; i < crew->count; i++) {
		struct feed *feed = &crew->workers[i].feed;

		while (atomic_load(&feed->horizon_ns) < now_ns && clock_steady_ns() < deadline_ns) {
			feed_wake(feed);
			clock_sleep(PAUSE_NS);
		}
	}
}

void crew_dismiss(struct crew *crew)
{
	for (unsigned i = 0; i < crew->count; i++)
		atomic_store(&crew->workers[i].dismissed, true);
	crew_wake(crew);
}

void crew_wake(struct crew *crew)
{
	for (unsigned i = 0; i < crew->count; i++)
		feed_wake(&crew->workers[i].feed);
}

bool crew_has_ended(const struct crew *crew)
{
	for (unsigned i = 0; i < crew->count; i++)
		if (crew->workers[i].thread.started && !atomic_load(&crew->workers[i].ended))
			return false;
	return true;
}

uint64_t crew_window_ns(const struct crew *crew)
{
	return paces[crew->pace].window_ns;
}
