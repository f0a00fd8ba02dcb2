/*
 * Finds the cubes that hold each packet of a batch, by merged tuple-space search.
 *
 * Plain tuple-space search has a hash table for each combination of bits that some cube fixes, and
 * a packet must visit them all. Here a table hashes only some bits of the key, and may hold any
 * cube that fixes at least those. A table on the first 16 bits of the source address serves /16,
 * /24 and /32 alike. So there are few tables, and each cube found in a bucket is then tested in
 * full.
 *
 * The caller owns an index. It is immutable once built, so workers share it.
 */
#ifndef RCAP_STEER_CLASSIFY_INDEX_H
#define RCAP_STEER_CLASSIFY_INDEX_H

#include "steer/classify/tuple_merge.h"

struct index;

/* Lists all the cubes of the cover under one id. Returns 0 or -ENOMEM. */
int index_items_add(struct index_items *list, const struct cover *cover, uint32_t id);

/*
 * Keeps no pointer. NULL if memory is short. Marks the items that share a bucket with many others,
 * unless nearly every packet that reaches that bucket is sure to match them.
 */
struct index *index_build(struct index_items *list);
void index_free(struct index *index);

/* The most tables and cubes that the search for one packet can have to try. */
size_t index_steps_max(const struct index *index);

/* Packets of a batch: those in an id's exact cubes, and those in its others. */
struct find {
	uint64_t inexact, exact;
};

/*
 * The results of a search, by id. Two levels of bitmap let the caller visit the ids that found
 * something, in order, without scanning them all. The caller clears what it has read.
 */
struct finds {
	struct find *by_id;
	uint64_t *marks;   /* a bit for each id that found something */
	uint64_t *summary; /* a bit for each word of marks that has one */
};

static inline void finds_mark(const struct finds *finds, uint32_t id)
{
	finds->marks[id / 64] |= KEY_BIT(id % 64);
	finds->summary[id / 4096] |= KEY_BIT(id / 64 % 64);
}

void index_search(const struct index *index, const struct keys *keys, uint64_t packets,
		  const struct finds *finds);

/*
 * Offers the ids of cubes that hold the lowest corner of `cube` until `accept` takes one, and
 * returns whether it did. It tries only the first few hundred of each bucket, in the items' order.
 */
bool index_probe(const struct index *index, const struct cube *cube,
		 bool (*accept)(void *context, uint32_t id), void *context);

#endif
