/* The table of flows. Chains run from the newest, so a new flow hides an old one with its key. */
#include "base/bytes.h"
#include "base/macros.h"
#include "decode/rdma/state.h"

static void set_address(uint8_t to[16], const uint8_t *address, unsigned bytes)
{
	if (bytes == 16) {
		memcpy(to, address, 16);
		return;
	}
	memset(to, 0, 10);
	to[10] = to[11] = 0xff;
	memcpy(to + 12, address, 4);
}

void key_set_addresses(struct flow_key *key, const uint8_t *source, const uint8_t *destination,
		       unsigned bytes)
{
	set_address(key->source, source, bytes);
	set_address(key->destination, destination, bytes);
}

struct flow_key key_reversed(const struct flow_key *key)
{
	struct flow_key reversed = { .to = key->from, .from = key->to, .protocol = key->protocol };

	key_set_addresses(&reversed, key->destination, key->source, 16);
	return reversed;
}

bool key_has_hosts(const struct flow_key *key, const struct flow_key *other)
{
	return !memcmp(key->source, other->source, 16) &&
	       !memcmp(key->destination, other->destination, 16) &&
	       key->protocol == other->protocol;
}

static uint64_t stir(uint64_t hash, uint64_t word)
{
	unsigned __int128 product = (unsigned __int128)(hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint32_t key_hash(const struct rdma *rdma, const struct flow_key *key, uint64_t value)
{
	uint64_t hash = stir(stir(rdma->seed, load64(key->source)), load64(key->source + 8));

	hash = stir(stir(hash, load64(key->destination)), load64(key->destination + 8));
	return (uint32_t)stir(hash, value);
}

static uint32_t bucket_of(const struct rdma *rdma, const struct flow_key *key)
{
	return key_hash(rdma, key, (uint64_t)key->from << 32 | key->to) % FLOW_BUCKETS;
}

struct flow *flow_find(const struct rdma *rdma, const struct flow_key *key,
		       const struct flow *older)
{
	struct flow *flow =
		flow_at(rdma, older ? older->next_by_key : rdma->by_key[bucket_of(rdma, key)]);

	while (flow && memcmp(&flow->key, key, sizeof(*key)))
		flow = flow_at(rdma, flow->next_by_key);
	return flow;
}

struct flow *flow_find_by_id(const struct rdma *rdma, const struct flow_key *hosts, uint32_t id)
{
	struct flow *flow = flow_at(rdma, rdma->by_id[key_hash(rdma, hosts, id) % FLOW_BUCKETS]);

	while (flow && (flow->cm_id != id || !key_has_hosts(&flow->key, hosts)))
		flow = flow_at(rdma, flow->next_by_id);
	return flow;
}

static void enter(struct rdma *rdma, struct flow *flow)
{
	uint32_t *bucket = &rdma->by_key[bucket_of(rdma, &flow->key)];

	flow->is_entered = true;
	flow->next_by_key = *bucket;
	*bucket = flow_number(rdma, flow);
}

static void withdraw(struct rdma *rdma, struct flow *flow)
{
	uint32_t *link = &rdma->by_key[bucket_of(rdma, &flow->key)];

	if (!flow->is_entered)
		return;
	while (*link != flow_number(rdma, flow))
		link = &rdma->flows[*link].next_by_key;
	*link = flow->next_by_key;
	flow->is_entered = false;
}

struct flow *flow_add(struct rdma *rdma, const struct flow_key *key, struct flow *peer)
{
	struct flow *flow;

	if (!peer && rdma->connections == rdma->connections_max)
		return NULL;
	flow = &rdma->flows[++rdma->flow_count];
	flow->key = *key;
	flow->transport = TRANSPORT_UNKNOWN;
	rdma->connections++;
	if (key->to != QP_UNKNOWN)
		enter(rdma, flow);
	if (peer)
		flow_join(rdma, flow, peer);
	return flow;
}

void flow_name(struct rdma *rdma, struct flow *flow, uint32_t to)
{
	struct flow *older;

	withdraw(rdma, flow);
	flow->key.to = to;
	if (to != QP_UNKNOWN && (older = flow_find(rdma, &flow->key, NULL)))
		flow_retire(rdma, older);
	enter(rdma, flow);
}

void flow_set_id(struct rdma *rdma, struct flow *flow, uint32_t id)
{
	uint32_t *bucket = &rdma->by_id[key_hash(rdma, &flow->key, id) % FLOW_BUCKETS];

	if (flow->has_cm_id)
		return;
	flow->has_cm_id = true;
	flow->cm_id = id;
	flow->next_by_id = *bucket;
	*bucket = flow_number(rdma, flow);
}

void flow_retire(struct rdma *rdma, struct flow *flow)
{
	withdraw(rdma, flow);
	if (flow->peer)
		withdraw(rdma, flow_at(rdma, flow->peer));
}

void flow_join(struct rdma *rdma, struct flow *flow, struct flow *peer)
{
	flow->peer = flow_number(rdma, peer);
	peer->peer = flow_number(rdma, flow);
	flow->state = peer->state = MAX(flow->state, peer->state);
	rdma->connections--;
}

void flow_set_state(struct rdma *rdma, struct flow *flow, enum rdma_state state, uint16_t reason)
{
	struct flow *peer = flow_at(rdma, flow->peer);

	if (state <= flow->state || flow->state == STATE_REJECTED)
		return;
	flow->state = (uint8_t)state;
	flow->reason = reason;
	if (peer) {
		peer->state = (uint8_t)state;
		peer->reason = reason;
	}
}

struct flow *flow_count_packet(struct rdma *rdma, struct flow *flow, uint32_t bytes, bool congested)
{
	if (!flow) {
		rdma->totals.left_out++;
		flow = rdma->flows;
	}
	if (!flow->packets++ || rdma->now_ns < flow->first_ns)
		flow->first_ns = rdma->now_ns;
	flow->last_ns = MAX(flow->last_ns, rdma->now_ns);
	flow->bytes += bytes;
	flow->ecn_ce += congested;
	rdma->moment[SERIES_BYTES] += bytes;
	return flow;
}
