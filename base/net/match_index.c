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
#include "base/bytes.h"
#include "base/macros.h"

enum { VALUES = 256, PART_RULES = 256, PARTS_MAX = MATCH_INDEX_RULES_MAX / PART_RULES };

/* Unused places after each table, or equal bytes, as in an IPv6 prefix, would share a cache set. */
enum { SKEW = 6 };

/* The key is read in words, and a word that no rule tests is passed over. */
enum { WORD_BYTES = 4, KEY_WORDS = sizeof(struct match_fields) / WORD_BYTES };

_Static_assert(sizeof(struct match_fields) % WORD_BYTES == 0, "the key is whole words");
_Static_assert(MATCH_INDEX_RULES_MAX / 64 <= PART_RULES, "a block lies within one part");

/* A piece of a row, as two of the vectors that every CPU has. */
struct row_part {
	uint64_t __attribute__((vector_size(16))) halves[2];
};

/* What the rules make of one word of the key. */
struct match_column {
	size_t offset;
	size_t blocks_passed; /* for the values of all the rules: the fewer, the more selective */
	uint64_t summaries[WORD_BYTES][VALUES + SKEW];
	_Alignas(sizeof(struct row_part)) struct row_part parts[][WORD_BYTES][VALUES + SKEW];
};

/* The search for one kind of frame starts with the rules that suit it, and reads their columns. */
struct search {
	uint64_t summary;
	size_t column_count;
	const struct match_column *columns[KEY_WORDS]; /* the most selective first */
	struct row_part parts[PARTS_MAX];
};

struct match_index {
	size_t count;
	unsigned log_block_rules;
	struct match_column *columns[KEY_WORDS]; /* NULL where no rule tests the word */
	struct search searches[MATCH_KINDS];
};

static const uint8_t *bytes_at(const struct match_fields *fields, size_t offset)
{
	return (const uint8_t *)fields + offset;
}

/* Whether frames of this kind have all the fields that the rule tests, and its EtherType. */
static bool suits(const struct match *rule, enum match_kind kind)
{
	struct match frame = { .value = rule->value, .mask = match_fields_present(kind) };

	if (kind >= MATCH_IPV4)
		frame.value.ethertype = kind >= MATCH_IPV6 ? ETH_P_IPV6 : ETH_P_IP;
	return match_contains(rule, &frame);
}

static uint64_t block_bit(const struct match_index *index, size_t rule)
{
	return UINT64_C(1) << (rule >> index->log_block_rules);
}

static void part_add(struct row_part *part, size_t rule)
{
	part->halves[rule / 128 % 2][rule / 64 % 2] |= UINT64_C(1) << rule % 64;
}

static void column_add(const struct match_index *index, struct match_column *column,
		       const struct match *rules, size_t rule)
{
	for (size_t byte = 0; byte < WORD_BYTES; byte++) {
		unsigned fixed = bytes_at(&rules[rule].value, column->offset)[byte];
		unsigned wild = (uint8_t)~bytes_at(&rules[rule].mask, column->offset)[byte];
		unsigned bits = 0;

		do { /* over each subset of the wild bits */
			column->summaries[byte][fixed | bits] |= block_bit(index, rule);
			if (index->log_block_rules)
				part_add(&column->parts[rule / PART_RULES][byte][fixed | bits],
					 rule);
		} while ((bits = (bits - wild) & wild));
	}
}

static ALWAYS_INLINE uint64_t column_summary(const struct match_column *column,
					     const struct match_fields *fields)
{
	const uint8_t *bytes = bytes_at(fields, column->offset);

	return column->summaries[0][bytes[0]] & column->summaries[1][bytes[1]] &
	       column->summaries[2][bytes[2]] & column->summaries[3][bytes[3]];
}

static struct match_column *column_new(const struct match_index *index, const struct match *rules,
				       size_t offset)
{
	size_t parts = index->log_block_rules ? ROUND_UP(index->count, PART_RULES) / PART_RULES : 0;
	struct match_column *column =
		array_new_unshared(1, sizeof(*column) + parts * sizeof(column->parts[0]));

	if (!column)
		return NULL;
	column->offset = offset;
	for (size_t i = 0; i < index->count; i++)
		column_add(index, column, rules, i);
	for (size_t i = 0; i < index->count; i++)
		column->blocks_passed +=
			__builtin_popcountll(column_summary(column, &rules[i].value));
	return column;
}

static void insert_column(struct search *search, const struct match_column *column)
{
	size_t at = search->column_count++;

	for (; at && search->columns[at - 1]->blocks_passed > column->blocks_passed; at--)
		search->columns[at] = search->columns[at - 1];
	search->columns[at] = column;
}

