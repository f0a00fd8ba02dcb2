/* A hash table with linear probing, which is never more than half full. */
#include "steer/trie/records.h"

#include <stdlib.h>
#include <string.h>

static void *item(const struct records *records, uint32_t number)
{
	return (char *)records->items + (size_t)number * RECORD_BYTES;
}

/* The slot that has the record's number, or else the free one where it belongs. */
static uint32_t *slot_of(const struct records *records, const void *record)
{
	uint32_t words[RECORD_BYTES / sizeof(uint32_t)], *slot;
	uint64_t hash = 0;

	memcpy(words, record, sizeof(words));
	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
		hash = (hash ^ hash >> 32 ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
	for (hash >>= 32;; hash++) {
		slot = &records->slots[hash & (records->slot_count - 1)];
		if (!*slot || !memcmp(item(records, *slot), record, RECORD_BYTES))
			return slot;
	}
}

static bool grow(struct records *records)
{
	uint32_t slot_count = records->slot_count ? 2 * records->slot_count : 32;
	void *items =
		slot_count ? reallocarray(records->items, slot_count / 2 + 1, RECORD_BYTES) : NULL;

	if (!items)
		return false;
	records->items = items;
	free(records->slots);
	records->slots = calloc(slot_count, sizeof(*records->slots));
	if (!records->slots)
		return false;
	records->slot_count = slot_count;
	for (uint32_t number = 1; number <= records->count; number++)
		*slot_of(records, item(records, number)) = number;
	return true;
}

uint32_t records_number(struct records *records, const void *record)
{
	uint32_t *slot;

	if (!records->failed && records->count == records->slot_count / 2)
		records->failed = !grow(records);
	if (records->failed)
		return 0;
	slot = slot_of(records, record);
	if (!*slot) {
		*slot = ++records->count;
		memcpy(item(records, *slot), record, RECORD_BYTES);
	}
	return *slot;
}
