#include "capture/netdev/rdma_counters.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/units.h"
#include "capture/mlx5/discover.h"
#include "capture/netdev/ethtool.h"
#include "capture/netdev/interface.h"
#include "capture/netdev/topology.h"

/* mlx5 lists a priority only while PFC is on for it, and "global" only with plain pause frames. */
#define BOTH_WAYS(what) "rx_" what "_pause_duration", "tx_" what "_pause_duration"
static const char *const pause_names[] = {
	BOTH_WAYS("prio0"), BOTH_WAYS("prio1"), BOTH_WAYS("prio2"),
	BOTH_WAYS("prio3"), BOTH_WAYS("prio4"), BOTH_WAYS("prio5"),
	BOTH_WAYS("prio6"), BOTH_WAYS("prio7"), BOTH_WAYS("global"),
};

enum { PAUSE_TIMES = ARRAY_SIZE(pause_names), DIRECTORY_MAX = 2 * SYSFS_TEXT_MAX };

static const char *directory_of(const struct rdma_adapter *adapter, char path[DIRECTORY_MAX])
{
	if (adapter->port)
		snprintf(path, DIRECTORY_MAX, "/sys/class/infiniband/%s/ports/%u/hw_counters",
			 adapter->device, adapter->port);
	else
		snprintf(path, DIRECTORY_MAX, "/sys/class/infiniband/%s/hw_counters",
			 adapter->device);
	return path;
}

static uint64_t read_hw_counter(const char *directory, const char *name)
{
	char text[SYSFS_TEXT_MAX];
	uint64_t value;

	if (!sysfs_read(text, "%s/%s", directory, name) ||
	    !parse_count(text, 0, UINT64_MAX, &value))
		return LOSS_UNKNOWN;
	return value;
}

/*
 * Sysfs does not give a counter's width. One that falls from the top half of 32 bits has wrapped.
 */
static void advance(struct rdma_counter *counter, uint64_t reading)
{
	uint32_t wrapped = (uint32_t)(reading - counter->reading);

	counter->is_unreadable = reading == LOSS_UNKNOWN;
	if (counter->is_unreadable)
		return;
	if (reading >= counter->reading)
		counter->rise += reading - counter->reading;
	else if (!counter->is_pause_time && counter->reading <= UINT32_MAX && wrapped <= INT32_MAX)
		counter->rise += wrapped;
	else
		counter->has_fallen = true;
	counter->reading = reading;
}

static bool read_pause_times(const struct rdma_adapter *adapter, uint64_t values[PAUSE_TIMES])
{
	return ethtool_stats_read(adapter->interface, pause_names, PAUSE_TIMES, values) > 0;
}

void rdma_adapter_read(struct rdma_adapter *adapter)
{
	uint64_t pauses[PAUSE_TIMES];
	bool has_pauses = !adapter->why_no_pause_times && read_pause_times(adapter, pauses);
	char directory[DIRECTORY_MAX];

	directory_of(adapter, directory);
	for (size_t i = 0; i < adapter->count; i++) {
		struct rdma_counter *counter = &adapter->counters[i];
		uint64_t reading = LOSS_UNKNOWN;

		if (!counter->is_pause_time)
			reading = read_hw_counter(directory, counter->name);
		for (size_t at = 0; has_pauses && at < PAUSE_TIMES; at++)
			if (counter->is_pause_time && !strcmp(counter->name, pause_names[at]))
				reading = pauses[at];
		advance(counter, reading);
	}
}

/* Passes over one that has no reading. False if memory is short. */
static bool add_counter(struct rdma_adapter *adapter, const char *name, uint64_t reading,
			bool is_pause_time)
{
	struct rdma_counter counter = { .reading = reading, .is_pause_time = is_pause_time };

	snprintf(counter.name, sizeof(counter.name), "%s", name);
	return reading == LOSS_UNKNOWN ||
	       ARRAY_APPEND(adapter->counters, adapter->count, adapter->capacity, counter);
}

static int compare_names(const void *left, const void *right)
{
	const struct rdma_counter *a = left, *b = right;

	return strcmp(a->name, b->name);
}

/* Takes whatever the driver has, but `lifespan`, which says how long readings are cached. */
static bool add_hw_counters(struct rdma_adapter *adapter)
{
	char directory[DIRECTORY_MAX];
	DIR *list = sysfs_list("%s", directory_of(adapter, directory));
	const char *name;
	bool has_memory = true;

	while (has_memory && (name = sysfs_next(list, "")))
		if (strcmp(name, "lifespan") != 0)
			has_memory =
				add_counter(adapter, name, read_hw_counter(directory, name), false);
	sysfs_end(list);
	if (adapter->count)
		qsort(adapter->counters, adapter->count, sizeof(*adapter->counters), compare_names);
	else
		adapter->why_no_hw_counters = "its RDMA device shows none";
	return has_memory;
}

