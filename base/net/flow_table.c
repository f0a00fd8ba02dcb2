/*
 * Open addressing, over buckets of one cache line. A flow whose home is full goes 1, 3, 6, ...
 * buckets further, and keeps the buckets that it passes marked. So a search can stop at the first
 * one with no recent mark, and nothing ever has to sweep the table.
 */
#include "base/net/flow_table.h"

/* At half load a fifth of the buckets are full, and this many in a row never are. */
enum { PROBES_MAX = 16 };

/* Either way, so that a clock that has gone far back ends a flow too. */
static bool is_within(uint64_t ticks, uint64_t stamp, uint64_t other)
{
	return (other != 0) & (((stamp - other + ticks - 1) & FLOW_TICK_MASK) < 2 * ticks - 1);
}

static struct flow_bucket *probe(const struct flow_table *table, const struct flow_bucket *home,
				 unsigned step)
{
	uint32_t index = (uint32_t)(home - table->buckets) + step * (step + 1) / 2;

	return &table->buckets[LIKELY(index < table->bucket_count) ? index
								   : index % table->bucket_count];
}

static uint32_t *use_slot(const struct flow_table *table, const struct flow_bucket *home,
			  unsigned step, unsigned slot, uint64_t stamp)
{
	struct flow_bucket *bucket = probe(table, home, step);

	bucket->stamps[slot] = stamp;
	while (step--)
		probe(table, home, step)->passed = stamp;
	return &bucket->values[slot];
}

/* A mask of the slots. */
static unsigned live_slots(const struct flow_bucket *bucket, uint64_t stamp)
{
	unsigned slots = 0;

	for (unsigned slot = 0; slot < FLOW_BUCKET_SLOTS; slot++)
		slots |= (unsigned)is_within(FLOW_SILENCE_TICKS, stamp, bucket->stamps[slot])
			 << slot;
	return slots;
}

static uint32_t *add_flow(const struct flow_table *table, const struct flow_bucket *home,
			  uint16_t tag, uint64_t stamp)
{
	for (unsigned step = 0; step < PROBES_MAX; step++) {
		struct flow_bucket *bucket = probe(table, home, step);
		unsigned slot = (unsigned)__builtin_ctz(~live_slots(bucket, stamp));

		if (slot == FLOW_BUCKET_SLOTS)
			continue;
		bucket->tags ^= (uint64_t)(flow_bucket_tag(bucket, slot) ^ tag)
				<< slot * FLOW_TAG_BITS;
		bucket->values[slot] = 0;
		return use_slot(table, home, step, slot, stamp);
	}
	return NULL;
}

uint32_t *flow_table_touch(const struct flow_table *table, uint64_t hash, uint64_t time_ns)
{
	uint64_t stamp = flow_stamp(hash, time_ns);
	const struct flow_bucket *home = flow_table_home(table, hash);

	for (unsigned step = 0; step < PROBES_MAX; step++) {
		const struct flow_bucket *bucket = probe(table, home, step);

		for (unsigned slot = flow_bucket_guess(bucket, (uint16_t)hash);
		     slot < FLOW_BUCKET_SLOTS; slot++)
			if (flow_bucket_tag(bucket, slot) == (uint16_t)hash &&
			    (bucket->stamps[slot] ^ stamp) <= FLOW_TICK_MASK &&
			    is_within(FLOW_SILENCE_TICKS, stamp, bucket->stamps[slot]))
				return use_slot(table, home, step, slot, stamp);
		/* The margin allows for packets that are out of order. */
		if (!is_within(2 * FLOW_SILENCE_TICKS, stamp, bucket->passed))
			break;
	}
	return add_flow(table, home, (uint16_t)hash, stamp);
}
