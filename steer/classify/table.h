/* The inside of an index, shared by the code that builds it and the code that searches it. */
#ifndef RCAP_STEER_CLASSIFY_TABLE_H
#define RCAP_STEER_CLASSIFY_TABLE_H

#include "steer/classify/index.h"

enum {
	TABLES_MAX = 24,   /* for each family */
	PRESENCE_BITS = 4, /* the bitmap is finer than the buckets by this many bits of the hash */
};

/* Holds a word whose lanes all keep their spare bits in `word + add` and `subtract_from - word`. */
struct lane_bounds {
	uint64_t add, subtract_from;
};

/* The words that few cubes test. */
struct entry_rest {
	uint64_t value[KEY_WORDS - 2], mask[KEY_WORDS - 2];
	struct lane_bounds tags;
};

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

/* Sets the tables' masks, and gives each item's table in `tables`. Returns 0 or -ENOMEM. */
int index_file_cubes(struct index *index, const struct index_item *items, size_t count,
		     uint8_t *tables);

/* Whether it has bits past the first two words. */
bool key_is_wide(const struct key *mask);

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
