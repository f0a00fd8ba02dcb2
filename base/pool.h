/*
 * The fixed buffer pool: a buddy allocator over one mapping, so that a quiet output ties up a few
 * kilobytes and a busy one gets huge pages. Thread-safe; it takes a lock for each buffer.
 */
#ifndef RCAP_BASE_POOL_H
#define RCAP_BASE_POOL_H

#include "base/error.h"

#define POOL_BUFFER_MIN (16 * KIB)
#define POOL_BUFFER_MAX (4 * MIB)

struct pool;

/* The size is rounded up to whole POOL_BUFFER_MAX. */
struct pool *pool_new(size_t bytes, int numa_node, struct error *err);
void pool_free(struct pool *pool);
/* Takes the page faults of the first buffers to be handed out now, rather than under traffic. */
void pool_warm(struct pool *pool, size_t bytes);

size_t pool_bytes(const struct pool *pool);
size_t pool_available_bytes(const struct pool *pool);

/* The smallest buffer size that holds `bytes`, or POOL_BUFFER_MAX. */
size_t pool_buffer_size(size_t bytes);

/*
 * A page-aligned buffer of *bytes, or failing that the largest of at least `least`, with *bytes
 * set to its size; NULL if there is none. Both sizes come from pool_buffer_size().
 */
void *pool_take(struct pool *pool, size_t *bytes, size_t least);
void pool_give(struct pool *pool, void *buffer, size_t bytes);

#endif
