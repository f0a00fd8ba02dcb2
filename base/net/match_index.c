/*
 * An aggregated bit vector search. For each byte of the key that some rule tests, and each value of
 * that byte, a row has a bit for every rule that accepts the value. ANDing a frame's rows leaves
 * the rules that match it.
 *
 * Rows are long, so each also has a summary of one word, with a bit for each block of rules. The
 * summaries are ANDed first. That turns most frames away, and shows which parts of the rows are
 * worth reading for the others. With up to 64 rules a block is one rule, and there are no rows.
 */
#include "base/net/match_index.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/macros.h"

enum { VALUES = 256, PART_RULES = 256, KEY_BYTES = offsetof(struct match_key, kind) + 1 };

_Static_assert(MATCH_INDEX_RULES_MAX / 64 <= PART_RULES, "a block lies within one part");

/* A piece of a row, in two halves that fit the vector registers which every CPU has. */
struct row_part {
	uint64_t __attribute__((vector_size(16))) low, high;
};

/* What the rules make of one byte of the key. */
struct column {
	uint64_t *summaries;   /* by value */
	struct row_part *rows; /* by part, and then by value */
	size_t offset;	       /* of the byte */
};

struct match_index {
	size_t count;
	unsigned log_block_rules;
	struct column columns[KEY_BYTES]; /* by offset; empty where no rule tests the byte */
	/* The columns that matter to each kind of frame. The first is that of the kind itself. */
	struct column_list {
		size_t count;
		struct column columns[KEY_BYTES];
	} lists[MATCH_KINDS];
};

static uint8_t byte_at(const void *fields, size_t offset)
{
	return ((const uint8_t *)fields)[offset];
}

/* Whether frames of this kind have all the fields that the rule tests, and its EtherType. */
static bool suits(const struct match *rule, enum match_kind kind)
{
	struct match frame = { .value = rule->value, .mask = match_fields_present(kind) };

	if (kind >= MATCH_IPV4)
		frame.value.ethertype = kind >= MATCH_IPV6 ? ETH_P_IPV6 : ETH_P_IP;
	return match_contains(rule, &frame);
}

static void accept_value(const struct match_index *index, struct column *column, size_t rule,
			 unsigned value)
{
	column->summaries[value] |= UINT64_C(1) << (rule >> index->log_block_rules);
	if (column->rows) {
		struct row_part *part = &column->rows[rule / PART_RULES * VALUES + value];

		(rule & 128 ? &part->high : &part->low)[0][rule / 64 % 2] |= UINT64_C(1)
									     << rule % 64;
	}
}

static int column_init(struct match_index *index, size_t offset)
{
	struct column *column = &index->columns[offset];
	size_t parts = ROUND_UP(index->count, PART_RULES) / PART_RULES;

	column->offset = offset;
	column->summaries = array_new_unshared(VALUES, sizeof(*column->summaries));
	if (index->log_block_rules)
		column->rows = array_new_unshared(parts * VALUES, sizeof(*column->rows));
	return column->summaries && (column->rows || !index->log_block_rules) ? 0 : -1;
}

/* Also notes in `tested`, for each kind, the bits that the rules which suit it test. */
static int add_kind_column(struct match_index *index, const struct match *rules,
			   uint8_t tested[MATCH_KINDS][KEY_BYTES])
{
	struct column *column = &index->columns[offsetof(struct match_key, kind)];

	if (column_init(index, offsetof(struct match_key, kind)))
		return -1;
	for (enum match_kind kind = 0; kind < MATCH_KINDS; kind++) {
		index->lists[kind].columns[index->lists[kind].count++] = *column;
		for (size_t i = 0; i < index->count; i++) {
			struct match_fields mask = rules[i].mask;

			if (!suits(&rules[i], kind))
				continue;
			accept_value(index, column, i, kind);
			if (kind >= MATCH_IPV4) /* the kind has settled it */
				mask.ethertype = 0;
			for (size_t offset = 0; offset < sizeof(mask); offset++)
				tested[kind][offset] |= byte_at(&mask, offset);
		}
	}
	return 0;
}