static bool add_pause_times(struct rdma_adapter *adapter)
{
	uint64_t values[PAUSE_TIMES];

	/* It may list the port's counters, but they read 0 whatever happens. */
	if (netdev_is_virtual_function(adapter->interface))
		adapter->why_no_pause_times = "a virtual function does not see the port's";
	else if (!read_pause_times(adapter, values))
		adapter->why_no_pause_times =
			"flow control is off, or the driver does not count it";
	for (size_t i = 0; !adapter->why_no_pause_times && i < PAUSE_TIMES; i++)
		if (!add_counter(adapter, pause_names[i], values[i], true))
			return false;
	return true;
}

/* A device that cannot capture, such as Soft-RoCE, still has counters. */
static void find_device(struct rdma_adapter *adapter)
{
	struct rdma_port port;
	struct error ignored;

	rdma_port_find_under("/sys", &port, adapter->interface, &ignored);
	if (!sysfs_shows_network()) {
		adapter->why_no_hw_counters =
			"they show only under ip netns exec, not with --netns";
	} else if (!*port.device ||
		   (*port.netdev && strcmp(port.netdev, adapter->interface) != 0) ||
		   netdev_is_representor(adapter->interface)) {
		adapter->why_no_hw_counters = "it has no RDMA device of its own";
	} else {
		snprintf(adapter->device, sizeof(adapter->device), "%s", port.device);
		adapter->port = MAX(port.number, 1);
		if (port.is_switchdev &&
		    sysfs_exists("/sys/class/infiniband/%s/hw_counters", port.device))
			adapter->port = 0;
	}
}

struct adapter_search {
	struct rdma_adapters *adapters;
	const struct topology *topology;
	bool has_found;
};

/* False if memory is short. */
static bool add_interface(struct adapter_search *search, const char *name, bool even_if_bare)
{
	struct rdma_adapters *adapters = search->adapters;
	struct rdma_adapter adapter = { .bits_per_s = ethtool_bits_per_s(name) };
	bool has_memory;

	for (size_t i = 0; i < adapters->count; i++) {
		if (!strcmp(adapters->items[i].interface, name)) {
			search->has_found = true;
			return true;
		}
	}
	snprintf(adapter.interface, sizeof(adapter.interface), "%s", name);
	find_device(&adapter);
	has_memory = (!*adapter.device || add_hw_counters(&adapter)) && add_pause_times(&adapter);
	if (has_memory && (adapter.count || *adapter.device || even_if_bare)) {
		search->has_found = true;
		if (ARRAY_APPEND(adapters->items, adapters->count, adapters->capacity, adapter))
			return true;
		has_memory = false;
	}
	free(adapter.counters);
	return has_memory;
}

/* Soft-RoCE may sit at any level, so each is asked. Linux stacks devices at most 8 deep. */
static bool add_with_lowers(struct adapter_search *search, unsigned index, unsigned depth)
{
	char name[IF_NAMESIZE];
	unsigned lower;
	size_t at = 0;

	if (if_indextoname(index, name) && !add_interface(search, name, false))
		return false;
	while (depth < 8 && (lower = topology_next_lower(search->topology, index, &at)))
		if (!add_with_lowers(search, lower, depth + 1))
			return false;
	return true;
}

static bool add_all(struct adapter_search *search)
{
	struct if_nameindex *all = if_nameindex();
	bool has_memory = all;

	for (size_t i = 0; has_memory && all[i].if_index; i++)
		has_memory = add_interface(search, all[i].if_name, false);
	if (all)
		if_freenameindex(all);
	return has_memory;
}

int rdma_adapters_add(struct rdma_adapters *adapters, const char *interface_name, struct error *err)
{
	struct adapter_search search = { .adapters = adapters };
	struct interface interface;
	struct topology *topology;
	bool has_memory;

	if (interface_find(&interface, interface_name, err) || !(topology = topology_read(err)))
		return -1;
	search.topology = topology;
	has_memory =
		interface.index ? add_with_lowers(&search, interface.index, 0) : add_all(&search);
	topology_free(topology);
	if (has_memory && !search.has_found)
		has_memory = add_interface(&search, interface.name, true);
	return has_memory
		       ? 0
		       : fail(err, ENOMEM, NULL, "cannot list the counters of %s", interface.name);
}

void rdma_adapters_destroy(struct rdma_adapters *adapters)
{
	for (size_t i = 0; i < adapters->count; i++)
		free(adapters->items[i].counters);
	free(adapters->items);
}
