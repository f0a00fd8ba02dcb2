/*
 * Chooses the hash tables of an index (index.h), and the table for each cube. It runs while the
 * rules are compiled, on the caller's thread, and keeps nothing.
 */
#ifndef RCAP_STEER_CLASSIFY_TUPLE_MERGE_H
#define RCAP_STEER_CLASSIFY_TUPLE_MERGE_H

#include "steer/classify/keys.h"

enum { TABLES_MAX = 24 }; /* for each family */

struct index_item {
	const struct cube *cube;
	uint32_t id;  /* below 2^31; several cubes may share one */
	bool crowded; /* set by index_build() */
};

/* A growing array (base/array.h). Its owner frees `items`. */
struct index_items {
	struct index_item *items;
	size_t count, capacity;
};

/* The tables of one family. Each hashes the bits of the key that its mask has. */
struct table_masks {
	struct key masks[TABLES_MAX];
	bool wide[TABLES_MAX]; /* key_is_wide() of each */
	unsigned count;
};

/* Fills in the tables, and in `numbers` the table of each item. Returns 0 or -ENOMEM. */
int tuple_merge(struct table_masks tables[FAMILY_COUNT], uint8_t *numbers,
		const struct index_items *list);

/* Whether it fixes enough of an address, port or VLAN ID for few packets to reach it. */
bool cover_has_key(const struct cover *cover);

/* Whether it has bits past the first two words. Most masks do not, and are quicker to hash. */
bool key_is_wide(const struct key *mask);

/* The base 2 logarithm, rounded up. */
static inline unsigned bits_to_count(size_t count)
{
	return count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
}

static ALWAYS_INLINE uint64_t hash_step(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

/* The high bits are the good ones. */
static ALWAYS_INLINE uint64_t key_hash(const struct key *key, const struct key *mask, bool wide)
{
	uint64_t hash = 0;

	for (unsigned word = wide ? KEY_WORDS : 2; word--;)
		hash = hash_step(hash, key->words[word] & mask->words[word]);
	return hash * UINT64_C(0xd6e8feb86659fd93);
}

#endif
