/*
 * A hash index over an array that only grows, whose items begin with their keys. A slot holds an
 * item's position plus one, or 0. The owner keeps at least half of the slots free.
 */
#ifndef RCAP_DECODE_RDMA_SLOTS_H
#define RCAP_DECODE_RDMA_SLOTS_H

#include "base/hash.h"
#include "base/macros.h"

/* The slot of the item with this key, or the free slot where it belongs. */
static ALWAYS_INLINE uint32_t *slot_find(uint32_t *slots, size_t slot_count, const void *items,
					 size_t item_bytes, const void *key, size_t key_bytes,
					 uint64_t seed)
{
	size_t at = (hash_bytes(seed, key, key_bytes) >> 32) % slot_count;

	while (slots[at] &&
	       memcmp((const char *)items + (slots[at] - 1) * item_bytes, key, key_bytes) != 0)
		at = (at + 1) % slot_count;
	return &slots[at];
}

/* `key` points to an object of the key's own type. */
#define SLOT_FIND(slots, slot_count, items, key, seed) \
	slot_find(slots, slot_count, items, sizeof(*(items)), key, sizeof(*(key)), seed)

#endif
