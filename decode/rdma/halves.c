/*
 * The table of half-connections: an array that only grows, with hash chains by key and by
 * connection manager ID. Chains run from the newest, so a new half hides an old one with its key.
 */
#include <endian.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "decode/rdma/state.h"

static void set_address(uint8_t to[16], const uint8_t *address, unsigned bytes)
{
	uint64_t mapped;

	if (bytes == 16) {
		memcpy(to, address, 16);
		return;
	}
	/* In whole words, as they are read next: a load that spans several stores has to wait. */
	mapped = htobe64(UINT64_C(0xffff) << 32 | load_be32(address));
	memset(to, 0, 8);
	memcpy(to + 8, &mapped, 8);
}

void key_set_addresses(struct half_key *key, const uint8_t *source, const uint8_t *destination,
		       unsigned bytes)
{
	set_address(key->source, source, bytes);
	set_address(key->destination, destination, bytes);
}

struct half_key key_reversed(const struct half_key *key)
{
	struct half_key reversed = { .to = key->from, .from = key->to, .protocol = key->protocol };

	key_set_addresses(&reversed, key->destination, key->source, 16);
	return reversed;
}

bool key_has_hosts(const struct half_key *key, const struct half_key *other)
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

uint32_t key_hash(const struct rdma *rdma, const struct half_key *key, uint64_t value)
{
	uint64_t hash = stir(stir(rdma->seed, load64(key->source)), load64(key->source + 8));

	hash = stir(stir(hash, load64(key->destination)), load64(key->destination + 8));
	return (uint32_t)stir(hash, value);
}

static uint32_t bucket_of(const struct rdma *rdma, const struct half_key *key)
{
	return key_hash(rdma, key, (uint64_t)key->from << 32 | key->to) % HALF_BUCKETS;
}

static bool key_equals(const struct half_key *key, const struct half_key *other)
{
	return key->to == other->to && key->from == other->from &&
	       key->protocol == other->protocol && load64(key->source) == load64(other->source) &&
	       load64(key->source + 8) == load64(other->source + 8) &&
	       load64(key->destination) == load64(other->destination) &&
	       load64(key->destination + 8) == load64(other->destination + 8);
}

struct rdma_half *half_find(const struct rdma *rdma, const struct half_key *key,
			    const struct rdma_half *older)
{
	struct rdma_half *half =
		half_at(rdma, older ? older->next_by_key : rdma->by_key[bucket_of(rdma, key)]);

	while (half && !key_equals(&half->key, key))
		half = half_at(rdma, half->next_by_key);
	return half;
}

/*
 * The table by key is so sparse that each lookup misses the TLB. A collision here costs only that.
 */
struct rdma_half *half_find_recent(struct rdma *rdma, const struct half_key *key)
{
	uint64_t hosts = load64(key->source + 8) >> 11 ^ load64(key->destination + 8);
	uint32_t *slot = &rdma->recent_halves[stir(hosts, key->to) >> (64 - RECENT_HALF_BITS)];
	struct rdma_half *half = &rdma->halves[*slot];

	if (LIKELY(half->is_entered && key_equals(&half->key, key)))
		return half;
	if ((half = half_find(rdma, key, NULL)))
		*slot = half_number(rdma, half);
	return half;
}

struct rdma_half *half_find_by_id(const struct rdma *rdma, const struct half_key *hosts,
				  uint32_t id)
{
	struct rdma_half *half =
		half_at(rdma, rdma->by_id[key_hash(rdma, hosts, id) % HALF_BUCKETS]);

	while (half && (half_extras(rdma, half)->cm_id != id || !key_has_hosts(&half->key, hosts)))
		half = half_at(rdma, half_extras(rdma, half)->next_by_id);
	return half;
}

static void enter(struct rdma *rdma, struct rdma_half *half)
{
	uint32_t *bucket = &rdma->by_key[bucket_of(rdma, &half->key)];

	half->is_entered = true;
	half->next_by_key = *bucket;
	*bucket = half_number(rdma, half);
}

static void withdraw(struct rdma *rdma, struct rdma_half *half)
{
	uint32_t *link = &rdma->by_key[bucket_of(rdma, &half->key)];

	if (!half->is_entered)
		return;
	while (*link != half_number(rdma, half))
		link = &rdma->halves[*link].next_by_key;
	*link = half->next_by_key;
	half->is_entered = false;
}

struct rdma_half *half_add(struct rdma *rdma, const struct half_key *key, struct rdma_half *peer)
{
	struct rdma_half *half;

	if (!peer && rdma->connections == rdma->connections_max)
		return NULL;
	half = &rdma->halves[++rdma->half_count];
	half->key = *key;
	half->transport = TRANSPORT_UNKNOWN;
	rdma->connections++;
	if (key->to != QP_UNKNOWN)
		enter(rdma, half);
	if (peer)
		half_join(rdma, half, peer);
	return half;
}

struct rdma_half *half_add_pair(struct rdma *rdma, const struct half_key *key)
{
	struct half_key back = key_reversed(key);
	struct rdma_half *half = half_add(rdma, key, NULL);

	if (half)
		half_add(rdma, &back, half);
	return half;
}

void half_name(struct rdma *rdma, struct rdma_half *half, uint32_t to)
{
	struct rdma_half *older;

	withdraw(rdma, half);
	half->key.to = to;
	if (to != QP_UNKNOWN && (older = half_find(rdma, &half->key, NULL)))
		half_retire(rdma, older);
	enter(rdma, half);
}

void half_set_id(struct rdma *rdma, struct rdma_half *half, uint32_t id)
{
	uint32_t *bucket = &rdma->by_id[key_hash(rdma, &half->key, id) % HALF_BUCKETS];

	if (half->has_cm_id)
		return;
	half->has_cm_id = true;
	half_extras(rdma, half)->cm_id = id;
	half_extras(rdma, half)->next_by_id = *bucket;
	*bucket = half_number(rdma, half);
}

void half_retire(struct rdma *rdma, struct rdma_half *half)
{
	withdraw(rdma, half);
	if (half->peer)
		withdraw(rdma, half_at(rdma, half->peer));
}

void half_join(struct rdma *rdma, struct rdma_half *half, struct rdma_half *peer)
{
	half->peer = half_number(rdma, peer);
	peer->peer = half_number(rdma, half);
	half->state = peer->state = MAX(half->state, peer->state);
	rdma->connections--;
}

bool half_part(struct rdma *rdma, struct rdma_half *half)
{
	if (rdma->connections == rdma->connections_max)
		return false;
	rdma->halves[half->peer].peer = 0;
	half->peer = 0;
	rdma->connections++;
	return true;
}

void half_set_state(struct rdma *rdma, struct rdma_half *half, enum rdma_state state,
		    uint16_t reason)
{
	struct rdma_half *peer = half_at(rdma, half->peer);

	if (state <= half->state || half->state == STATE_REJECTED)
		return;
	half->state = (uint8_t)state;
	half->reason = reason;
	if (peer) {
		peer->state = (uint8_t)state;
		peer->reason = reason;
	}
}

struct rdma_half *half_count_packet(struct rdma *rdma, struct rdma_half *half, uint32_t bytes,
				    bool congested)
{
	if (!half) {
		rdma->totals.left_out++;
		half = rdma->halves;
	}
	if (!half->packets++ || rdma->now_ns < half->first_ns)
		half->first_ns = rdma->now_ns;
	half->last_ns = MAX(half->last_ns, rdma->now_ns);
	half->bytes += bytes;
	if (congested)
		half_extras(rdma, half)->ecn_ce++;
	rdma->interval[SERIES_BYTES] += bytes;
	return half;
}
