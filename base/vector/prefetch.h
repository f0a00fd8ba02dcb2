/* Prefetching for a reader that walks a long stretch of cold memory. Any thread may call. */
#ifndef RCAP_BASE_VECTOR_PREFETCH_H
#define RCAP_BASE_VECTOR_PREFETCH_H

#include <stdint.h>

#include "base/macros.h"

enum {
	PREFETCH_GROUP_BYTES = 16384, /* four pages */
	PREFETCH_AHEAD_BYTES = 2 * PREFETCH_GROUP_BYTES,
	/* Memory must be ready this far beyond the reader, or the prefetch fights its writer. */
	PREFETCH_REACH_BYTES = PREFETCH_AHEAD_BYTES + PREFETCH_GROUP_BYTES,
};

static ALWAYS_INLINE void prefetch_far(uintptr_t address)
{
	enum { TO_SECOND_CACHE = 2 }; /* as __builtin_prefetch() counts */

	__builtin_prefetch((const char *)address + PREFETCH_AHEAD_BYTES, 0, TO_SECOND_CACHE);
}

/*
 * To be called for each cache line that is read. Together the calls bring the memory ahead into the
 * second-level cache. They walk four pages side by side, so line n of a group stands for a line of
 * its page n % 4: the processor then runs its own prefetcher in all four at once.
 */
static ALWAYS_INLINE void prefetch_ahead_of(const void *line)
{
	uintptr_t at = (uintptr_t)line;

	prefetch_far((at & -(uintptr_t)PREFETCH_GROUP_BYTES) | (at & 0xc0) << 6 |
		     (at & 0x3f00) >> 2);
}

/* The same, more cheaply, for a reader that takes four lines at a time. */
static ALWAYS_INLINE void prefetch_ahead_of_four(const void *lines)
{
	uintptr_t at = (uintptr_t)lines;

#pragma GCC unroll 4
	for (uintptr_t page = 0; page < PREFETCH_GROUP_BYTES; page += PREFETCH_GROUP_BYTES / 4)
		prefetch_far(((at & -(uintptr_t)PREFETCH_GROUP_BYTES) | (at & 0x3f00) >> 2) + page);
}

/* For a reader that does not know how its pieces divide into lines. They go in plain order. */
static ALWAYS_INLINE void prefetch_ahead_of_three(const void *lines)
{
#pragma GCC unroll 3
	for (uintptr_t line = 0; line < 3; line++)
		prefetch_far((uintptr_t)lines + line * CACHE_LINE);
}

#endif
