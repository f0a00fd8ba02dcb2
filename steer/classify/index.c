/*
 * A table is three arrays. `entries` holds the cubes, sorted by bucket, and `starts` says where
 * each bucket begins. `present` is a bitmap with 16 bits for each bucket, set where a cube's hash
 * falls. Most packets match nothing in most tables, and the bitmap tells them so without a cache
 * miss on the larger arrays.
 *
 * The first half of this file builds the tables, and the second searches them.
 */
#include "steer/classify/index.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
	PRESENCE_BITS = 4, /* the bitmap is finer than the buckets by this many bits of the hash */
	BUCKET_CROWD = 24,
	PROBED_ENTRIES_MAX = 256,
};

/* The words that few cubes test: the rest of IPv6 addresses, tags and MAC addresses. */
struct entry_rest {
	uint64_t value[KEY_WORDS - 2], mask[KEY_WORDS - 2];
	struct lane_bounds tags;
};

/* A cube, in the form that is quickest to test. It has the two words that most cubes limit. */
struct entry {
	struct lane_bounds transport;
	uint64_t value, mask; /* of the first word of addresses */
	uint32_t id : 31, exact : 1;
	uint32_t rest; /* an index into the rests, from 1; or 0 */
};

struct index_table {
	struct key mask;
	bool wide;	       /* the mask goes past the first two words */
	unsigned shift;	       /* from a hash to its bit of `present` */
	uint64_t *present;     /* small enough to stay in cache, it turns most misses away */
	uint32_t *starts;      /* of each bucket's entries, and the end of the last */
	struct entry *entries; /* by bucket, and within one in the items' order */
};

struct index {
	struct index_table tables[FAMILY_COUNT][TABLES_MAX];
	unsigned table_counts[FAMILY_COUNT];
	struct entry_rest *rests;
};

struct builder {
	struct index *index;
	struct index_item *items;
	struct table_masks chosen[FAMILY_COUNT];
	uint8_t *tables; /* for each item, the number of its table among those of its family */
	size_t count, rest_count;
};

static bool needs_rest(const struct cube *cube, const struct key_box *box)
{
	return cube_limits_any(cube, FIELD_OUTER_KIND, FIELD_INNER_ID) || key_is_wide(&box->fixed);
}

static struct lane_bounds bounds_of(const struct key_box *box, unsigned word, uint64_t spares)
{
	return (struct lane_bounds){ spares - box->low.words[word],
				     spares + box->high.words[word] };
}

static struct entry entry_of(struct builder *builder, const struct index_item *item,
			     const struct key_box *box)
{
	struct entry entry = {
		.transport = bounds_of(box, WORD_TRANSPORT, TRANSPORT_SPARES),
		.value = box->low.words[WORD_ADDRESSES],
		.mask = box->fixed.words[WORD_ADDRESSES],
		.id = item->id,
		.exact = item->cube->exact,
	};
	struct entry_rest *rest;

	if (!needs_rest(item->cube, box))
		return entry;
	entry.rest = builder->rest_count--;
	rest = &builder->index->rests[entry.rest - 1];
	rest->tags = bounds_of(box, WORD_TAGS, TAGS_SPARES);
	for (size_t i = 0; i < ARRAY_SIZE(rest->mask); i++) {
		rest->mask[i] = box->fixed.words[i + 2];
		rest->value[i] = box->low.words[i + 2] & rest->mask[i];
	}
	return entry;
}

static bool is_in_table(const struct builder *builder, size_t item, enum family family,
			unsigned number)
{
	return builder->tables[item] == number && builder->items[item].cube->family == family;
}

static void mark_crowded(struct builder *builder, enum family family, unsigned number,
			 const uint32_t *bits)
{
	const struct index_table *table = &builder->index->tables[family][number];

	for (size_t i = 0; i < builder->count; i++) {
		struct index_item *item = &builder->items[i];
		const uint32_t *start;
		struct key_box box;

		if (!is_in_table(builder, i, family, number))
			continue;
		start = &table->starts[bits[i] >> PRESENCE_BITS];
		if (start[1] - start[0] <= BUCKET_CROWD)
			continue;
		box = key_box_of(item->cube);
		item->crowded =
			!item->cube->exact || memcmp(&box.fixed, &table->mask, sizeof(box.fixed));
	}
}

