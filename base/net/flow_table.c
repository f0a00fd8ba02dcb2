/*
 * Open addressing, over buckets of one cache line. A flow whose home is full goes 1, 3, 6, ...
 * buckets further, and keeps the buckets that it passes marked. So a search can stop at the first
 * one with no recent mark, and nothing ever has to sweep the table.
 */
#include "base/net/flow_table.h"

#include <stdlib.h>

/* At half load a fifth of the buckets are full, and this many in a row never are. */
enum { PROBES_MAX = 16 };

/* A clock that has gone far back ends a flow too. */
static bool is_live(const struct flow_bucket *bucket, unsigned slot, uint64_t now_ms)
{
	return llabs(flow_slot_age_ms(bucket, slot, now_ms)) < FLOW_SILENCE_MS;
}

/* The margin allows for stamps that are out of order. */
static bool was_passed(const struct flow_bucket *bucket, uint64_t now_ms)
{
	return bucket->passed_ms &&
	       llabs((int32_t)((uint32_t)now_ms - bucket->passed_ms)) < 2LL * FLOW_SILENCE_MS;
}

static struct flow_bucket *probe(const struct flow_table *table, const struct flow_bucket *home,
				 unsigned step)
{
	uint32_t index = (uint32_t)(home - table->buckets) + step * (step + 1) / 2;

	return &table->buckets[LIKELY(index < table->bucket_count) ? index
								   : index % table->bucket_count];
}

static uint32_t *use_slot(const struct flow_table *table, const struct flow_bucket *home,
			  unsigned step, unsigned slot, uint64_t now_ms)
{
	struct flow_bucket *bucket = probe(table, home, step);

	bucket->seen_ms[slot] = (uint32_t)now_ms;
	bucket->eras[slot] = (uint8_t)(now_ms >> 32);
	while (step--)
		probe(table, home, step)->passed_ms = (uint32_t)now_ms | 1;
	return &bucket->values[slot];
}

static unsigned slots_with_tag(const struct flow_bucket *bucket, uint32_t tag)
{
	return (bucket->tags[0] == tag) | (bucket->tags[1] == tag) << 1 |
	       (bucket->tags[2] == tag) << 2 | (bucket->tags[3] == tag) << 3;
}

static unsigned free_slots(const struct flow_bucket *bucket, uint64_t now_ms)
{
	unsigned slots = slots_with_tag(bucket, 0);

	if (slots)
		return slots;
	for (unsigned slot = 0; slot < FLOW_BUCKET_SLOTS; slot++)
		slots |= (unsigned)!is_live(bucket, slot, now_ms) << slot;
	return slots;
}

uint32_t *flow_table_search(const struct flow_table *table, uint64_t hash, uint64_t now_ms)
{
	const struct flow_bucket *home = flow_table_home(table, hash);
	uint32_t tag = (uint32_t)hash ?: 1;
	uint16_t check = (uint16_t)(hash >> 32);

	for (unsigned step = 0; step < PROBES_MAX; step++) {
		const struct flow_bucket *bucket = probe(table, home, step);

		for (unsigned slots = slots_with_tag(bucket, tag); slots; slots &= slots - 1) {
			unsigned slot = (unsigned)__builtin_ctz(slots);

			if (bucket->checks[slot] == check && is_live(bucket, slot, now_ms))
				return use_slot(table, home, step, slot, now_ms);
		}
		if (!was_passed(bucket, now_ms))
			break;
	}
	for (unsigned step = 0; step < PROBES_MAX; step++) {
		struct flow_bucket *bucket = probe(table, home, step);
		unsigned slots = free_slots(bucket, now_ms), slot;

		if (!slots)
			continue;
		slot = (unsigned)__builtin_ctz(slots);
		bucket->tags[slot] = tag;
		bucket->checks[slot] = check;
		bucket->values[slot] = 0;
		return use_slot(table, home, step, slot, now_ms);
	}
	return NULL;
}
