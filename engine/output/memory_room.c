#include "engine/output/memory_room.h"

#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

/* For the rest of rcap, whose rings and buffers may be untouched so far. */
#define SPARE_BYTES (512 * MIB)

/* The number after `key` on the first line that starts with it. */
static uint64_t read_number(const char *path, const char *key, uint64_t otherwise)
{
	FILE *file = fopen(path, "re");
	char line[256], *end;
	uint64_t number = otherwise;

	while (file && fgets(line, sizeof(line), file)) {
		if (strncmp(line, key, strlen(key)) != 0)
			continue;
		number = strtoull(line + strlen(key), &end, 10);
		if (end == line + strlen(key))
			number = otherwise;
		break;
	}
	if (file)
		fclose(file);
	return number;
}

uint64_t memory_installed_bytes(void)
{
	return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* A mapping comes whole from the reserved huge pages, or not from them at all. */
static bool fits_huge_pages(uint64_t bytes)
{
	return read_number("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "", 0) >
	       (bytes + SPARE_BYTES) / (2 * MIB);
}

/* The least limit of a group and those above it. It cuts `group` short. */
static uint64_t least_limit(const char *root, char *group, const char *name)
{
	uint64_t least = UINT64_MAX;
	char path[2 * PATH_MAX];

	for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
		uint64_t limit;

		*end = '\0';
		snprintf(path, sizeof(path), "%s%s/%s", root, group, name);
		limit = read_number(path, "", UINT64_MAX);
		least = MIN(least, limit);
	}
	return least;
}

/* See cgroups(7). Version 1 is the default on EL8. */
static uint64_t group_limit_bytes(void)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	uint64_t limit = UINT64_MAX;
	char line[PATH_MAX], *at;

	while (file && limit == UINT64_MAX && fgets(line, sizeof(line), file))
		if (!strncmp(line, "0::", 3))
			limit = least_limit("/sys/fs/cgroup", line + 3, "memory.max");
		else if ((at = strstr(line, ":memory:")))
			limit = least_limit("/sys/fs/cgroup/memory", at + strlen(":memory:"),
					    "memory.limit_in_bytes");
	if (file)
		fclose(file);
	return limit;
}

static uint64_t less(uint64_t bytes, uint64_t used)
{
	return bytes - MIN(bytes, used);
}

int memory_check_room(const char *output, uint64_t bytes, struct error *err)
{
	uint64_t used = read_number("/proc/self/status", "RssAnon:", 0) * KIB;
	uint64_t host = read_number("/proc/meminfo", "MemAvailable:", UINT64_MAX / KIB) * KIB;
	uint64_t group = less(group_limit_bytes(), used);
	uint64_t room = less(MIN(host, group), SPARE_BYTES);

	if (bytes <= room || fits_huge_pages(bytes))
		return 0;
	return fail(err, 0,
		    group < host ? "give the output less `memory`, or raise MemoryMax= in the unit"
				 : "give the output less `memory`",
		    "output %s needs %" PRIu64 " MiB of memory, and %s can spare %" PRIu64 " MiB",
		    output, bytes / MIB, group < host ? "rcap's control group" : "this host",
		    room / MIB);
}
