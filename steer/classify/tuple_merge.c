/*
 * The aim is few tables, since a packet visits them all, and short buckets, since it tests every
 * cube in its bucket. The method is greedy.
 *
 * Cubes are taken from the least specific to the most. Each goes into the first table that it fits
 * and where its bucket has fewer than CROWD cubes. It fits a table if it fixes every bit that the
 * table hashes. If there is none it starts a table, with the first of these masks that is new:
 *
 * 1. Its most selective field alone, which many later cubes will fit.
 * 2. All its fields, rounded down to whole bytes or nibbles.
 * 3. Every bit that it fixes.
 *
 * If a table turns many cubes away, its mask does not tell them apart, and packets would search its
 * full buckets in vain. That mask is banned, and the work starts again, for up to ROUNDS_MAX
 * rounds.
 */
#include "steer/classify/tuple_merge.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { CROWD = 3, SELECTIVE_BITS = 12, ROUNDS_MAX = 3 };

/* A field that a table may be keyed on alone, as a run of bits in the key. */
struct key_field {
	unsigned word, shift, bits;
};

static const struct key_field lane_fields[] = {
	{ WORD_TRANSPORT, LANE_DST_PORT, 16 },
	{ WORD_TRANSPORT, LANE_SRC_PORT, 16 },
	{ WORD_TAGS, 0, 12 },
	{ WORD_TRANSPORT, LANE_PROTOCOL, 8 },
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

bool key_is_wide(const struct key *mask)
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

/* The first two masks of the list above, for one cube. */
struct choices {
	struct key single, rounded;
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
	struct choices choices = { 0 };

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

/* An item, and what it is sorted by. */
struct ranked_item {
	uint32_t item, fixed_bits;
};

/* The work on one family's tables. */
struct merger {
	struct table_masks *tables;
	enum family family;
	uint32_t accepted[TABLES_MAX], turned_away[TABLES_MAX]; /* cubes, in this round */
	struct key banned[ROUNDS_MAX * TABLES_MAX];
	unsigned banned_count;
};

/* How many cubes each bucket has, by a hash of its table and key. A collision only overcounts. */
struct bucket_loads {
	uint8_t *counts;
	unsigned bits;
};

static uint8_t *load_of(struct bucket_loads loads, const struct merger *merger, unsigned number,
			const struct key_box *box)
{
	const struct table_masks *tables = merger->tables;
	uint64_t hash = hash_step(key_hash(&box->low, &tables->masks[number], tables->wide[number]),
				  merger->family * TABLES_MAX + number);

	return &loads.counts[hash >> (64 - loads.bits)];
}

static bool is_among(const struct key *mask, const struct key *masks, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (!memcmp(&masks[i], mask, sizeof(*mask)))
			return true;
	return false;
}

/* Returns the new table's number, or -1 if there is one with this mask already. */
static int start_table(struct table_masks *tables, const struct key *mask)
{
	if (is_among(mask, tables->masks, tables->count))
		return -1;
	tables->masks[tables->count] = *mask;
	tables->wide[tables->count] = key_is_wide(mask);
	return (int)tables->count++;
}

static int start_best_table(const struct merger *merger, const struct key_box *box)
{
	struct choices choices = choices_of(&box->fixed, merger->family);
	int number = -1;

	if (!is_among(&choices.single, merger->banned, merger->banned_count))
		number = start_table(merger->tables, &choices.single);
	if (number < 0 && !is_among(&choices.rounded, merger->banned, merger->banned_count))
		number = start_table(merger->tables, &choices.rounded);
	return number < 0 ? start_table(merger->tables, &box->fixed) : number;
}

/*
 * Sets a bit in `crowded` for each table that the cube fits but finds crowded. If it cannot start a
 * new table, it joins the one of those that hashes the most bits.
 */
static unsigned choose_table(const struct merger *merger, struct bucket_loads loads,
			     const struct key_box *box, uint32_t *crowded)
{
	const struct key *masks = merger->tables->masks;
	int narrowest = -1, started = -1;

	for (unsigned i = 0; i < merger->tables->count; i++) {
		if (!key_within(&masks[i], &box->fixed))
			continue;
		if (*load_of(loads, merger, i, box) < CROWD)
			return i;
		*crowded |= UINT32_C(1) << i;
		if (narrowest < 0 || key_bit_count(&masks[i]) > key_bit_count(&masks[narrowest]))
			narrowest = (int)i;
	}
	/* The last table is reserved for the empty mask, which every cube fits. */
	if (merger->tables->count < TABLES_MAX - 1)
		started = start_best_table(merger, box);
	else if (narrowest < 0)
		started = start_table(merger->tables, &(struct key){ 0 });
	return MAX(started < 0 ? narrowest : started, 0);
}

static unsigned assign_cube(struct merger *merger, struct bucket_loads loads,
			    const struct cube *cube)
{
	struct key_box box = key_box_of(cube);
	uint32_t crowded = 0;
	unsigned number = choose_table(merger, loads, &box, &crowded);
	uint8_t *load = load_of(loads, merger, number, &box);

	*load += *load < CROWD;
	merger->accepted[number]++;
	for (crowded &= ~(UINT32_C(1) << number); crowded; crowded &= crowded - 1)
		merger->turned_away[__builtin_ctz(crowded)]++;
	return number;
}

/* Ends a round. Returns whether it banned any table. */
static bool ban_poor_tables(struct merger *merger)
{
	unsigned before = merger->banned_count;

	for (unsigned i = 0; i < merger->tables->count; i++) {
		const struct key *mask = &merger->tables->masks[i];

		if (merger->turned_away[i] > merger->accepted[i] / 4 &&
		    !is_among(mask, merger->banned, merger->banned_count))
			merger->banned[merger->banned_count++] = *mask;
		merger->turned_away[i] = merger->accepted[i] = 0;
	}
	return merger->banned_count > before;
}

static int compare_ranks(const void *left, const void *right)
{
	const struct ranked_item *one = left, *other = right;

	if (one->fixed_bits != other->fixed_bits)
		return one->fixed_bits < other->fixed_bits ? -1 : 1;
	return one->item < other->item ? -1 : 1;
}

int tuple_merge(struct table_masks tables[FAMILY_COUNT], uint8_t *numbers,
		const struct index_items *list)
{
	/* With 32 counters for each cube, chance alone almost never looks like a crowd. */
	struct bucket_loads loads = { .bits = bits_to_count(list->count) + 5 };
	struct ranked_item *order = calloc(list->count + 1, sizeof(*order));
	struct merger mergers[FAMILY_COUNT];
	bool again = true;

	if (!order || !(loads.counts = malloc((size_t)1 << loads.bits))) {
		free(order);
		return -ENOMEM;
	}
	for (enum family family = 0; family < FAMILY_COUNT; family++)
		mergers[family] = (struct merger){ .tables = &tables[family], .family = family };
	for (size_t i = 0; i < list->count; i++) {
		struct key_box box = key_box_of(list->items[i].cube);

		order[i] = (struct ranked_item){ i, key_bit_count(&box.fixed) };
	}
	qsort(order, list->count, sizeof(*order), compare_ranks);
	for (unsigned round = 0; round < ROUNDS_MAX && again; round++) {
		memset(tables, 0, FAMILY_COUNT * sizeof(*tables));
		memset(loads.counts, 0, (size_t)1 << loads.bits);
		for (size_t i = 0; i < list->count; i++) {
			const struct cube *cube = list->items[order[i].item].cube;

			numbers[order[i].item] = assign_cube(&mergers[cube->family], loads, cube);
		}
		again = false;
		for (enum family family = 0; family < FAMILY_COUNT; family++)
			again |= ban_poor_tables(&mergers[family]);
	}
	free(loads.counts);
	free(order);
	return 0;
}
