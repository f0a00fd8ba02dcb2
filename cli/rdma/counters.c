#include "cli/rdma/counters.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

/* At 400 Gbit/s, a count of the smallest RoCE packets rises by 2^31 in four seconds. */
#define READING_PERIOD_NS (3 * NS_PER_S)

struct adapters_query {
	struct rdma_adapters *adapters;
	const char *interface_name;
};

static int add_adapters(void *context, struct error *err)
{
	const struct adapters_query *query = context;

	return rdma_adapters_add(query->adapters, query->interface_name, err);
}

static struct namespace_adapters *namespace_of(struct rdma_readings *readings, struct netns *netns)
{
	for (unsigned i = 0; i < readings->count; i++)
		if (netns_equal(readings->namespaces[i].netns, netns))
			return &readings->namespaces[i];
	readings->namespaces[readings->count].netns = netns;
	return &readings->namespaces[readings->count++];
}

int rdma_readings_start(struct rdma_readings *readings, const struct session *session,
			struct error *err)
{
	for (unsigned i = 0; i < session->config.sources.interface_count; i++) {
		const struct attached_interface *attached = &session->sources.attached[i];
		struct adapters_query query = { &namespace_of(readings, attached->netns)->adapters,
						attached->config->name };

		if (netns_run(attached->netns, add_adapters, &query, err))
			return -1;
	}
	readings->first_ns = readings->last_ns = clock_steady_ns();
	return 0;
}

void rdma_readings_destroy(struct rdma_readings *readings)
{
	for (unsigned i = 0; i < readings->count; i++)
		rdma_adapters_destroy(&readings->namespaces[i].adapters);
}

static int read_adapters(void *context, struct error *err)
{
	struct rdma_adapters *adapters = context;

	(void)err;
	for (size_t i = 0; i < adapters->count; i++)
		rdma_adapter_read(&adapters->items[i]);
	return 0;
}

static void mark_unreadable(struct rdma_adapters *adapters)
{
	for (size_t i = 0; i < adapters->count; i++)
		for (size_t at = 0; at < adapters->items[i].count; at++)
			adapters->items[i].counters[at].is_unreadable = true;
}

void rdma_readings_take(struct rdma_readings *readings)
{
	struct error ignored;

	for (unsigned i = 0; i < readings->count; i++) {
		struct namespace_adapters *space = &readings->namespaces[i];

		if (netns_run(space->netns, read_adapters, &space->adapters, &ignored))
			mark_unreadable(&space->adapters);
	}
	readings->last_ns = clock_steady_ns();
}

void rdma_readings_service(struct rdma_readings *readings)
{
	if (clock_steady_ns() - readings->last_ns >= READING_PERIOD_NS)
		rdma_readings_take(readings);
}

const struct rdma_adapter *rdma_readings_adapter(const struct rdma_readings *readings, size_t at)
{
	for (unsigned i = 0; i < readings->count; i++) {
		const struct rdma_adapters *adapters = &readings->namespaces[i].adapters;

		if (at < adapters->count)
			return &adapters->items[at];
		at -= adapters->count;
	}
	return NULL;
}

uint64_t rdma_readings_bits_per_s(const struct rdma_readings *readings)
{
	const struct rdma_adapter *adapter;
	uint64_t common = 0;

	for (size_t i = 0; (adapter = rdma_readings_adapter(readings, i)); i++) {
		if (common && adapter->bits_per_s && adapter->bits_per_s != common)
			return 0;
		common = adapter->bits_per_s ?: common;
	}
	return common;
}

/* The name is like rx_prio3_pause_duration, or tx_global_pause_duration. */
static void check_pause_time(const struct rdma_adapter *adapter, const struct rdma_counter *counter,
			     uint64_t elapsed_us, struct rdma_diagnosis *diagnosis)
{
	const char *priority = strpbrk(counter->name, "01234567");
	struct rdma_finding finding = {
		.kind = FINDING_PAUSED,
		.interface = adapter->interface,
		.weight = (double)counter->rise * NS_PER_US,
		.evidence = { { "priority", priority ? (double)(*priority - '0') : NAN },
			      { *counter->name == 'r' ? "paused_us" : "pausing_us",
				(double)counter->rise },
			      { "elapsed_us", (double)elapsed_us } },
	};

	if ((double)counter->rise > PAUSED_SHARE_MIN * (double)elapsed_us)
		rdma_diagnosis_add(diagnosis, &finding);
}

void rdma_readings_diagnose(const struct rdma_readings *readings, struct rdma_diagnosis *diagnosis)
{
	uint64_t elapsed_us = (readings->last_ns - readings->first_ns) / NS_PER_US;
	const struct rdma_adapter *adapter;

	for (size_t i = 0; (adapter = rdma_readings_adapter(readings, i)); i++)
		for (size_t at = 0; at < adapter->count; at++)
			if (adapter->counters[at].is_pause_time &&
			    rdma_counter_is_known(&adapter->counters[at]))
				check_pause_time(adapter, &adapter->counters[at], elapsed_us,
						 diagnosis);
}
