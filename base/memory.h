/*
 * Maps large buffers, on huge pages and on a device's NUMA node where the host allows. Both are
 * only for speed, so failing to get them is no error. The caller owns the mapping. Any thread may
 * call.
 */
#ifndef RCAP_BASE_MEMORY_H
#define RCAP_BASE_MEMORY_H

#include "base/macros.h"

#define HUGE_PAGE (2 * MIB)

enum { NODE_ANY = -1 };

/* Zeroed and aligned to HUGE_PAGE; pages are taken on first touch. NULL with errno on failure. */
void *memory_map(size_t bytes, int numa_node);
/* Takes the size given to memory_map(). Accepts NULL. */
void memory_unmap(void *memory, size_t bytes);

#endif
