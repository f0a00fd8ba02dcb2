#include "base/array.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

bool array_reserve(void *items, size_t *capacity, size_t count, size_t item_bytes)
{
	size_t larger = MAX(2 * *capacity, count);
	void *memory;

	if (count <= *capacity)
		return true;
	memcpy(&memory, items, sizeof(memory)); /* the pointer may be of any type */
	if (!(memory = reallocarray(memory, larger, item_bytes)))
		return false;
	memcpy(items, &memory, sizeof(memory));
	*capacity = larger;
	return true;
}

void *array_new_unshared(size_t count, size_t item_bytes)
{
	size_t bytes = ROUND_UP(count * item_bytes + 1, CACHE_LINE);
	void *array = aligned_alloc(CACHE_LINE, bytes);

	return array ? memset(array, 0, bytes) : NULL;
}
