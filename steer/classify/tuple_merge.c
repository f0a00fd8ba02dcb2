/*
 * Cubes are filed from the least specific to the most. Each goes into the first table that it fits
 * and where its bucket is not crowded. If there is none it starts one: first on its most selective
 * field alone, which many other cubes will fit; then on all its fields, rounded down to whole bytes
 * or nibbles; and at last on every bit that it fixes.
 *
 * A table that turns many cubes away has a key that tells little, so packets would find its buckets
 * full and search them in vain. Its mask is banned, and the filing starts again.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/classify/table.h"

enum { CROWD = 3, SELECTIVE_BITS = 12, ROUNDS_MAX = 3 };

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

/* Masks for a table that a cube may start. */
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

struct tuple_merge_turn {
	uint32_t item, fixed_bits;
};

struct tuple_merge_bucket {
	uint32_t filed, turned_away;
};

struct clerk {
	struct index *index;
	uint8_t *loads; /* cubes by table and hashed key; a collision only overcounts */
	unsigned load_bits;
	struct tuple_merge_bucket buckets[FAMILY_COUNT][TABLES_MAX];
	struct key banned[FAMILY_COUNT][ROUNDS_MAX * TABLES_MAX];
	unsigned banned_counts[FAMILY_COUNT];
};

static uint8_t *load_of(const struct clerk *clerk, enum family family, unsigned number,
			const struct key_box *box)
{
	const struct index_table *table = &clerk->index->tables[family][number];
	uint64_t hash = hash_step(key_hash(&box->low, &table->mask, table->wide),
				  family * TABLES_MAX + number);

	return &clerk->loads[hash >> (64 - clerk->load_bits)];
}

static bool is_banned(const struct clerk *clerk, enum family family, const struct key *mask)
{
	for (unsigned i = 0; i < clerk->banned_counts[family]; i++)
		if (!memcmp(&clerk->banned[family][i], mask, sizeof(*mask)))
			return true;
	return false;
}

/* Returns the new table's number, or -1 if there is one with this mask already. */
static int start_table(struct index *index, enum family family, const struct key *mask)
{
	struct index_table *tables = index->tables[family];
	unsigned *count = &index->table_counts[family];

	for (unsigned i = 0; i < *count; i++)
		if (!memcmp(&tables[i].mask, mask, sizeof(*mask)))
			return -1;
	tables[*count] = (struct index_table){ .mask = *mask, .wide = key_is_wide(mask) };
	return (int)(*count)++;
}

static int start_best_table(const struct clerk *clerk, enum family family,
			    const struct key_box *box)
{
	struct choices choices = choices_of(&box->fixed, family);
	int number = -1;

	if (!is_banned(clerk, family, &choices.single))
		number = start_table(clerk->index, family, &choices.single);
	if (number < 0 && !is_banned(clerk, family, &choices.rounded))
		number = start_table(clerk->index, family, &choices.rounded);
	return number < 0 ? start_table(clerk->index, family, &box->fixed) : number;
}

/* Sets a bit in `crowded` for each table that the cube fits but finds crowded. */
static unsigned choose_table(const struct clerk *clerk, enum family family,
			     const struct key_box *box, uint32_t *crowded)
{
	struct index *index = clerk->index;
	const struct index_table *tables = index->tables[family];
	int narrowest = -1, started = -1;

	for (unsigned i = 0; i < index->table_counts[family]; i++) {
		if (!key_within(&tables[i].mask, &box->fixed))
			continue;
		if (*load_of(clerk, family, i, box) < CROWD)
			return i;
		*crowded |= UINT32_C(1) << i;
		if (narrowest < 0 ||
		    key_bit_count(&tables[i].mask) > key_bit_count(&tables[narrowest].mask))
			narrowest = (int)i;
	}
	/* The last place is kept for a table with no mask, which every cube fits. */
	if (index->table_counts[family] < TABLES_MAX - 1)
		started = start_best_table(clerk, family, box);
	else if (narrowest < 0)
		started = start_table(index, family, &(struct key){ 0 });
	return MAX(started < 0 ? narrowest : started, 0);
}

static unsigned file_cube(struct clerk *clerk, const struct cube *cube)
{
	struct tuple_merge_bucket *buckets = clerk->buckets[cube->family];
	struct key_box box = key_box_of(cube);
	uint32_t crowded = 0;
	unsigned number = choose_table(clerk, cube->family, &box, &crowded);
	uint8_t *load = load_of(clerk, cube->family, number, &box);

	*load += *load < CROWD;
	buckets[number].filed++;
	for (crowded &= ~(UINT32_C(1) << number); crowded; crowded &= crowded - 1)
		buckets[__builtin_ctz(crowded)].turned_away++;
	return number;
}

/* Returns whether there were any. */
static bool ban_poor_tables(struct clerk *clerk)
{
	bool any = false;

	for (int family = 0; family < FAMILY_COUNT; family++) {
		for (unsigned i = 0; i < clerk->index->table_counts[family]; i++) {
			const struct key *mask = &clerk->index->tables[family][i].mask;
			struct tuple_merge_bucket bucket = clerk->buckets[family][i];

			if (bucket.turned_away <= bucket.filed / 4 ||
			    is_banned(clerk, family, mask))
				continue;
			clerk->banned[family][clerk->banned_counts[family]++] = *mask;
			any = true;
		}
	}
	return any;
}

static int compare_turns(const void *left, const void *right)
{
	const struct tuple_merge_turn *one = left, *other = right;

	if (one->fixed_bits != other->fixed_bits)
		return one->fixed_bits < other->fixed_bits ? -1 : 1;
	return one->item < other->item ? -1 : 1;
}

static void file_all(struct clerk *clerk, const struct index_item *items,
		     struct tuple_merge_turn *turns, size_t count, uint8_t *tables)
{
	unsigned round = 0;

	for (size_t i = 0; i < count; i++) {
		struct key_box box = key_box_of(items[i].cube);

		turns[i] = (struct tuple_merge_turn){ i, key_bit_count(&box.fixed) };
	}
	qsort(turns, count, sizeof(*turns), compare_turns);
	do {
		memset(clerk->index->table_counts, 0, sizeof(clerk->index->table_counts));
		memset(clerk->buckets, 0, sizeof(clerk->buckets));
		memset(clerk->loads, 0, (size_t)1 << clerk->load_bits);
		for (size_t i = 0; i < count; i++)
			tables[turns[i].item] = file_cube(clerk, items[turns[i].item].cube);
	} while (++round < ROUNDS_MAX && ban_poor_tables(clerk));
}

int index_file_cubes(struct index *index, const struct index_item *items, size_t count,
		     uint8_t *tables)
{
	/* The loads are so sparse that chance alone almost never looks like a crowd. */
	struct clerk clerk = { .index = index, .load_bits = bits_to_count(count) + 5 };
	struct tuple_merge_turn *turns = calloc(count + 1, sizeof(*turns));
	bool ready;

	clerk.loads = malloc((size_t)1 << clerk.load_bits);
	ready = turns && clerk.loads;
	if (ready)
		file_all(&clerk, items, turns, count, tables);
	free(clerk.loads);
	free(turns);
	return ready ? 0 : -ENOMEM;
}
