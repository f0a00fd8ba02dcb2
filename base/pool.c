/*
 * A buddy allocator, with a free list for each size. A buffer that is too large is halved until it
 * fits. A buffer that comes back joins its other half, its buddy, if that is free too, and so on
 * upwards. Buffers are aligned to their size within the pool, so buddies' indexes differ in one
 * bit.
 */
#include "base/pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "base/memory.h"

/* A buffer of order n is POOL_BUFFER_MIN << n bytes. */
enum { ORDERS = 9, TOP_ORDER = ORDERS - 1 };
_Static_assert(POOL_BUFFER_MIN << TOP_ORDER == POOL_BUFFER_MAX, "orders span the buffer sizes");

/* One for each POOL_BUFFER_MIN; kept apart from the memory so that unused pages stay untouched. */
struct pool_unit {
	LIST_ENTRY(pool_unit) link;
	bool starts_free_buffer;
	uint8_t order;
};

struct pool {
	pthread_mutex_t lock;
	uint8_t *memory;
	size_t bytes;
	int numa_node;
	_Atomic size_t available_bytes;
	/* Last in, first out: the buffer that came back last may still be in the cache. */
	LIST_HEAD(, pool_unit) free[ORDERS];
	struct pool_unit units[];
};

static unsigned order_of(size_t bytes)
{
	return (unsigned)__builtin_ctzl(bytes / POOL_BUFFER_MIN);
}

static void list_buffer(struct pool *pool, size_t index, unsigned order)
{
	struct pool_unit *unit = &pool->units[index];

	unit->starts_free_buffer = true;
	unit->order = (uint8_t)order;
	LIST_INSERT_HEAD(&pool->free[order], unit, link);
}

static void unlist_buffer(struct pool_unit *unit)
{
	unit->starts_free_buffer = false;
	LIST_REMOVE(unit, link);
}

struct pool *pool_new(size_t bytes, int numa_node, struct error *err)
{
	size_t whole = ROUND_UP(bytes, POOL_BUFFER_MAX), units = whole / POOL_BUFFER_MIN;
	struct pool *pool = calloc(1, sizeof(*pool) + units * sizeof(struct pool_unit));

	if (!pool || !(pool->memory = memory_map(whole, numa_node))) {
		fail(err, errno, "use a smaller buffer (-B) or fewer queues",
		     "cannot allocate %zu MiB of buffers", whole / MIB);
		free(pool);
		return NULL;
	}
	/* Or each page would fault, and be copied, at its first write after a fork. */
	madvise(pool->memory, whole, MADV_DONTFORK);
	pthread_mutex_init(&pool->lock, NULL);
	pool->bytes = whole;
	pool->numa_node = numa_node;
	pool->available_bytes = whole;
	/* From the end, so that the lowest addresses are handed out first: see pool_warm(). */
	while (units) {
		units -= (size_t)1 << TOP_ORDER;
		list_buffer(pool, units, TOP_ORDER);
	}
	return pool;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_destroy(&pool->lock);
	memory_unmap(pool->memory, pool->bytes);
	free(pool);
}

void pool_warm(struct pool *pool, size_t bytes)
{
	for (size_t at = 0; at < MIN(bytes, pool->bytes); at += 4 * KIB)
		pool->memory[at] = 0;
}

int pool_numa_node(const struct pool *pool)
{
	return pool->numa_node;
}

size_t pool_bytes(const struct pool *pool)
{
	return pool->bytes;
}

size_t pool_available_bytes(const struct pool *pool)
{
	return atomic_load_explicit(&pool->available_bytes, memory_order_relaxed);
}

size_t pool_buffer_size(size_t bytes)
{
	size_t size = POOL_BUFFER_MIN;

	while (size < bytes && size < POOL_BUFFER_MAX)
		size *= 2;
	return size;
}

/* The smallest free buffer that is large enough; or else the largest down to `least`. */
static struct pool_unit *find_buffer(struct pool *pool, unsigned wanted, unsigned least)
{
	for (unsigned order = wanted; order < ORDERS; order++)
		if (!LIST_EMPTY(&pool->free[order]))
			return LIST_FIRST(&pool->free[order]);
	for (unsigned order = wanted; order-- > least;)
		if (!LIST_EMPTY(&pool->free[order]))
			return LIST_FIRST(&pool->free[order]);
	return NULL;
}

void *pool_take(struct pool *pool, size_t *bytes, size_t least)
{
	unsigned wanted = order_of(MAX(*bytes, least));
	uint8_t *buffer = NULL;
	struct pool_unit *unit;

	pthread_mutex_lock(&pool->lock);
	unit = find_buffer(pool, wanted, order_of(least));
	if (unit) {
		size_t index = (size_t)(unit - pool->units);
		unsigned order = unit->order;

		unlist_buffer(unit);
		/* Keeps the lower half each time, and frees the upper. */
		for (; order > wanted; order--)
			list_buffer(pool, index + ((size_t)1 << (order - 1)), order - 1);
		buffer = pool->memory + index * POOL_BUFFER_MIN;
		*bytes = POOL_BUFFER_MIN << order;
		pool->available_bytes -= *bytes;
	}
	pthread_mutex_unlock(&pool->lock);
	return buffer;
}

void pool_give(struct pool *pool, void *buffer, size_t bytes)
{
	size_t index = (size_t)((uint8_t *)buffer - pool->memory) / POOL_BUFFER_MIN;
	unsigned order = order_of(bytes);

	pthread_mutex_lock(&pool->lock);
	for (; order < TOP_ORDER; order++) {
		struct pool_unit *buddy = &pool->units[index ^ (size_t)1 << order];

		if (!buddy->starts_free_buffer || buddy->order != order)
			break;
		unlist_buffer(buddy);
		index &= ~((size_t)1 << order);
	}
	list_buffer(pool, index, order);
	pool->available_bytes += bytes;
	pthread_mutex_unlock(&pool->lock);
}
