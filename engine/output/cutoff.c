#include "engine/output/cutoff.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/net/flow_table.h"

/* Both directions of a million flows fill just over half of this. */
#define ALL_TABLES_BYTES (56 * MIB)
/* More than four queues mean a faster link, and so get more room in all. */
#define TABLE_MIN_BYTES (14 * MIB)

enum { CUT_DATAGRAMS = 4096, GROUP_PACKETS = 16 };

struct cutoff {
	struct flow_table table; /* the wire bytes kept, by flow and output */
	/* Those whose first fragment was cut off lately, so that none is kept in part. */
	uint64_t cut_datagrams[CUT_DATAGRAMS];
};

struct cutoff *cutoff_new(unsigned workers)
{
	size_t bytes = MAX(ALL_TABLES_BYTES / workers / HUGE_PAGE * HUGE_PAGE, TABLE_MIN_BYTES);
	struct cutoff *cutoff = calloc(1, sizeof(*cutoff));

	if (!cutoff || !(cutoff->table.buckets = memory_map(bytes, NODE_ANY))) {
		free(cutoff);
		return NULL;
	}
	cutoff->table.bucket_count = (uint32_t)(bytes / sizeof(struct flow_bucket));
	return cutoff;
}

void cutoff_free(struct cutoff *cutoff)
{
	if (cutoff)
		memory_unmap(cutoff->table.buckets,
			     cutoff->table.bucket_count * sizeof(struct flow_bucket));
	free(cutoff);
}

/* The later fragments of a datagram share the fate of the first. */
static bool keeps_fragment(struct cutoff *cutoff, struct cutoff_limit limit,
			   const struct packet_flow *flow, bool keeps_flow)
{
	uint64_t mark = limit.name_hash + flow->datagram;
	uint64_t *cut = &cutoff->cut_datagrams[mark % CUT_DATAGRAMS];

	if (flow->is_later_fragment)
		return *cut != mark;
	if (!keeps_flow)
		*cut = mark;
	return keeps_flow;
}

/* A few packets at a time, so that the memory works while the next are parsed. */
static uint64_t read_and_prefetch(const struct flow_table *table, struct cutoff_limit limit,
				  struct batch_flows *flows, const struct batch *batch,
				  uint64_t mask)
{
	uint64_t known = 0;

	for (uint64_t group = batch_mask(GROUP_PACKETS); mask;
	     mask &= ~group, group <<= GROUP_PACKETS) {
		uint64_t rest = batch_flows_read(flows, batch, mask & group);

		for (known |= rest; rest; rest &= rest - 1)
			flow_table_prefetch(table, flows->packets[__builtin_ctzll(rest)].hash ^
							   limit.name_hash);
	}
	return known;
}

/* Returns whether the packet is kept, and then adds it to the bytes that its flow has kept. */
static ALWAYS_INLINE bool keeps_packet(struct cutoff *cutoff, struct cutoff_limit limit,
				       const struct packet_flow *flow, uint32_t wirelen,
				       uint32_t *kept)
{
	uint64_t bytes = flow->tcp_flags & TH_SYN ? 0 : *kept;
	bool keeps = (bytes < limit.bytes) | !!(flow->tcp_flags & (TH_FIN | TH_RST));

	if (UNLIKELY(flow->datagram))
		keeps = keeps_fragment(cutoff, limit, flow, keeps);
	bytes += wirelen & -(uint32_t)keeps;
	*kept = (uint32_t)MIN(bytes, UINT32_MAX);
	return keeps;
}

/* Flows that are not in their home bucket come last, when their memory has arrived. */
struct cutoff_verdict cutoff_judge(struct cutoff *cutoff, struct cutoff_limit limit,
				   struct batch_flows *flows, const struct batch *batch,
				   uint64_t mask)
{
	const struct flow_table table = cutoff->table;
	struct cutoff_verdict verdict = { 0 };
	uint64_t later = 0;

	mask = read_and_prefetch(&table, limit, flows, batch, mask);
	for (; mask; mask &= mask - 1) {
		unsigned i = (unsigned)__builtin_ctzll(mask);
		const struct packet_flow *flow = &flows->packets[i];
		const struct packet *packet = &batch->packets[i];
		uint32_t *kept = flow_table_touch_at_home(&table, flow->hash ^ limit.name_hash,
							  packet->time_ns);

		if (UNLIKELY(!kept))
			later |= mask & -mask;
		else if (!keeps_packet(cutoff, limit, flow, packet->wirelen, kept))
			verdict.cut |= mask & -mask;
	}
	for (; later; later &= later - 1) {
		unsigned i = (unsigned)__builtin_ctzll(later);
		const struct packet_flow *flow = &flows->packets[i];
		const struct packet *packet = &batch->packets[i];
		uint32_t *kept =
			flow_table_touch(&table, flow->hash ^ limit.name_hash, packet->time_ns);

		if (!kept)
			verdict.untracked |= later & -later;
		else if (!keeps_packet(cutoff, limit, flow, packet->wirelen, kept))
			verdict.cut |= later & -later;
	}
	return verdict;
}