/*
 * A counting sort by bucket. `starts` first counts the entries, then holds each bucket's end, and
 * reaches its start as the entries are put in from the back. `bits` is scratch memory, for each
 * item's bit of the bitmap.
 */
static int fill_table(struct builder *builder, enum family family, unsigned number, uint32_t *bits)
{
	struct index_table *table = &builder->index->tables[family][number];
	size_t count = 0, buckets;

	builder->index->table_counts[family]++;
	table->mask = builder->chosen[family].masks[number];
	table->wide = builder->chosen[family].wide[number];
	for (size_t i = 0; i < builder->count; i++)
		count += is_in_table(builder, i, family, number);
	buckets = (size_t)1 << MAX(bits_to_count(2 * count), 6);
	table->shift = 64 - PRESENCE_BITS - bits_to_count(buckets);
	table->present = calloc((buckets << PRESENCE_BITS) / 64, sizeof(*table->present));
	table->starts = calloc(buckets + 1, sizeof(*table->starts));
	table->entries = calloc(count + 1, sizeof(*table->entries));
	if (!table->present || !table->starts || !table->entries)
		return -ENOMEM;
	for (size_t i = 0; i < builder->count; i++) {
		struct key_box box;

		if (!is_in_table(builder, i, family, number))
			continue;
		box = key_box_of(builder->items[i].cube);
		bits[i] = key_hash(&box.low, &table->mask, table->wide) >> table->shift;
		table->present[bits[i] / 64] |= KEY_BIT(bits[i] % 64);
		table->starts[bits[i] >> PRESENCE_BITS]++;
	}
	for (size_t bucket = 0; bucket < buckets; bucket++)
		table->starts[bucket + 1] += table->starts[bucket];
	for (size_t i = builder->count; i--;) {
		struct key_box box;

		if (!is_in_table(builder, i, family, number))
			continue;
		box = key_box_of(builder->items[i].cube);
		table->entries[--table->starts[bits[i] >> PRESENCE_BITS]] =
			entry_of(builder, &builder->items[i], &box);
	}
	mark_crowded(builder, family, number, bits);
	return 0;
}

static int fill_tables(struct builder *builder)
{
	struct index *index = builder->index;
	uint32_t *bits = calloc(builder->count + 1, sizeof(*bits));
	int result;

	for (size_t i = 0; i < builder->count; i++) {
		struct key_box box = key_box_of(builder->items[i].cube);

		builder->rest_count += needs_rest(builder->items[i].cube, &box);
	}
	index->rests = calloc(builder->rest_count + 1, sizeof(*index->rests));
	result = bits && index->rests ? 0 : -ENOMEM;
	for (int family = 0; family < FAMILY_COUNT; family++)
		for (unsigned i = 0; i < builder->chosen[family].count && !result; i++)
			result = fill_table(builder, family, i, bits);
	free(bits);
	return result;
}

struct index *index_build(struct index_items *list)
{
	struct builder builder = {
		.index = calloc(1, sizeof(*builder.index)),
		.items = list->items,
		.tables = calloc(list->count + 1, sizeof(*builder.tables)),
		.count = list->count,
	};

	if (!builder.index || !builder.tables ||
	    tuple_merge(builder.chosen, builder.tables, list) || fill_tables(&builder)) {
		index_free(builder.index);
		builder.index = NULL;
	}
	free(builder.tables);
	return builder.index;
}

int index_items_add(struct index_items *list, const struct cover *cover, uint32_t id)
{
	if (!ARRAY_RESERVE(list->items, list->capacity, list->count + cover->count))
		return -ENOMEM;
	for (size_t i = 0; i < cover->count; i++)
		list->items[list->count++] =
			(struct index_item){ .cube = &cover->cubes[i], .id = id };
	return 0;
}

void index_free(struct index *index)
{
	if (!index)
		return;
	for (int family = 0; family < FAMILY_COUNT; family++) {
		for (unsigned i = 0; i < index->table_counts[family]; i++) {
			free(index->tables[family][i].present);
			free(index->tables[family][i].starts);
			free(index->tables[family][i].entries);
		}
	}
	free(index->rests);
	free(index);
}

