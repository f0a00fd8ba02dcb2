/*
 * Arrays that grow. One starts as a NULL pointer with a capacity of 0, and its owner frees it. The
 * capacity doubles, so appending takes constant time on average, and never shrinks. Growing may
 * move the items. For one thread at a time.
 */
#ifndef RCAP_BASE_ARRAY_H
#define RCAP_BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

/*
 * `items` is the address of the array's pointer. Returns false if there is no memory, and the array
 * is then unchanged.
 */
bool array_reserve(void *items, size_t *capacity, size_t count, size_t item_bytes);

/* Makes room for `count` items in all. */
#define ARRAY_RESERVE(items, capacity, count) \
	array_reserve(&(items), &(capacity), (count), sizeof(__typeof__(*(items))))

/* The rest of the arguments is the item, which may be a compound literal. */
#define ARRAY_APPEND(items, count, capacity, ...) \
	(ARRAY_RESERVE(items, capacity, (size_t)(count) + 1) && \
	 ((items)[(count)] = (__VA_ARGS__), ++(count)))

/*
 * A fixed array for one thread to write at full speed: zeroed, and on cache lines of its own. NULL
 * only if memory is short, even for no items.
 */
void *array_new_unshared(size_t count, size_t item_bytes);

#endif
