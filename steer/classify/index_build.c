/*
 * Cubes are filed from the least specific to the most. Each goes into the first table that it fits
 * and where its bucket is not crowded. If there is none it starts one: first on its most selective
 * field alone, which many other cubes will fit; then on all its fields, rounded down to whole bytes
 * or nibbles; and at last on every bit that it fixes.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/classify/table.h"

enum { CROWD = 3, SELECTIVE_BITS = 12 };

/* A field that a table may be keyed on alone, as a run of bits in the key. */
struct key_field {
	unsigned word, shift, bits;
};

static const struct key_field lane_fields[] = {
	{ WORD_TRANSPORT, 0, 16 },
	{ WORD_TRANSPORT, LANE_SRC_PORT, 16 },
	{ WORD_TAGS, 0, 12 },
	{ WORD_TRANSPORT, LANE_PROTOCOL, 8 },
};

struct filing {
	uint32_t item;
	uint16_t fixed_bits;
	uint8_t table;
};

struct builder {
	struct index *index;
	const struct index_item *items;
	struct filing *filings; /* in the items' order */
	size_t count, rest_count;
	uint8_t *loads; /* cubes by table and hashed key; a collision only overcounts */
	unsigned load_shift;
};

static unsigned key_bit_count(const struct key *key)
{
	unsigned bits = 0;

	for (int word = 0; word < KEY_WORDS; word++)
		bits += key->words[word] ? __builtin_popcountll(key->words[word]) : 0;
	return bits;
}

static bool key_within(const struct key *inner, const struct key *outer)
{
	uint64_t beyond = 0;

	for (int word = 0; word < KEY_WORDS; word++)
		beyond |= inner->words[word] & ~outer->words[word];
	return !beyond;
}

static bool goes_past_two_words(const struct key *mask)
{
	return !key_within(mask, &(struct key){ { UINT64_MAX, UINT64_MAX } });
}

/* The whole nibbles of a lane that are fixed. */
static struct key lane_part(const struct key *fixed, const struct key_field *field)
{
	struct key part = { 0 };

	for (unsigned at = field->shift; at < field->shift + field->bits; at += 4)
		if ((fixed->words[field->word] >> at & 0xf) == 0xf)
			part.words[field->word] |= UINT64_C(0xf) << at;
	return part;
}

/* The whole bytes of an address that are fixed. */
static struct key address_part(const struct key *fixed, unsigned word, size_t first, size_t bytes)
{
	struct key part = { 0 };

	first += word * sizeof(uint64_t);
	for (size_t at = first; at < first + bytes; at++)
		if (((const uint8_t *)fixed)[at] == 0xff)
			((uint8_t *)&part)[at] = 0xff;
	return part;
}

/* The masks of the tables that a cube may start, in the order of preference. */
struct choices {
	struct key single, rounded, exact;
};

static void choices_add(struct choices *choices, struct key part)
{
	if (key_bit_count(&part) > key_bit_count(&choices->single))
		choices->single = part;
	for (int word = 0; word < KEY_WORDS; word++)
		choices->rounded.words[word] |= part.words[word];
}

static struct choices choices_of(const struct key *fixed, enum family family)
{
	size_t bytes = family == FAMILY_IPV6 ? 16 : 4;
	struct choices choices = { .exact = *fixed };

	for (size_t side = 0; side < 2; side++) {
		choices_add(&choices, address_part(fixed, WORD_ADDRESSES, side * bytes, bytes));
		choices_add(&choices, address_part(fixed, WORD_MACS, side * ETH_ALEN, ETH_ALEN));
	}
	for (size_t i = 0; i < ARRAY_SIZE(lane_fields); i++)
		choices_add(&choices, lane_part(fixed, &lane_fields[i]));
	return choices;
}

static bool cube_is_selective(const struct cube *cube)
{
	struct key_box box = key_box_of(cube);
	struct choices choices = choices_of(&box.fixed, cube->family);

	return key_bit_count(&choices.single) >= SELECTIVE_BITS;
}

/* Frames that are not IP, fragments and deep tags are too rare to decide this. */
bool cover_has_key(const struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++) {
		const struct cube *cube = &cover->cubes[i];

		if (cube->family != FAMILY_OTHER && cube->ranges[FIELD_TAGS].low < TAGS_DEEP &&
		    !cube_holds_only_fragments_or_extensions(cube) && !cube_is_selective(cube))
			return false;
	}
	return true;
}

static uint8_t *load_of(const struct builder *builder, const struct table *table,
			const struct key_box *box)
{
	uint64_t number = table - builder->index->tables[0];
	uint64_t hash = hash_step(key_hash(&box->low, &table->mask, table->wide), number);

	return &builder->loads[hash >> builder->load_shift];
}

/* Returns the new table, or NULL if there is one with this mask already. */
static struct table *start_table(struct index *index, enum family family, const struct key *mask)
{
	struct table *tables = index->tables[family];
	unsigned *count = &index->table_counts[family];

	for (unsigned i = 0; i < *count; i++)
		if (!memcmp(&tables[i].mask, mask, sizeof(*mask)))
			return NULL;
	tables[*count] = (struct table){ .mask = *mask, .wide = goes_past_two_words(mask) };
	return &tables[(*count)++];
}

static struct table *start_best_table(struct index *index, enum family family,
				      const struct key_box *box)
{
	struct choices choices = choices_of(&box->fixed, family);
	struct table *table = start_table(index, family, &choices.single);

	if (!table)
		table = start_table(index, family, &choices.rounded);
	return table ? table : start_table(index, family, &choices.exact);
}

