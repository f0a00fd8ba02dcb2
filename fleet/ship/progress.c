#include "fleet/ship/progress.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/macros.h"

#define PROGRESS_BITS UINT64_C(7)
#define MET UINT64_C(8)
#define KEY_BITS (~(PROGRESS_BITS | MET))

static int compare_keys(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left & KEY_BITS, *(const uint64_t *)right & KEY_BITS);
}

static int compare_entries(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static uint64_t *search(const struct progress_set *set, uint64_t key)
{
	return set->sorted ? bsearch(&key, set->entries, set->sorted, sizeof(key), compare_keys)
			   : NULL;
}

void progress_note(struct progress_set *set, uint64_t key, enum file_progress progress)
{
	uint64_t entry = (key & KEY_BITS) | MET | progress, *known = search(set, key);

	if (known)
		*known = entry;
	else
		(void)ARRAY_APPEND(set->entries, set->count, set->capacity, entry);
}

/* Of a key that was noted twice since the last pass, the further progress stays. */
void progress_begin_pass(struct progress_set *set)
{
	size_t kept = 0;

	if (set->sorted < set->count)
		qsort(set->entries, set->count, sizeof(*set->entries), compare_entries);
	for (size_t i = 0; i < set->count; i++)
		if (i + 1 == set->count || compare_keys(&set->entries[i], &set->entries[i + 1]))
			set->entries[kept++] = set->entries[i] & ~MET;
	set->count = set->sorted = kept;
}

enum file_progress progress_find(struct progress_set *set, uint64_t key)
{
	uint64_t *known = search(set, key);

	return known ? (*known |= MET) & PROGRESS_BITS : PROGRESS_NONE;
}

void progress_end_pass(struct progress_set *set)
{
	size_t kept = 0, sorted = 0;

	for (size_t i = 0; i < set->count; i++) {
		if (!(set->entries[i] & MET) || !(set->entries[i] & PROGRESS_BITS))
			continue;
		set->entries[kept++] = set->entries[i];
		sorted += i < set->sorted;
	}
	set->count = kept;
	set->sorted = sorted;
}

void progress_clear(struct progress_set *set)
{
	free(set->entries);
	*set = (struct progress_set){ 0 };
}
