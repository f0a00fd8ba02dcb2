/*
 * An ID is a hash, so at first every new tuple is hashed. Once the tuples of all IDs are known,
 * comparing is enough, and the indexes of the files still to come can rule out most of them.
 *
 * A fragment that comes before the first of its datagram waits in a queue, and the packets that are
 * picked meanwhile wait behind it.
 */
#include "engine/stage/pick.h"

#include "base/flow/fragments.h"
#include "base/hash.h"
#include "base/memory.h"
#include "engine/input/flow_query.h"
#include "engine/stage/delay_queue.h"

/* As in base/flow/fragments.c, so that the packets are those that the flow's records count. */
#define REMEMBER_NS (30 * NS_PER_S)
#define WAIT_NS (5 * NS_PER_S)

enum { TUPLES = 1 << 16, DATAGRAM_SETS = 1 << 14, WAYS = 4, QUEUE_BYTES = 64 * MIB };

enum pick_verdict { PICK_NO, PICK_YES, PICK_UNDECIDED };

struct judged_tuple {
	struct flow_tuple tuple;
	bool is_picked;
};

struct judged_datagram {
	uint64_t hash, seen_ns;
	int16_t balance;
	bool is_open;	  /* its first fragment has come, and not yet all the others */
	bool lacks_first; /* a fragment has come while it was not open */
	uint8_t verdict;  /* of the latest first fragment */
	uint64_t inner;	  /* if that is undecided: the datagram inside its tunnel */
};

struct pick {
	struct stage stage;
	struct flow_ids ids;
	struct tunnel_set tunnels;
	struct index_query *query;
	const struct link_table *recorders;
	struct summary_batch inner;
	struct delay_queue queue;
	struct judged_tuple tuples[TUPLES];
	struct judged_datagram datagrams[DATAGRAM_SETS][WAYS];
	_Alignas(CACHE_LINE) uint8_t queue_memory[QUEUE_BYTES];
};

static bool has_id(struct pick *pick, const struct flow_tuple *tuple)
{
	bool were_known = flow_ids_are_known(&pick->ids);
	struct judged_tuple *judged;

	if (were_known && !flow_ids_share_addresses(&pick->ids, tuple))
		return false;
	judged = &pick->tuples[hash_bytes(0, (const uint8_t *)tuple, sizeof(*tuple)) % TUPLES];
	if (memcmp(&judged->tuple, tuple, sizeof(*tuple)) != 0)
		*judged = (struct judged_tuple){ *tuple, flow_ids_meet(&pick->ids, tuple) };
	if (!were_known && flow_ids_are_known(&pick->ids))
		query_ask_for_flows(pick->query, &pick->ids, &pick->tunnels);
	return judged->is_picked;
}

static struct judged_datagram *find_datagram(struct pick *pick, uint64_t hash)
{
	struct judged_datagram *set = pick->datagrams[hash % DATAGRAM_SETS];

	for (struct judged_datagram *way = set; way < set + WAYS; way++)
		if (way->hash == hash)
			return way;
	return NULL;
}

/* It forgets those that were not picked first. */
static struct judged_datagram *note_fragment(struct pick *pick, uint64_t hash, uint64_t time_ns)
{
	struct judged_datagram *set = pick->datagrams[hash % DATAGRAM_SETS];
	struct judged_datagram *datagram = find_datagram(pick, hash);

	if (!datagram) {
		datagram = set;
		for (struct judged_datagram *way = set + 1; way < set + WAYS; way++)
			if ((COMPARE(way->is_open && way->verdict,
				     datagram->is_open && datagram->verdict)
				     ?: COMPARE(way->seen_ns, datagram->seen_ns)) < 0)
				datagram = way;
	}
	if (datagram->hash != hash || time_ns > datagram->seen_ns + REMEMBER_NS)
		*datagram = (struct judged_datagram){ .hash = hash };
	datagram->seen_ns = time_ns;
	return datagram;
}

/* If it gives up, an earlier datagram with the same IP ID decides: the fragment is a copy. */
static enum pick_verdict verdict_of(struct pick *pick, uint64_t hash, bool gives_up)
{
	for (unsigned depth = 0; depth <= TUNNEL_DEPTH_MAX; depth++) {
		const struct judged_datagram *datagram = find_datagram(pick, hash);

		if (!datagram)
			break;
		if (datagram->lacks_first && !gives_up)
			return PICK_UNDECIDED;
		if (datagram->verdict != PICK_UNDECIDED)
			return datagram->verdict;
		hash = datagram->inner;
	}
	return PICK_NO;
}

/* Replaces the packet with the one in its tunnel, if it is one. */
static bool open_tunnel(struct pick *pick, struct packet *packet, uint32_t *linktype,
			struct packet_summary *summary)
{
	const struct flow_tuple *tuple = &summary->tuple;
	struct batch batch;
	struct headers headers;
	struct tunnel tunnel;

	if (tuple->protocol == IPPROTO_UDP
		    ? tunnel_set_kind_at(&pick->tunnels, tuple->ports[FLOW_DST]) == TUNNEL_KINDS
		    : !tunnel_set_uses_protocol(&pick->tunnels, tuple->protocol))
		return false;
	headers_parse(&headers, *linktype, packet);
	if (tunnel_find(&tunnel, &pick->tunnels, &headers) != TUNNEL_FOUND)
		return false;
	packet->data = tunnel.inner.data;
	packet->caplen = tunnel.inner.captured;
	packet->wirelen = tunnel.inner.length;
	batch.packets[0] = *packet;
	batch.count = 1;
	batch.linktype = *linktype = tunnel.linktype;
	batch.stripped = NULL;
	summary_batch_fill(&pick->inner, &batch, 1, COUNT_FRAME_BYTES);
	*summary = pick->inner.summaries[0];
	summary->tuple.tunnel_ids[0] = tunnel.has_id ? tunnel.id : 0;
	return true;
}