static struct table *choose_table(const struct builder *builder, enum family family,
				  const struct key_box *box)
{
	struct index *index = builder->index;
	struct table *narrowest = NULL, *started = NULL;

	for (unsigned i = 0; i < index->table_counts[family]; i++) {
		struct table *table = &index->tables[family][i];

		if (!key_within(&table->mask, &box->fixed))
			continue;
		if (*load_of(builder, table, box) < CROWD)
			return table;
		if (!narrowest || key_bit_count(&table->mask) > key_bit_count(&narrowest->mask))
			narrowest = table;
	}
	/* The last place is kept for a table with no mask, which every cube fits. */
	if (index->table_counts[family] < TABLES_MAX - 1)
		started = start_best_table(index, family, box);
	else if (!narrowest)
		started = start_table(index, family, &(struct key){ 0 });
	return started ? started : narrowest;
}

static int compare_filings(const void *left, const void *right)
{
	const struct filing *one = left, *other = right;

	if (one->fixed_bits != other->fixed_bits)
		return one->fixed_bits - other->fixed_bits;
	return one->item < other->item ? -1 : 1;
}

static bool needs_rest(const struct cube *cube, const struct key_box *box)
{
	for (int field = FIELD_OUTER_KIND; field <= FIELD_INNER_ID; field++)
		if (cube_limits(cube, field))
			return true;
	return goes_past_two_words(&box->fixed);
}

/* `order` is scratch. */
static void assign_tables(struct builder *builder, struct filing *order)
{
	for (size_t i = 0; i < builder->count; i++) {
		struct key_box box = key_box_of(builder->items[i].cube);

		order[i] = (struct filing){ .item = i, .fixed_bits = key_bit_count(&box.fixed) };
		builder->rest_count += needs_rest(builder->items[i].cube, &box);
	}
	qsort(order, builder->count, sizeof(*order), compare_filings);
	for (size_t i = 0; i < builder->count; i++) {
		const struct cube *cube = builder->items[order[i].item].cube;
		struct key_box box = key_box_of(cube);
		struct table *table = choose_table(builder, cube->family, &box);
		uint8_t *load = load_of(builder, table, &box);

		*load += *load < CROWD;
		order[i].table = table - builder->index->tables[cube->family];
		builder->filings[order[i].item] = order[i];
	}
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

static unsigned bits_to_count(size_t count)
{
	return count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
}

static bool is_filed_in(const struct builder *builder, size_t item, enum family family,
			unsigned number)
{
	return builder->filings[item].table == number &&
	       builder->items[item].cube->family == family;
}

/* A counting sort by bucket. `bits` is scratch, for each item's bit of the bitmap. */
static int fill_table(struct builder *builder, enum family family, unsigned number, uint32_t *bits)
{
	struct table *table = &builder->index->tables[family][number];
	size_t count = 0, buckets;

	for (size_t i = 0; i < builder->count; i++)
		count += is_filed_in(builder, i, family, number);
	buckets = (size_t)1 << MAX(bits_to_count(2 * count), 6);
	table->shift = 64 - PRESENCE_BITS - bits_to_count(buckets);
	table->present = calloc((buckets << PRESENCE_BITS) / 64, sizeof(*table->present));
	table->starts = calloc(buckets + 1, sizeof(*table->starts));
	table->entries = calloc(count + 1, sizeof(*table->entries));
	if (!table->present || !table->starts || !table->entries)
		return -ENOMEM;
	for (size_t i = 0; i < builder->count; i++) {
		struct key_box box;

		if (!is_filed_in(builder, i, family, number))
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

		if (!is_filed_in(builder, i, family, number))
			continue;
		box = key_box_of(builder->items[i].cube);
		table->entries[--table->starts[bits[i] >> PRESENCE_BITS]] =
			entry_of(builder, &builder->items[i], &box);
	}
	return 0;
}

static int fill_tables(struct builder *builder)
{
	struct index *index = builder->index;
	uint32_t *bits = calloc(builder->count + 1, sizeof(*bits));
	int result;

	index->rests = calloc(builder->rest_count + 1, sizeof(*index->rests));
	result = bits && index->rests ? 0 : -ENOMEM;
	for (int family = 0; family < FAMILY_COUNT; family++)
		for (unsigned i = 0; i < index->table_counts[family] && !result; i++)
			result = fill_table(builder, family, i, bits);
	free(bits);
	return result;
}

struct index *index_build(const struct index_item *items, size_t count)
{
	/* So sparse that chance alone almost never looks like a crowd. */
	unsigned load_bits = bits_to_count(count) + 6;
	struct filing *order = calloc(count + 1, sizeof(*order));
	struct builder builder = {
		.index = calloc(1, sizeof(*builder.index)),
		.items = items,
		.filings = calloc(count + 1, sizeof(*builder.filings)),
		.count = count,
		.loads = calloc((size_t)1 << load_bits, 1),
		.load_shift = 64 - load_bits,
	};
	bool ready = order && builder.index && builder.filings && builder.loads;

	if (ready)
		assign_tables(&builder, order);
	free(builder.loads);
	free(order);
	if (!ready || fill_tables(&builder)) {
		index_free(builder.index);
		builder.index = NULL;
	}
	free(builder.filings);
	return builder.index;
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
