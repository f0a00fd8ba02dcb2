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

/* Time counts in ticks of about a millisecond, which come round after two years. */
enum { FLOW_TICK_SHIFT = 20, FLOW_TICK_BITS = 36, FLOW_BUCKET_SLOTS = 4, FLOW_TAG_BITS = 16 };

#define FLOW_SILENCE_TICKS (60 * NS_PER_S >> FLOW_TICK_SHIFT)
#define FLOW_TICK_MASK ((UINT64_C(1) << FLOW_TICK_BITS) - 1)

/* The top of a hash chooses the bucket, the bottom is the tag, and the stamp has the rest. */
struct flow_bucket {
	uint64_t tags; /* a slot's 16 bits each, so that all are compared at once */
	uint64_t stamps[FLOW_BUCKET_SLOTS]; /* of the last packet; 0 if never used */
	uint32_t values[FLOW_BUCKET_SLOTS];
	uint64_t passed; /* the stamp of the last packet that had to go past this bucket */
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
	__builtin_prefetch(flow_table_home(table, hash), 0, 2);
}

/* Two stamps of one flow differ by the ticks between them, and any others by far more. */
static inline uint64_t flow_stamp(uint64_t hash, uint64_t time_ns)
{
	return hash >> FLOW_TAG_BITS << FLOW_TICK_BITS |
	       (time_ns >> FLOW_TICK_SHIFT & FLOW_TICK_MASK);
}

/* The first slot with this tag, or else the last. With no branch, since none could predict it. */
static inline unsigned flow_bucket_guess(const struct flow_bucket *bucket, uint16_t tag)
{
	const uint64_t ones = UINT64_C(0x0001000100010001);
	uint64_t differences = bucket->tags ^ tag * ones;
	uint64_t equal = (differences - ones) & ~differences & ones << (FLOW_TAG_BITS - 1);

	return (unsigned)__builtin_ctzll(equal | UINT64_C(1) << 63) / FLOW_TAG_BITS;
}

static inline uint16_t flow_bucket_tag(const struct flow_bucket *bucket, unsigned slot)
{
	return (uint16_t)(bucket->tags >> slot * FLOW_TAG_BITS);
}

/* Notes a packet, and returns its flow's number, which is 0 at first. NULL if there is no room. */
uint32_t *flow_table_touch(const struct flow_table *table, uint64_t hash, uint64_t time_ns);

/*
 * The same for a live flow in its home bucket, as nine in ten are. For any other it returns NULL,
 * and fetches what flow_table_touch() will read next, so call that after the rest of the batch.
 */
static ALWAYS_INLINE uint32_t *flow_table_touch_at_home(const struct flow_table *table,
							uint64_t hash, uint64_t time_ns)
{
	struct flow_bucket *home = flow_table_home(table, hash);
	unsigned slot = flow_bucket_guess(home, (uint16_t)hash);
	uint64_t stamp = flow_stamp(hash, time_ns);

	if (UNLIKELY(stamp - home->stamps[slot] + FLOW_SILENCE_TICKS - 1 >=
			     2 * FLOW_SILENCE_TICKS - 1 ||
		     flow_bucket_tag(home, slot) != (uint16_t)hash)) {
		__builtin_prefetch(home + 1);
		__builtin_prefetch(home + 3);
		return NULL;
	}
	home->stamps[slot] = stamp;
	return &home->values[slot];
}

#endif
