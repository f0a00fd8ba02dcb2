/*
 * Maps large buffers, on huge pages and on a device's NUMA node where the host allows. Both are
 * only for speed, so failing to get them is no error. The caller owns the mapping. Any thread may
 * call.
 */
#ifndef RCAP_BASE_MEMORY_H
#define RCAP_BASE_MEMORY_H

#include <limits.h>

#include "base/macros.h"

#define HUGE_PAGE (2 * MIB)

enum { NODE_ANY = -1, NODES_MAX = 1024 };

/* Where a thread's new pages come from; see set_mempolicy(2). */
struct memory_policy {
	int mode; /* -1 if there is none to restore */
	unsigned long nodes[NODES_MAX / LONG_WIDTH];
};

/* Zeroed and aligned to HUGE_PAGE; pages are taken on first touch. NULL with errno on failure. */
void *memory_map(size_t bytes, int numa_node);
/* Takes the size given to memory_map(). Accepts NULL. */
void memory_unmap(void *memory, size_t bytes);

/* Takes the pages now, in one call. Before Linux 5.14 they still come on first touch. */
void memory_populate(void *memory, size_t bytes);

/*
 * For memory that a library allocates: pages that this thread touches first come from the node,
 * until it restores the policy that is returned. Restoring leaves errno alone.
 */
struct memory_policy memory_prefer_node(int numa_node);
void memory_restore_policy(const struct memory_policy *policy);

#endif
