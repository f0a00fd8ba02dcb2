/*
 * A set-associative cache: a datagram's key hashes to a bucket of WAYS entries. A full bucket
 * evicts the entry that is worth least, and the oldest among equals. Nothing is allocated after
 * datagrams_new().
 */
#include "steer/classify/datagrams.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/macros.h"

/* The heads share this room, so filters that read far into a packet get fewer of them. */
enum { HEADS_BYTES = 4 << 20, HEAD_BYTES_MIN = 256, HEAD_BYTES_MAX = 16384, WAYS = 8 };

struct datagrams_bucket {
	struct datagram ways[WAYS];	     /* one with no head is free */
	uint64_t evicted_wanted, evicted_ns; /* the time is that of the newest */
};

struct datagrams {
	unsigned holders;
	uint32_t head_bytes, bucket_count;
	uint8_t *heads;
	struct datagrams_bucket buckets[];
};

struct datagrams *datagrams_new(uint32_t reach)
{
	uint32_t head_bytes = HEAD_BYTES_MIN, bucket_count;
	struct datagrams *table;

	while (head_bytes < MIN(reach, HEAD_BYTES_MAX))
		head_bytes *= 2;
	bucket_count = HEADS_BYTES / head_bytes / WAYS;
	table = calloc(1, sizeof(*table) + bucket_count * sizeof(struct datagrams_bucket) +
				  HEADS_BYTES);
	if (table)
		*table = (struct datagrams){ 1, head_bytes, bucket_count,
					     (uint8_t *)&table->buckets[bucket_count] };
	return table;
}

void datagrams_free(struct datagrams *table)
{
	if (table && !--table->holders)
		free(table);
}

void datagrams_share(struct datagrams **table, struct datagrams *other)
{
	if (other->head_bytes < (*table)->head_bytes)
		return;
	other->holders++;
	datagrams_free(*table);
	*table = other;
}

uint32_t datagrams_head_bytes(const struct datagrams *table)
{
	return table->head_bytes;
}

static struct datagrams_bucket *bucket_of(struct datagrams *table, const struct datagram_key *key)
{
	uint64_t hash = 0;

	for (size_t at = 0; at < sizeof(*key); at += sizeof(hash))
		hash = (hash ^ hash >> 32 ^ load64((const uint8_t *)key + at)) *
		       UINT64_C(0x9e3779b97f4a7c15);
	return &table->buckets[(hash >> 32) * table->bucket_count >> 32];
}

/* Stamps can step back, and files need not be in order. */
static bool is_recent(uint64_t then_ns, uint64_t now_ns)
{
	return MAX(then_ns, now_ns) - MIN(then_ns, now_ns) <= DATAGRAM_SECONDS * NS_PER_S;
}

static struct datagram *find(struct datagrams_bucket *bucket, const struct datagram_key *key,
			     uint64_t now_ns)
{
	for (struct datagram *way = bucket->ways; way < bucket->ways + WAYS; way++)
		if (way->key.id == key->id && !memcmp(&way->key, key, sizeof(*key)) &&
		    is_recent(way->time_ns, now_ns))
			return way;
	return NULL;
}

/* A complete datagram stays while there is room, since a mirror may show each fragment twice. */
enum worth { WORTH_NOTHING, WORTH_COMPLETE, WORTH_UNWANTED, WORTH_WANTED };

static enum worth worth_of(const struct datagram *datagram, uint64_t now_ns)
{
	if (!datagram->head || !is_recent(datagram->time_ns, now_ns))
		return WORTH_NOTHING;
	if (datagram->complete)
		return WORTH_COMPLETE;
	return datagram->wanted ? WORTH_WANTED : WORTH_UNWANTED;
}

static struct datagram *evict(struct datagrams_bucket *bucket, uint64_t now_ns)
{
	struct datagram *victim = bucket->ways;
	enum worth least = worth_of(victim, now_ns);

	for (struct datagram *way = victim + 1; least && way < bucket->ways + WAYS; way++) {
		enum worth worth = worth_of(way, now_ns);

		if (worth < least || (worth == least && way->time_ns < victim->time_ns)) {
			victim = way;
			least = worth;
		}
	}
	if (least == WORTH_WANTED) {
		if (!is_recent(bucket->evicted_ns, now_ns))
			bucket->evicted_wanted = bucket->evicted_ns = 0;
		bucket->evicted_wanted |= victim->wanted;
		bucket->evicted_ns = MAX(bucket->evicted_ns, victim->time_ns);
	}
	victim->wanted = 0;
	return victim;
}

struct datagram *datagrams_begin(struct datagrams *table, const struct fragment *fragment,
				 const struct packet *packet)
{
	struct datagrams_bucket *bucket = bucket_of(table, &fragment->key);
	struct datagram *datagram =
		find(bucket, &fragment->key, packet->time_ns) ?: evict(bucket, packet->time_ns);
	size_t number =
		(size_t)(bucket - table->buckets) * WAYS + (size_t)(datagram - bucket->ways);
	uint8_t *head = table->heads + number * table->head_bytes;

	*datagram = (struct datagram){
		.key = fragment->key,
		.time_ns = packet->time_ns,
		/* An earlier copy of this fragment, as from across a router, may be wanted. */
		.wanted = datagram->complete ? 0 : datagram->wanted,
		.wirelen = packet->wirelen - fragment->link_bytes,
		.bytes = fragment_copy_as_whole(head, table->head_bytes, fragment, packet),
		.seen = fragment->end,
		.complete = fragment->is_last,
		.head = head,
	};
	return datagram;
}

struct datagram *datagrams_continue(struct datagrams *table, const struct fragment *fragment,
				    uint64_t time_ns, uint64_t *wanted)
{
	struct datagrams_bucket *bucket = bucket_of(table, &fragment->key);
	struct datagram *datagram = find(bucket, &fragment->key, time_ns);

	*wanted = !datagram && is_recent(bucket->evicted_ns, time_ns) ? bucket->evicted_wanted : 0;
	if (datagram && fragment->start <= datagram->seen) {
		datagram->seen = MAX(datagram->seen, fragment->end);
		datagram->complete |= fragment->is_last;
	}
	return datagram;
}