/* If it is undecided, `*awaited` is the datagram that will decide. */
static enum pick_verdict judge(struct pick *pick, struct packet packet, uint32_t linktype,
			       struct packet_summary summary, uint64_t *awaited)
{
	struct judged_datagram *begun[TUNNEL_DEPTH_MAX + 1];
	enum pick_verdict verdict = PICK_NO;
	unsigned depth = 0, begun_count = 0;

	do {
		if (summary.fragment_kind) {
			bool is_first = summary.fragment_kind == FRAGMENT_FIRST;
			struct judged_datagram *datagram;

			*awaited = flow_datagram_hash(&summary) +
				   recorder_of(pick->recorders, &packet);
			datagram = note_fragment(pick, *awaited, packet.time_ns);
			if (is_first ? !datagram->lacks_first
				     : !datagram->lacks_first && !datagram->is_open)
				datagram->balance = 0;
			datagram->balance = (int16_t)(datagram->balance + summary.fragment_balance);
			datagram->lacks_first = !is_first && !datagram->is_open;
			datagram->is_open = !datagram->lacks_first && datagram->balance;
			if (!is_first) {
				verdict = verdict_of(pick, *awaited, false);
				break;
			}
			begun[begun_count++] = datagram;
		}
		verdict = has_id(pick, &summary.tuple) ? PICK_YES : PICK_NO;
	} while (!verdict && depth++ < TUNNEL_DEPTH_MAX &&
		 open_tunnel(pick, &packet, &linktype, &summary));
	while (begun_count--) {
		begun[begun_count]->verdict = (uint8_t)verdict;
		begun[begun_count]->inner = *awaited;
	}
	return verdict;
}

static void forward_one(struct passage *passage, const struct packet *packet,
			struct stripped stripped, uint32_t linktype)
{
	struct batch batch = {
		.packets = { *packet }, .count = 1, .linktype = linktype, .stripped = &stripped
	};

	passage_forward(passage, &batch);
}

/* Returns false if the first in the queue must still wait at this time. */
static bool release_first(struct pick *pick, struct passage *passage, uint64_t now_ns)
{
	struct held *held = delay_queue_first(&pick->queue);
	enum pick_verdict verdict = PICK_YES;

	if (!held)
		return false;
	if (held->state == HELD_WAITING)
		verdict = verdict_of(pick, held->awaited, now_ns >= held->packet.time_ns + WAIT_NS);
	if (verdict == PICK_UNDECIDED)
		return false;
	if (verdict == PICK_YES)
		forward_one(passage, &held->packet, held->stripped, held->linktype);
	else
		counter_add(passage->unmatched, 1);
	delay_queue_pop(&pick->queue);
	return true;
}

static void hold(struct pick *pick, struct passage *passage, const struct batch *batch,
		 unsigned index, enum pick_verdict verdict, uint64_t awaited)
{
	struct stripped stripped =
		batch->stripped ? batch->stripped[index] : (struct stripped){ 0 };
	struct held *held;

	while (!(held = delay_queue_push(&pick->queue, &batch->packets[index], &stripped,
					 batch->linktype)))
		release_first(pick, passage, TIME_NEVER);
	held->state = verdict == PICK_YES ? HELD_READY : HELD_WAITING;
	held->awaited = awaited;
}

static void pick_run(struct stage *stage, struct passage *passage, struct batch *batch)
{
	struct pick *pick = CONTAINER_OF(stage, struct pick, stage);
	struct summary_batch outer;

	summary_batch_fill(&outer, batch, batch_mask(batch->count), COUNT_FRAME_BYTES);
	for (unsigned i = 0; i < batch->count; i++) {
		const struct packet *packet = &batch->packets[i];
		uint64_t awaited = 0;
		enum pick_verdict verdict =
			judge(pick, *packet, batch->linktype, outer.summaries[i], &awaited);

		if (verdict)
			hold(pick, passage, batch, i, verdict, awaited);
		else
			counter_add(passage->unmatched, 1);
		while (delay_queue_first(&pick->queue) &&
		       release_first(pick, passage, packet->time_ns))
			;
	}
}

static uint64_t pick_tick(struct stage *stage, struct passage *passage, uint64_t watermark_ns)
{
	struct pick *pick = CONTAINER_OF(stage, struct pick, stage);
	const struct held *first;

	while (release_first(pick, passage, watermark_ns))
		;
	first = delay_queue_first(&pick->queue);
	return first ? first->packet.time_ns : TIME_NEVER;
}

static void pick_free(struct stage *stage)
{
	memory_unmap(CONTAINER_OF(stage, struct pick, stage), sizeof(struct pick));
}

static int pick_open(struct stage **stage, const struct stage_config *config, struct stage *earlier,
		     struct error *err)
{
	struct pick *pick;

	(void)earlier;
	if (!config->flows || !config->flows->count)
		return 0;
	if (!(pick = memory_map(sizeof(*pick), config->numa_node)))
		return fail(err, errno, NULL, "cannot allocate memory for --flow");
	pick->ids = *config->flows;
	pick->tunnels = config->decap[0];
	tunnel_set_merge(&pick->tunnels, &tunnel_set_all);
	pick->query = config->query;
	pick->recorders = config->recorders;
	pick->queue = (struct delay_queue){ .memory = pick->queue_memory, .bytes = QUEUE_BYTES };
	if (flow_ids_are_known(&pick->ids))
		query_ask_for_flows(pick->query, &pick->ids, &pick->tunnels);
	*stage = &pick->stage;
	return 0;
}

const struct stage_kind stage_pick = { pick_open, pick_free, pick_run, pick_tick };
