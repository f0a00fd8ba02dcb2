/*
 * Which cores the workers run on, and which are left for everything else. For the main thread,
 * before any other starts.
 */
#ifndef RCAP_ENGINE_PROCESS_CPUS_H
#define RCAP_ENGINE_PROCESS_CPUS_H

#include <sched.h>

#include "capture/source.h"

struct cpu_list {
	unsigned count;
	int cpus[WORKERS_MAX];
};

/* "2,4-7", in the order given. */
int cpu_list_parse(struct cpu_list *list, const char *text, struct error *err);

/* Either part may be left to the default: 0 workers, or no cores. */
struct team_request {
	unsigned workers;
	struct cpu_list cpus;
};

static inline bool team_is_requested(const struct team_request *request)
{
	return request->workers || request->cpus.count;
}

/* Workers with consecutive numbers, which share the queues of an interface or a rule. */
struct team {
	unsigned first, count;
};

struct placement {
	struct cpu_list workers; /* each one's core */
	cpu_set_t allowed;	 /* the process's affinity mask */
	cpu_set_t others;	 /* for writers and hooks; `allowed` if the workers leave none */
};

int placement_init(struct placement *placement, struct error *err);
/* By default it avoids the cores of earlier teams. Cores are shared if they run out. */
int placement_add(struct placement *placement, const struct team_request *request, int numa_node,
		  struct team *team, struct error *err);

#endif
