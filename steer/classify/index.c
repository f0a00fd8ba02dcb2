#include "steer/classify/table.h"

enum { PROBED_ENTRIES_MAX = 256 };

static ALWAYS_INLINE uint64_t lanes_miss(struct lane_bounds bounds, uint64_t word, uint64_t spares)
{
	return ~((word + bounds.add) & (bounds.subtract_from - word)) & spares;
}

static bool rest_holds(const struct entry_rest *rest, const struct key *key)
{
	uint64_t miss = lanes_miss(rest->tags, key->words[WORD_TAGS], TAGS_SPARES);

	for (size_t i = 0; i < ARRAY_SIZE(rest->mask); i++)
		miss |= (key->words[i + 2] & rest->mask[i]) ^ rest->value[i];
	return !miss;
}

static ALWAYS_INLINE bool entry_holds(const struct index *index, const struct entry *entry,
				      const struct key *key)
{
	uint64_t miss = lanes_miss(entry->transport, key->words[WORD_TRANSPORT], TRANSPORT_SPARES) |
			((key->words[WORD_ADDRESSES] & entry->mask) ^ entry->value);

	return !miss && (!entry->rest || rest_holds(&index->rests[entry->rest - 1], key));
}

/* A packet whose bucket may hold something for it. */
struct lead {
	uint32_t row;
	uint32_t at, end; /* first the bucket, then its entries */
};

/* No branch depends on a packet, so none is mispredicted. */
static ALWAYS_INLINE size_t find_leads(struct lead *leads, const struct index_table *table,
				       const struct keys *keys, uint64_t packets, bool wide)
{
	const struct key mask = table->mask;
	const uint64_t *present = table->present;
	const unsigned shift = table->shift;
	size_t count = 0;

	for (; packets; packets &= packets - 1) {
		uint32_t row = __builtin_ctzll(packets);
		uint32_t bit = key_hash(&keys->of[row], &mask, wide) >> shift;

		leads[count].row = row;
		leads[count].at = bit >> PRESENCE_BITS;
		count += present[bit / 64] >> bit % 64 & 1;
	}
	return count;
}

static ALWAYS_INLINE void record(const struct finds *finds, const struct entry *entry, uint32_t row)
{
	struct find *find = &finds->by_id[entry->id];

	*(entry->exact ? &find->exact : &find->inexact) |= KEY_BIT(row);
	finds_mark(finds, entry->id);
}

/* Each pass starts the loads of the next for the whole batch, so their cache misses overlap. */
static void table_search(const struct index *index, const struct index_table *table,
			 const struct keys *keys, uint64_t packets, const struct finds *finds)
{
	struct lead leads[BATCH_MAX] = { 0 };
	size_t count = table->wide ? find_leads(leads, table, keys, packets, true)
				   : find_leads(leads, table, keys, packets, false);

	for (struct lead *lead = leads; lead < leads + count; lead++) {
		lead->end = table->starts[lead->at + 1];
		lead->at = table->starts[lead->at];
		__builtin_prefetch(&table->entries[lead->at]);
		__builtin_prefetch((const char *)&table->entries[lead->end] - 1);
	}
	for (const struct lead *lead = leads; lead < leads + count; lead++)
		for (uint32_t at = lead->at; at < lead->end; at++)
			if (entry_holds(index, &table->entries[at], &keys->of[lead->row]))
				record(finds, &table->entries[at], lead->row);
}

void index_search(const struct index *index, const struct keys *keys, uint64_t packets,
		  const struct finds *finds)
{
	for (int family = 0; family < FAMILY_COUNT; family++) {
		uint64_t chosen = packets & keys->families[family];

		for (unsigned i = 0; chosen && i < index->table_counts[family]; i++)
			table_search(index, &index->tables[family][i], keys, chosen, finds);
	}
}

bool index_probe(const struct index *index, const struct cube *cube,
		 bool (*accept)(void *context, uint32_t id), void *context)
{
	const struct key corner = key_box_of(cube).low;

	for (unsigned i = 0; i < index->table_counts[cube->family]; i++) {
		const struct index_table *table = &index->tables[cube->family][i];
		uint64_t hash = key_hash(&corner, &table->mask, table->wide);
		const uint32_t *start = &table->starts[hash >> table->shift >> PRESENCE_BITS];

		for (uint32_t at = start[0]; at < MIN(start[1], start[0] + PROBED_ENTRIES_MAX);
		     at++)
			if (entry_holds(index, &table->entries[at], &corner) &&
			    accept(context, table->entries[at].id))
				return true;
	}
	return false;
}
