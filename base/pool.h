/*
 * The buffer pool, in which packets wait between workers and writers. It is one mapping of a fixed
 * size, handed out in powers of two, so that a quiet output ties up a few kilobytes and a busy one
 * gets huge pages. Any thread may take and give: that costs a lock for each buffer.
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
/*
 * Touches the first `bytes`, which are handed out first, so that their page faults come now and not
 * under traffic.
 */
void pool_warm(struct pool *pool, size_t bytes);

int pool_numa_node(const struct pool *pool);
size_t pool_bytes(const struct pool *pool);
size_t pool_available_bytes(const struct pool *pool);

/* The smallest buffer size that holds `bytes`, or POOL_BUFFER_MAX. */
size_t pool_buffer_size(size_t bytes);

/*
 * Returns a page-aligned buffer of *bytes. If there is none, it returns the largest one of at least
 * `least` bytes, or else NULL. *bytes becomes the size given. Both sizes must come from
 * pool_buffer_size().
 */
void *pool_take(struct pool *pool, size_t *bytes, size_t least);
/* `bytes` is the size that pool_take() gave. */
void pool_give(struct pool *pool, void *buffer, size_t bytes);

#endif
