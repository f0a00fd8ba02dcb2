#include "base/memory.h"

#include <linux/mempolicy.h>
#include <linux/mman.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *map_anonymous(size_t bytes, int flags)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

/* Transparent huge pages need an aligned range, which mmap() does not promise. */
static void *map_transparent(size_t bytes)
{
	uint8_t *wide = map_anonymous(bytes + HUGE_PAGE, 0);
	size_t skip = -(uintptr_t)wide % HUGE_PAGE;

	if (!wide)
		return NULL;
	if (skip)
		munmap(wide, skip);
	munmap(wide + skip + bytes, HUGE_PAGE - skip);
	madvise(wide + skip, bytes, MADV_HUGEPAGE);
	return wide + skip;
}

/* MPOL_PREFERRED rather than MPOL_BIND: a full node should slow the capture, not end it. */
static void prefer_node(void *memory, size_t bytes, int node)
{
	enum { WORD_BITS = 8 * sizeof(unsigned long), NODES_MAX = 1024 };
	unsigned long nodes[NODES_MAX / WORD_BITS] = { 0 };

	if (node < 0 || node >= NODES_MAX)
		return;
	nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
	syscall(SYS_mbind, memory, bytes, MPOL_PREFERRED, nodes, NODES_MAX + 1, 0);
}

void *memory_map(size_t bytes, int numa_node)
{
	size_t whole = ROUND_UP(bytes, HUGE_PAGE);
	/* This succeeds only if the administrator has reserved enough huge pages. */
	void *memory = map_anonymous(whole, MAP_HUGETLB | MAP_HUGE_2MB);

	if (!memory)
		memory = map_transparent(whole);
	if (memory)
		prefer_node(memory, whole, numa_node);
	return memory;
}

void memory_unmap(void *memory, size_t bytes)
{
	if (memory)
		munmap(memory, ROUND_UP(bytes, HUGE_PAGE));
}