static int add_search(struct match_index *index, const struct match *rules, enum match_kind kind)
{
	struct search *search = &index->searches[kind];
	uint32_t tested[KEY_WORDS] = { 0 };

	for (size_t i = 0; i < index->count; i++) {
		struct match_fields mask = rules[i].mask;

		if (!suits(&rules[i], kind))
			continue;
		search->summary |= block_bit(index, i);
		part_add(&search->parts[i / PART_RULES], i);
		if (kind >= MATCH_IPV4) /* the kind has settled it */
			mask.ethertype = 0;
		for (size_t word = 0; word < KEY_WORDS; word++)
			tested[word] |= load32(bytes_at(&mask, word * WORD_BYTES));
	}
	for (size_t word = 0; word < KEY_WORDS; word++) {
		if (!tested[word])
			continue;
		if (!index->columns[word] &&
		    !(index->columns[word] = column_new(index, rules, word * WORD_BYTES)))
			return -1;
		insert_column(search, index->columns[word]);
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
	for (enum match_kind kind = 0; kind < MATCH_KINDS; kind++) {
		if (add_search(index, rules, kind)) {
			match_index_free(index);
			errno = ENOMEM;
			return NULL;
		}
	}
	return index;
}

void match_index_free(struct match_index *index)
{
	for (size_t i = 0; index && i < KEY_WORDS; i++)
		free(index->columns[i]);
	free(index);
}

/* The blocks in which each byte of the key, taken alone, satisfies some rule. */
static uint64_t and_summaries(const struct search *search, const struct match_key *key)
{
	uint64_t blocks = search->summary;

	for (size_t i = 0; blocks && i < search->column_count; i++)
		blocks &= column_summary(search->columns[i], &key->fields);
	return blocks;
}

/* The rules of one part that match. */
static struct row_part and_rows(const struct search *search, const struct match_key *key,
				size_t part)
{
	struct row_part all = search->parts[part];

	for (size_t i = 0; i < search->column_count; i++) {
		const struct row_part(*rows)[VALUES + SKEW] = search->columns[i]->parts[part];
		const uint8_t *bytes = bytes_at(&key->fields, search->columns[i]->offset);

#pragma GCC unroll 4
		for (size_t byte = 0; byte < WORD_BYTES; byte++) {
			all.halves[0] &= rows[byte][bytes[byte]].halves[0];
			all.halves[1] &= rows[byte][bytes[byte]].halves[1];
		}
	}
	return all;
}

/* The first rule of these blocks that matches, or -1. */
static int first_in_blocks(const struct match_index *index, const struct match_key *key,
			   uint64_t blocks)
{
	unsigned log = index->log_block_rules;

	if (!log)
		return __builtin_ctzll(blocks);
	while (blocks) {
		unsigned part = ((unsigned)__builtin_ctzll(blocks) << log) / PART_RULES;
		unsigned next_block = (part + 1) * PART_RULES >> log;
		struct row_part all = and_rows(&index->searches[key->kind], key, part);
		uint64_t words[] = { all.halves[0][0], all.halves[0][1], all.halves[1][0],
				     all.halves[1][1] };
		unsigned filled = (words[0] ? 1 : 0) | (words[1] ? 2 : 0) | (words[2] ? 4 : 0) |
				  (words[3] ? 8 : 0);

		if (filled)
			return (int)(part * PART_RULES) + __builtin_ctz(filled) * 64 +
			       __builtin_ctzll(words[__builtin_ctz(filled)]);
		blocks &= next_block < 64 ? UINT64_MAX << next_block : 0;
	}
	return -1;
}

/* The summaries have a pass of their own, so that the rows' cache misses do not hold them up. */
uint64_t match_index_find(const struct match_index *index, const struct match_key *keys,
			  uint64_t packets, uint16_t *first)
{
	uint64_t blocks[BATCH_MAX], likely = 0, matched = 0;

	for (; packets; packets &= packets - 1) {
		int row = __builtin_ctzll(packets);

		blocks[row] = and_summaries(&index->searches[keys[row].kind], &keys[row]);
		likely |= blocks[row] ? packets & -packets : 0;
	}
	for (; likely; likely &= likely - 1) {
		int row = __builtin_ctzll(likely);
		int rule = first_in_blocks(index, &keys[row], blocks[row]);

		first[row] = (uint16_t)rule;
		matched |= rule >= 0 ? likely & -likely : 0;
	}
	return matched;
}