static uint32_t longest_bucket(const struct index_table *table)
{
	uint32_t longest = 0;

	for (size_t i = 0; i <= UINT64_MAX >> table->shift >> PRESENCE_BITS; i++)
		longest = MAX(longest, table->starts[i + 1] - table->starts[i]);
	return longest;
}

size_t index_steps_max(const struct index *index)
{
	size_t most = 0;

	for (int family = 0; family < FAMILY_COUNT; family++) {
		size_t steps = 0;

		for (unsigned i = 0; i < index->table_counts[family]; i++)
			steps += 1 + longest_bucket(&index->tables[family][i]);
		most = MAX(most, steps);
	}
	return most;
}

static bool rest_holds(const struct entry_rest *rest, const struct key *key)
{
	uint64_t miss = LANES_MISS(rest->tags, key->words[WORD_TAGS], TAGS_SPARES);

	for (size_t i = 0; i < ARRAY_SIZE(rest->mask); i++)
		miss |= (key->words[i + 2] & rest->mask[i]) ^ rest->value[i];
	return !miss;
}

static ALWAYS_INLINE bool entry_holds(const struct index *index, const struct entry *entry,
				      const struct key *key)
{
	uint64_t miss = LANES_MISS(entry->transport, key->words[WORD_TRANSPORT], TRANSPORT_SPARES) |
			((key->words[WORD_ADDRESSES] & entry->mask) ^ entry->value);

	return !miss && (!entry->rest || rest_holds(&index->rests[entry->rest - 1], key));
}

/* A packet whose bucket may hold something for it. */
struct candidate {
	uint32_t row;
	uint32_t at, end; /* first the bucket, then its entries */
};

/*
 * Lists the packets whose bit is set in the bitmap. Each is written to the list, but counted only
 * if the bit is set, so there is no branch to mispredict.
 */
static ALWAYS_INLINE size_t find_candidates(struct candidate *candidates,
					    const struct index_table *table,
					    const struct keys *keys, uint64_t packets, bool wide)
{
	const struct key mask = table->mask;
	const uint64_t *present = table->present;
	const unsigned shift = table->shift;
	size_t count = 0;

	for (; packets; packets &= packets - 1) {
		uint32_t row = __builtin_ctzll(packets);
		uint32_t bit = key_hash(&keys->of[row], &mask, wide) >> shift;

		candidates[count].row = row;
		candidates[count].at = bit >> PRESENCE_BITS;
		count += present[bit / 64] >> bit % 64 & 1;
	}
	return count;
}

static ALWAYS_INLINE void note_find(const struct finds *finds, const struct entry *entry,
				    uint32_t row)
{
	struct find *find = &finds->by_id[entry->id];

	*(entry->exact ? &find->exact : &find->inexact) |= KEY_BIT(row);
	finds_mark(finds, entry->id);
}

/*
 * Three passes over the batch: the bitmap, the buckets, the entries. Within a pass the packets do
 * not wait for each other, so their cache misses overlap.
 */
static void table_search(const struct index *index, const struct index_table *table,
			 const struct keys *keys, uint64_t packets, const struct finds *finds)
{
	struct candidate candidates[BATCH_MAX];
	size_t count = table->wide ? find_candidates(candidates, table, keys, packets, true)
				   : find_candidates(candidates, table, keys, packets, false);

	for (struct candidate *candidate = candidates; candidate < candidates + count;
	     candidate++) {
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all are set */
		candidate->end = table->starts[candidate->at + 1];
		candidate->at = table->starts[candidate->at];
		__builtin_prefetch(&table->entries[candidate->at]);
		__builtin_prefetch((const char *)&table->entries[candidate->end] - 1);
	}
	for (const struct candidate *candidate = candidates; candidate < candidates + count;
	     candidate++)
		for (uint32_t at = candidate->at; at < candidate->end; at++)
			if (entry_holds(index, &table->entries[at], &keys->of[candidate->row]))
				note_find(finds, &table->entries[at], candidate->row);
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
