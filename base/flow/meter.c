/*
 * Flows lie in an array, chained by hash. Those with packets that no record has told of yet are
 * open, and are listed in the order of opening. A sweep of that list, every few seconds, ends the
 * records that are due. The others only remember which end began them, and a hand that goes round
 * the array takes their places for new flows.
 *
 * All open records lie in one interval, which ends at a whole minute or with a period. A packet
 * from any other interval, earlier or later, ends them all.
 */
#include "base/flow/meter.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/flow/fragments.h"
#include "base/hash.h"
#include "base/memory.h"

#define SWEEP_NS (2 * NS_PER_S)
/* After this much silence, whoever sends first has begun a new flow. */
#define FORGET_NS (3600 * NS_PER_S)

enum {
	TUPLE_WORDS = sizeof(struct flow_tuple) / 8,
	/* One flow in this many is never open, so the hand soon finds a place. */
	SPARE_SHARE = 8,
	/* The hand passes over this many flows that may only be between two records. */
	HAND_PATIENCE = 16,
};

struct metered_flow {
	struct flow_tuple tuple; /* sorted; the counts go by its ends */
	uint32_t next;		 /* in its chain; flow 0 stands for none */
	uint8_t tcp_flags[2];
	uint8_t beginner;
	uint32_t packets[2];
	uint64_t bytes[2];
	uint64_t first_ns, last_ns;
};

struct flow_meter {
	struct flow_meter_config config;
	struct metered_flow *flows; /* the start of one mapping */
	uint32_t *chains, *open;
	uint32_t open_count, hand;
	bool has_wrapped;	   /* the hand has been round, so every place is taken */
	uint64_t start_ns, end_ns; /* of the interval */
	uint64_t sweep_ns;	   /* when the next is due */
	struct flow_fragments *fragments;
	uint64_t seeds[TUPLE_WORDS + 1];
};

static size_t table_bytes(uint32_t flows)
{
	return flows * (sizeof(struct metered_flow) + 2 * sizeof(uint32_t));
}

static ALWAYS_INLINE uint32_t *chain_of(const struct flow_meter *meter,
					const struct flow_tuple *tuple)
{
	uint64_t words[TUPLE_WORDS + 1] = { 0 }, hash = 0;

	memcpy(words, tuple, sizeof(*tuple));
	for (unsigned i = 0; i < TUPLE_WORDS; i += 2)
		hash ^= hash_fold(words[i] ^ meter->seeds[i], words[i + 1] ^ meter->seeds[i + 1]);
	return &meter->chains[hash_mix(hash, 0) >> 32 & (meter->config.flows - 1)];
}

static bool is_open(const struct metered_flow *flow)
{
	return flow->packets[0] | flow->packets[1];
}

static void end_record(const struct flow_meter *meter, struct metered_flow *flow)
{
	unsigned src = flow->beginner;
	struct flow_record record = {
		.tuple = flow->tuple,
		.first_ns = flow->first_ns,
		.last_ns = flow->last_ns,
		.packets = { flow->packets[src], flow->packets[!src] },
		.bytes = { flow->bytes[src], flow->bytes[!src] },
		.tcp_flags = flow->tcp_flags[0] | flow->tcp_flags[1],
		.tcp_flags_sent = { flow->tcp_flags[src], flow->tcp_flags[!src] },
	};

	if (src)
		flow_tuple_reverse(&record.tuple);
	meter->config.emit(meter->config.context, &record);
	flow->packets[0] = flow->packets[1] = 0;
	flow->bytes[0] = flow->bytes[1] = 0;
	flow->tcp_flags[0] = flow->tcp_flags[1] = 0;
}

/* Ends the oldest `count` records, and any other that has had no packet since `idle_ns`. */
static void sweep(struct flow_meter *meter, uint32_t count, uint64_t idle_ns)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < meter->open_count; i++) {
		struct metered_flow *flow = &meter->flows[meter->open[i]];

		if (i < count || (idle_ns && flow->last_ns < idle_ns))
			end_record(meter, flow);
		else
			meter->open[kept++] = meter->open[i];
	}
	meter->open_count = kept;
}

static void end_oldest_early(struct flow_meter *meter)
{
	uint32_t count = meter->config.flows / SPARE_SHARE;

	sweep(meter, count, 0);
	if (meter->config.ended_early)
		counter_add(meter->config.ended_early, count);
}

