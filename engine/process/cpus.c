#include "engine/process/cpus.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_WORKERS_MAX = 4 };

/* Reads "N" or "N-M" and any comma after it. Returns what follows, or NULL. */
static const char *read_range(const char *text, long *first, long *last)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return NULL;
	*first = *last = strtol(text, &end, 10);
	if (*end == '-' && isdigit((unsigned char)end[1]))
		*last = strtol(end + 1, &end, 10);
	if (*first > *last || *last >= CPU_SETSIZE)
		return NULL;
	return end + (*end == ',' && end[1]);
}

int cpu_list_parse(struct cpu_list *list, const char *text, struct error *err)
{
	const char *rest = text;
	long first, last;

	list->count = 0;
	do {
		if (!(rest = read_range(rest, &first, &last)))
			return fail(err, 0, "write it like 2,4-7",
				    "invalid list of cores '%s' (they go from 0 to %d)", text,
				    CPU_SETSIZE - 1);
		if (list->count + last - first >= WORKERS_MAX)
			return fail(err, 0, NULL, "'%s' lists more than %d cores", text,
				    WORKERS_MAX);
		while (first <= last)
			list->cpus[list->count++] = (int)first++;
	} while (*rest);
	return 0;
}

/* Empty if the file cannot be read. */
static void read_cpu_set(cpu_set_t *set, const char *path)
{
	FILE *file = fopen(path, "re");
	char text[4096];
	long first, last;

	CPU_ZERO(set);
	if (!file)
		return;
	for (const char *rest = fgets(text, sizeof(text), file);
	     rest && (rest = read_range(rest, &first, &last));)
		while (first <= last)
			CPU_SET(first++, set);
	fclose(file);
}

/*
 * Ranks cores: near the adapter first, then whole cores before their second threads, and from the
 * highest number down, since the low ones carry most of the host's own work.
 */
static void rank_cpus(struct cpu_list *ranked, cpu_set_t allowed, int numa_node)
{
	cpu_set_t near, siblings_taken, siblings;
	char path[96];

	snprintf(path, sizeof(path), "/sys/devices/system/node/node%d/cpulist", numa_node);
	read_cpu_set(&near, path);
	CPU_ZERO(&siblings_taken);
	ranked->count = 0;
	/* Passes 0 and 1 take only near cores. Passes 0 and 2 skip a core's second thread. */
	for (int pass = 0; pass < 4; pass++) {
		for (int cpu = CPU_SETSIZE; cpu-- && ranked->count < WORKERS_MAX;) {
			if (!CPU_ISSET(cpu, &allowed) || (pass < 2 && !CPU_ISSET(cpu, &near)) ||
			    (pass % 2 == 0 && CPU_ISSET(cpu, &siblings_taken)))
				continue;
			ranked->cpus[ranked->count++] = cpu;
			CPU_CLR(cpu, &allowed);
			snprintf(path, sizeof(path),
				 "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
				 cpu);
			read_cpu_set(&siblings, path);
			CPU_OR(&siblings_taken, &siblings_taken, &siblings);
		}
	}
}

/*
 * Tries each core, since one outside the affinity mask may still be usable. Isolated cores
 * (isolcpus=) are such, and are the best ones for workers.
 */
static int check_usable(const struct cpu_list *list, const cpu_set_t *allowed, struct error *err)
{
	int result = 0;

	for (unsigned i = 0; i < list->count && !result; i++) {
		cpu_set_t one;

		CPU_ZERO(&one);
		CPU_SET(list->cpus[i], &one);
		if (sched_setaffinity(0, sizeof(one), &one))
			result = fail(err, 0, "lscpu lists the cores",
				      "core %d does not exist, or this process may not use it",
				      list->cpus[i]);
	}
	sched_setaffinity(0, sizeof(*allowed), allowed);
	return result;
}

int placement_init(struct placement *placement, struct error *err)
{
	placement->workers.count = 0;
	if (sched_getaffinity(0, sizeof(placement->allowed), &placement->allowed))
		return fail(err, errno, NULL, "cannot read the affinity mask");
	placement->others = placement->allowed;
	return 0;
}

int placement_add(struct placement *placement, const struct team_request *request, int numa_node,
		  struct team *team, struct error *err)
{
	struct cpu_list *workers = &placement->workers, choice = request->cpus;

	if (check_usable(&choice, &placement->allowed, err))
		return -1;
	*team = (struct team){ workers->count, request->workers ? request->workers : choice.count };
	if (!team->count) /* half, so that writers and the kernel's receive path have cores too */
		team->count = MIN(MAX((unsigned)CPU_COUNT(&placement->others) / 2, 1),
				  DEFAULT_WORKERS_MAX);
	if (team->first + team->count > WORKERS_MAX)
		return fail(err, 0, NULL, "more than %d queues in all", WORKERS_MAX);
	if (!choice.count)
		rank_cpus(&choice, placement->others, numa_node);
	if (!choice.count)
		return fail(err, 0, NULL, "this process may use no core");
	for (unsigned i = 0; i < team->count; i++)
		workers->cpus[workers->count++] = choice.cpus[i % choice.count];
	placement->others = placement->allowed;
	for (unsigned i = 0; i < workers->count; i++)
		CPU_CLR(workers->cpus[i], &placement->others);
	if (!CPU_COUNT(&placement->others))
		placement->others = placement->allowed;
	return 0;
}
