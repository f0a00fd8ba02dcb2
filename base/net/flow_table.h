/*
 * A number for each live flow, in a table of fixed size. A flow is forgotten after a minute of
 * silence, by the packets' own time, and never to make room. For one thread.
 *
 * A slot takes 16 bytes, because it holds the flow's 64-bit hash and not its key. With a full table
 * and a hash that senders cannot predict, one new flow in 10^12 is mistaken for another. Whoever
 * needs more than a number can keep an index there.
 */
#ifndef RCAP_BASE_NET_FLOW_TABLE_H
#define RCAP_BASE_NET_FLOW_TABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/macros.h"

enum { FLOW_SILENCE_MS = 60000, FLOW_BUCKET_SLOTS = 4 };

struct flow_bucket {
	uint32_t tags[FLOW_BUCKET_SLOTS]; /* bits 0 to 31 of the hash; 0 if never used */
	uint32_t values[FLOW_BUCKET_SLOTS];
	uint32_t seen_ms[FLOW_BUCKET_SLOTS];
	uint16_t checks[FLOW_BUCKET_SLOTS]; /* bits 32 to 47 */
	uint8_t eras[FLOW_BUCKET_SLOTS];    /* how often seen_ms has wrapped */
	uint32_t passed_ms; /* when a search last went past here, to a slot that it used */
};

_Static_assert(sizeof(struct flow_bucket) == CACHE_LINE, "a look-up reads one line");

struct flow_table {
	struct flow_bucket *buckets; /* the caller's, zeroed at first */
	uint32_t bucket_count;
};

static inline struct flow_bucket *flow_table_home(const struct flow_table *table, uint64_t hash)
{
	return &table->buckets[(hash >> 32) * table->bucket_count >> 32];
}

/* For all the packets of a batch, before the first is looked up. */
static inline void flow_table_prefetch(const struct flow_table *table, uint64_t hash)
{
	__builtin_prefetch(flow_table_home(table, hash), 1);
}

/* Negative if time has gone back. It wraps after 34 years. */
static inline int64_t flow_slot_age_ms(const struct flow_bucket *bucket, unsigned slot,
				       uint64_t now_ms)
{
	uint64_t seen_ms = (uint64_t)bucket->eras[slot] << 32 | bucket->seen_ms[slot];

	return (int64_t)((now_ms - seen_ms) << 24) >> 24;
}

/* flow_table_touch() for any case. */
uint32_t *flow_table_search(const struct flow_table *table, uint64_t hash, uint64_t now_ms);

/* Notes a packet, and returns its flow's number, which is 0 at first. NULL if there is no room. */
static ALWAYS_INLINE uint32_t *flow_table_touch(const struct flow_table *table, uint64_t hash,
						uint64_t time_ns)
{
	struct flow_bucket *home = flow_table_home(table, hash);
	uint32_t tag = (uint32_t)hash;
	uint64_t now_ms = time_ns / NS_PER_MS;
	/* No branch, since none could predict the slot. */
	unsigned slot =
		(home->tags[1] == tag) | (home->tags[2] == tag) * 2U | (home->tags[3] == tag) * 3U;

	if (UNLIKELY(home->tags[slot] != tag || home->checks[slot] != (uint16_t)(hash >> 32) ||
		     (uint64_t)flow_slot_age_ms(home, slot, now_ms) >= FLOW_SILENCE_MS))
		return flow_table_search(table, hash, now_ms);
	home->seen_ms[slot] = (uint32_t)now_ms;
	home->eras[slot] = (uint8_t)(now_ms >> 32);
	return &home->values[slot];
}

#endif