static void unchain(struct flow_meter *meter, uint32_t index)
{
	uint32_t *link = chain_of(meter, &meter->flows[index].tuple);

	while (*link != index)
		link = &meter->flows[*link].next;
	*link = meter->flows[index].next;
}

static uint32_t take_place(struct flow_meter *meter, uint64_t now_ns)
{
	for (unsigned patience = HAND_PATIENCE;;) {
		const struct metered_flow *flow;

		if (++meter->hand == meter->config.flows) {
			meter->hand = 1;
			meter->has_wrapped = true;
		}
		if (!meter->has_wrapped)
			return meter->hand;
		flow = &meter->flows[meter->hand];
		if (!is_open(flow) && (now_ns - flow->last_ns >= FLOW_IDLE_NS || !patience--))
			break;
	}
	unchain(meter, meter->hand);
	return meter->hand;
}

static ALWAYS_INLINE uint32_t find(const struct flow_meter *meter, const uint32_t *chain,
				   const struct flow_tuple *tuple)
{
	uint32_t index = *chain;

	while (index && memcmp(&meter->flows[index].tuple, tuple, sizeof(*tuple)) != 0)
		index = meter->flows[index].next;
	return index;
}

static ALWAYS_INLINE void add_tally(struct metered_flow *flow, unsigned sender,
				    const struct flow_tally *tally)
{
	flow->packets[sender] += tally->packets;
	flow->bytes[sender] += tally->bytes;
	flow->tcp_flags[sender] |= tally->tcp_flags;
	flow->first_ns = MIN(flow->first_ns, tally->first_ns);
	flow->last_ns = MAX(flow->last_ns, tally->last_ns);
}

/* One direction of a flow, ready for its look-up. */
struct flow_probe {
	struct flow_tuple tuple;
	uint32_t *chain;
	unsigned sender;
};

static ALWAYS_INLINE void aim(struct flow_probe *probe, const struct flow_meter *meter,
			      const void *tuple)
{
	memcpy(&probe->tuple, tuple, sizeof(probe->tuple));
	probe->sender = flow_tuple_sort(&probe->tuple);
	probe->chain = chain_of(meter, &probe->tuple);
}

static ALWAYS_INLINE bool is_in_interval(const struct flow_meter *meter, uint64_t time_ns)
{
	return time_ns - meter->start_ns < meter->end_ns - meter->start_ns;
}

/*
 * For a flow that is new (index 0) or not open, and for fragments that waited past their interval.
 */
static void count_slowly(struct flow_meter *meter, const struct flow_probe *probe, uint32_t index,
			 const struct flow_tally *tally)
{
	struct metered_flow fresh = { .tuple = probe->tuple,
				      .beginner = (uint8_t)probe->sender,
				      .first_ns = tally->first_ns };
	const struct metered_flow *known = &meter->flows[index];

	if (index && tally->first_ns < known->last_ns + FORGET_NS)
		fresh.beginner = known->beginner;
	add_tally(&fresh, probe->sender, tally);
	if (tally->tcp_flags & TH_SYN)
		fresh.beginner = (uint8_t)(probe->sender ^ !!(tally->tcp_flags & TH_ACK));
	if (!is_in_interval(meter, tally->first_ns)) {
		end_record(meter, &fresh);
		return;
	}
	if (meter->open_count == meter->config.flows - meter->config.flows / SPARE_SHARE)
		end_oldest_early(meter);
	if (index) {
		fresh.next = known->next;
	} else {
		index = take_place(meter, tally->first_ns);
		fresh.next = *probe->chain;
		*probe->chain = index;
	}
	meter->flows[index] = fresh;
	meter->open[meter->open_count++] = index;
}

static ALWAYS_INLINE void count(struct flow_meter *meter, const struct flow_probe *probe,
				const struct flow_tally *tally)
{
	uint32_t index = find(meter, probe->chain, &probe->tuple);
	struct metered_flow *flow = &meter->flows[index];

	if (UNLIKELY(flow->packets[probe->sender] > INT32_MAX))
		sweep(meter, meter->open_count, 0);
	if (LIKELY(is_open(flow) && is_in_interval(meter, tally->first_ns)))
		add_tally(flow, probe->sender, tally);
	else
		count_slowly(meter, probe, index, tally);
}

