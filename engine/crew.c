#include "engine/crew.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* What a capture at full rate cycles through. The rest of the pool waits for a slow disk. */
#define WARM_BYTES (48 * MIB)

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

void crew_add_source(struct crew *crew, const struct source *source)
{
	for (unsigned i = 0; i < crew->count; i++)
		worker_add_source(&crew->workers[i], source);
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
		worker->router = router;
		if (thread_start(&worker->thread, &config, err))
			return -1;
	}
	return 0;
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

const struct error *crew_failure(const struct crew *crew)
{
	for (unsigned i = 0; i < crew->count; i++)
		if (atomic_load(&crew->workers[i].failed))
			return &crew->workers[i].error;
	return NULL;
}

uint64_t crew_window_ns(const struct crew *crew)
{
	return paces[crew->pace].window_ns;
}
