#include <errno.h>
#include <stdlib.h>

#include "steer/classify/table.h"

struct builder {
	struct index *index;
	const struct index_item *items;
	uint8_t *tables; /* for each item, the number of its table among those of its family */
	size_t count, rest_count;
};

static bool needs_rest(const struct cube *cube, const struct key_box *box)
{
	for (int field = FIELD_OUTER_KIND; field <= FIELD_INNER_ID; field++)
		if (cube_limits(cube, field))
			return true;
	return key_is_wide(&box->fixed);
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

static bool is_filed_in(const struct builder *builder, size_t item, enum family family,
			unsigned number)
{
	return builder->tables[item] == number && builder->items[item].cube->family == family;
}

/* A counting sort by bucket. `bits` is scratch, for each item's bit of the bitmap. */
static int fill_table(struct builder *builder, enum family family, unsigned number, uint32_t *bits)
{
	struct index_table *table = &builder->index->tables[family][number];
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

	for (size_t i = 0; i < builder->count; i++) {
		struct key_box box = key_box_of(builder->items[i].cube);

		builder->rest_count += needs_rest(builder->items[i].cube, &box);
	}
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
	struct builder builder = {
		.index = calloc(1, sizeof(*builder.index)),
		.items = items,
		.tables = calloc(count + 1, sizeof(*builder.tables)),
		.count = count,
	};

	if (!builder.index || !builder.tables ||
	    index_file_cubes(builder.index, items, count, builder.tables) ||
	    fill_tables(&builder)) {
		index_free(builder.index);
		builder.index = NULL;
	}
	free(builder.tables);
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
