/* Which cores the workers run on, and which are left for everything else. */
#ifndef RCAP_ENGINE_CPUS_H
#define RCAP_ENGINE_CPUS_H

#include <sched.h>

#include "capture/source.h"

struct cpu_list {
	unsigned count;
	int cpus[WORKERS_MAX];
};

/* "2,4-7", in the order given. */
int cpu_list_parse(struct cpu_list *list, const char *text, struct error *err);

struct placement {
	struct cpu_list workers;
	cpu_set_t others; /* writers and hooks; all allowed cores if the workers leave none */
};

/* `workers` may be 0 and `wanted` empty, for the default. Cores are shared if they run out. */
int placement_choose(struct placement *placement, unsigned workers, const struct cpu_list *wanted,
		     int numa_node, struct error *err);

#endif