static int add_field_column(struct match_index *index, const struct match *rules, size_t offset)
{
	if (column_init(index, offset))
		return -1;
	for (size_t i = 0; i < index->count; i++) {
		unsigned value = byte_at(&rules[i].value, offset);
		unsigned wild = (uint8_t)~byte_at(&rules[i].mask, offset), bits = 0;

		do /* over each subset of the wild bits */
			accept_value(index, &index->columns[offset], i, value | bits);
		while ((bits = (bits - wild) & wild));
	}
	return 0;
}

static int add_columns(struct match_index *index, const struct match *rules)
{
	uint8_t tested[MATCH_KINDS][KEY_BYTES] = { 0 };

	if (add_kind_column(index, rules, tested))
		return -1;
	for (enum match_kind kind = 0; kind < MATCH_KINDS; kind++) {
		struct column_list *list = &index->lists[kind];

		for (size_t offset = 0; offset < sizeof(struct match_fields); offset++) {
			if (!tested[kind][offset])
				continue;
			if (!index->columns[offset].summaries &&
			    add_field_column(index, rules, offset))
				return -1;
			list->columns[list->count++] = index->columns[offset];
		}
	}
	return 0;
}

struct match_index *match_index_new(const struct match *rules, size_t count)
{
	struct match_index *index;

	if (count > MATCH_INDEX_RULES_MAX) {
		errno = E2BIG;
		return NULL;
	}
	if (!(index = calloc(1, sizeof(*index))))
		return NULL;
	index->count = count;
	while (count > (size_t)64 << index->log_block_rules)
		index->log_block_rules++;
	if (!add_columns(index, rules))
		return index;
	match_index_free(index);
	errno = ENOMEM;
	return NULL;
}

void match_index_free(struct match_index *index)
{
	for (size_t i = 0; index && i < KEY_BYTES; i++) {
		free(index->columns[i].summaries);
		free(index->columns[i].rows);
	}
	free(index);
}

/* A word's bits from this one up. */
static uint64_t bits_from(size_t bit)
{
	return bit < 64 ? UINT64_MAX << bit : 0;
}

/* As match_index_find(), but only to the end of the part that holds `from`; or else SIZE_MAX. */
static size_t find_in_part(const struct column_list *list, const struct match_key *key, size_t from)
{
	size_t part = from / PART_RULES;
	struct row_part all = { { UINT64_MAX, UINT64_MAX }, { UINT64_MAX, UINT64_MAX } };
	uint64_t words[PART_RULES / 64];

	for (const struct column *column = list->columns; column < list->columns + list->count;
	     column++) {
		const struct row_part *row =
			&column->rows[part * VALUES + byte_at(key, column->offset)];

		all.low &= row->low;
		all.high &= row->high;
	}
	memcpy(words, &all, sizeof(words));
	for (; from / PART_RULES == part; from = (from | 63) + 1) {
		uint64_t word = words[from % PART_RULES / 64] >> from % 64;

		if (word)
			return from + __builtin_ctzll(word);
	}
	return SIZE_MAX;
}

size_t match_index_find(const struct match_index *index, const struct match_key *key, size_t from)
{
	const struct column_list *list = &index->lists[key->kind];
	unsigned log = index->log_block_rules;
	uint64_t blocks = bits_from(from >> log);

	for (const struct column *column = list->columns; column < list->columns + list->count;
	     column++)
		blocks &= column->summaries[byte_at(key, column->offset)];
	while (blocks) {
		size_t first = (size_t)__builtin_ctzll(blocks) << log;
		size_t found = log ? find_in_part(list, key, MAX(first, from)) : first;

		if (found != SIZE_MAX)
			return found;
		blocks &= bits_from(ROUND_UP(first + 1, PART_RULES) >> log);
	}
	return index->count;
}