static void count_fragments(void *context, const struct flow_tuple *tuple,
			    const struct flow_tally *tally)
{
	struct flow_probe probe;

	aim(&probe, context, tuple);
	count(context, &probe, tally);
}

struct flow_meter *flow_meter_new(const struct flow_meter_config *config)
{
	struct flow_meter *meter = calloc(1, sizeof(*meter));

	if (!meter)
		return NULL;
	meter->config = *config;
	meter->config.period_ns = config->period_ns ?: TIME_NEVER;
	meter->fragments = flow_fragments_new((struct fragment_target){ count_fragments, meter });
	if (!meter->fragments || getrandom(meter->seeds, sizeof(meter->seeds), 0) < 0 ||
	    !(meter->flows = memory_map(table_bytes(config->flows), NODE_ANY))) {
		flow_meter_free(meter);
		return NULL;
	}
	meter->chains = (uint32_t *)(meter->flows + config->flows);
	meter->open = meter->chains + config->flows;
	return meter;
}

void flow_meter_free(struct flow_meter *meter)
{
	if (!meter)
		return;
	memory_unmap(meter->flows, table_bytes(meter->config.flows));
	free(meter->fragments);
	free(meter);
}

static void begin_interval(struct flow_meter *meter, uint64_t now_ns)
{
	uint64_t period_ns = meter->config.period_ns;
	uint64_t into_minute_ns = now_ns % FLOW_MINUTE_NS, into_period_ns = now_ns % period_ns;

	/* A fragment may wait for its first past a minute, but belongs in its own period's file. */
	if (now_ns / period_ns != meter->start_ns / period_ns)
		flow_fragments_expire(meter->fragments, TIME_NEVER);
	sweep(meter, meter->open_count, 0);
	meter->start_ns = now_ns - MIN(into_minute_ns, into_period_ns);
	meter->end_ns = now_ns + MIN(FLOW_MINUTE_NS - into_minute_ns, period_ns - into_period_ns);
}

static void move_to(struct flow_meter *meter, uint64_t now_ns)
{
	flow_fragments_expire(meter->fragments, now_ns);
	if (!is_in_interval(meter, now_ns))
		begin_interval(meter, now_ns);
	else if (now_ns - meter->start_ns > FLOW_IDLE_NS)
		sweep(meter, 0, now_ns - FLOW_IDLE_NS);
	meter->sweep_ns = now_ns + MIN(SWEEP_NS, meter->end_ns - now_ns);
}

void flow_meter_advance(struct flow_meter *meter, uint64_t now_ns)
{
	if (now_ns >= meter->sweep_ns)
		move_to(meter, now_ns);
}

void flow_meter_flush(struct flow_meter *meter)
{
	flow_fragments_expire(meter->fragments, TIME_NEVER);
	sweep(meter, meter->open_count, 0);
}

static ALWAYS_INLINE void add_packet(struct flow_meter *meter, const struct flow_probe *probe,
				     const struct packet *packet)
{
	struct packet_summary summary;
	struct flow_tally tally = { packet->time_ns, packet->time_ns, packet->wirelen, 1,
				    packet->data[offsetof(struct packet_summary, tcp_flags)] };

	if (UNLIKELY(packet->time_ns - meter->start_ns >= meter->sweep_ns - meter->start_ns))
		move_to(meter, packet->time_ns);
	if (LIKELY(!packet->data[offsetof(struct packet_summary, fragment_kind)])) {
		count(meter, probe, &tally);
		return;
	}
	memcpy(&summary, packet->data, sizeof(summary));
	flow_fragments_add(meter->fragments, &summary, &tally);
}

/* In three passes, so that the batch's cache misses overlap. */
void flow_meter_add(struct flow_meter *meter, const struct packet *packets, unsigned count)
{
	struct flow_probe probes[BATCH_MAX];

	for (unsigned i = 0; i < count; i++) {
		aim(&probes[i], meter, packets[i].data);
		__builtin_prefetch(probes[i].chain);
	}
	for (unsigned i = 0; i < count; i++) {
		const struct metered_flow *flow = &meter->flows[*probes[i].chain];

		__builtin_prefetch(flow, 1);
		__builtin_prefetch(flow->packets, 1);
		__builtin_prefetch(&flow->last_ns, 1);
	}
	for (unsigned i = 0; i < count; i++)
		add_packet(meter, &probes[i], &packets[i]);
}
