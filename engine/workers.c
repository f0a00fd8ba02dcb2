#include "engine/workers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/*
 * A page fault costs a worker as much as the copy does, so the pages that a capture at full rate
 * cycles through are taken in advance. The rest of the pool is needed only when a disk stalls.
 */
#define WARM_BYTES (128 * MIB)
#define PAUSE_NS NS_PER_MS
#define CATCH_UP_MAX_NS (500 * NS_PER_MS)

/* How long a chunk may stay open, and how far behind its stamp a packet may arrive. */
static const struct {
	uint64_t seal_after_ns, window_ns;
} flush_policies[] = {
	[FLUSH_BATCHED] = { 100 * NS_PER_MS, 100 * NS_PER_MS },
	[FLUSH_PROMPT] = { 10 * NS_PER_MS, 40 * NS_PER_MS },
	[FLUSH_IMMEDIATE] = { NS_PER_MS, 5 * NS_PER_MS },
};

int workers_init(struct workers *workers, size_t pool_bytes, int numa_node, struct error *err)
{
	unsigned count = workers->replay ? 1 : workers->placement.workers.count;

	workers->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (workers->event_fd < 0 ||
	    !(workers->all = aligned_alloc(CACHE_LINE, count * sizeof(struct worker))))
		return fail(err, errno, NULL, "cannot make %u workers", count);
	while (workers->count < count) {
		struct worker *worker = &workers->all[workers->count];

		if (worker_init(worker, workers->count++, err))
			return -1;
		worker->event_fd = workers->event_fd;
		worker->seal_after_ns = flush_policies[workers->flush_policy].seal_after_ns;
	}
	workers->pool = pool_new(pool_bytes, numa_node, err);
	if (!workers->pool)
		return -1;
	if (!workers->replay)
		pool_warm(workers->pool, WARM_BYTES);
	return 0;
}

void workers_destroy(struct workers *workers)
{
	for (unsigned i = 0; i < workers->count; i++) {
		thread_join(&workers->all[i].thread);
		worker_destroy(&workers->all[i]);
		free(workers->flows[i].batch);
		cutoff_free(workers->flows[i].cutoff);
	}
	free(workers->all);
	pool_free(workers->pool);
	if (workers->event_fd >= 0)
		close(workers->event_fd);
}

void workers_assign(struct workers *workers, unsigned worker, const struct source *source,
		    unsigned local, struct attachment *attachment)
{
	struct orders *orders = &workers->all[worker].orders;

	for (unsigned i = 0; i < SOURCE_QUEUES_MAX; i++) {
		if (!source->queues[local][i])
			continue;
		orders->queues[orders->queue_count++] =
			(struct held_queue){ source->queues[local][i], attachment };
		attachment->open_queues++;
	}
}

static void await_orders_taken(const struct workers *workers)
{
	for (unsigned i = 0; i < workers->count; i++)
		while (atomic_load(&workers->all[i].has_orders))
			clock_sleep(PAUSE_NS);
}

int workers_start(struct workers *workers, struct router *router, struct error *err)
{
	for (unsigned i = 0; i < workers->count; i++) {
		struct worker *worker = &workers->all[i];
		cpu_set_t core;
		struct thread_config config = {
			.role = "worker",
			.number = i,
			.cpus = workers->replay ? NULL : &core,
			.keep_capabilities = workers->replay,
			.body = worker_run,
			.argument = worker,
		};

		CPU_ZERO(&core);
		CPU_SET(workers->placement.workers.cpus[i], &core);
		worker->orders.router = router;
		worker->has_orders = true;
		if (thread_start(&worker->thread, &config, err))
			return -1;
	}
	await_orders_taken(workers);
	return 0;
}

void workers_order(struct workers *workers, struct router *router)
{
	for (unsigned i = 0; i < workers->count; i++) {
		workers->all[i].orders.router = router;
		atomic_store(&workers->all[i].has_orders, true);
	}
	workers_wake(workers);
	await_orders_taken(workers);
}

/* A watermark past the present means that the worker has routed all that had arrived. */
void workers_catch_up(struct workers *workers)
{
	uint64_t now_ns = clock_utc_ns(), deadline_ns = clock_steady_ns() + CATCH_UP_MAX_NS;

	for (unsigned i = 0; i < workers->count; i++) {
		struct worker_lanes *worker_lanes = &workers->all[i].worker_lanes;

		while (atomic_load(&worker_lanes->watermark_ns) < now_ns &&
		       clock_steady_ns() < deadline_ns) {
			worker_lanes_wake(worker_lanes);
			clock_sleep(PAUSE_NS);
		}
	}
}

void workers_dismiss(struct workers *workers)
{
	for (unsigned i = 0; i < workers->count; i++)
		atomic_store(&workers->all[i].dismissed, true);
	workers_wake(workers);
}

void workers_wake(struct workers *workers)
{
	for (unsigned i = 0; i < workers->count; i++)
		worker_lanes_wake(&workers->all[i].worker_lanes);
}

bool workers_have_ended(const struct workers *workers)
{
	for (unsigned i = 0; i < workers->count; i++)
		if (workers->all[i].thread.started && !atomic_load(&workers->all[i].ended))
			return false;
	return true;
}

uint64_t workers_window_ns(const struct workers *workers)
{
	return flush_policies[workers->flush_policy].window_ns;
}
