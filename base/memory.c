#include "base/memory.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <linux/mman.h>
#include <stdbool.h>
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
static bool policy_for_node(struct memory_policy *policy, int node)
{
	if (node < 0 || node >= NODES_MAX)
		return false;
	*policy = (struct memory_policy){ .mode = MPOL_PREFERRED };
	policy->nodes[node / LONG_WIDTH] = 1UL << node % LONG_WIDTH;
	return true;
}

void *memory_map(size_t bytes, int numa_node)
{
	size_t whole = ROUND_UP(bytes, HUGE_PAGE);
	/* This succeeds only if the administrator has reserved enough huge pages. */
	void *memory = map_anonymous(whole, MAP_HUGETLB | MAP_HUGE_2MB);
	struct memory_policy policy;

	if (!memory)
		memory = map_transparent(whole);
	if (memory && policy_for_node(&policy, numa_node))
		syscall(SYS_mbind, memory, whole, policy.mode, policy.nodes, NODES_MAX + 1, 0);
	return memory;
}

void memory_unmap(void *memory, size_t bytes)
{
	if (memory)
		munmap(memory, ROUND_UP(bytes, HUGE_PAGE));
}

void memory_populate(void *memory, size_t bytes)
{
	enum { POPULATE_WRITE = 23 }; /* EL8's headers lack it */
	size_t before = (uintptr_t)memory % (size_t)getpagesize();

	madvise((uint8_t *)memory - before, before + bytes, POPULATE_WRITE);
}

static long set_policy(const struct memory_policy *policy)
{
	return syscall(SYS_set_mempolicy, policy->mode, policy->nodes, NODES_MAX + 1);
}

struct memory_policy memory_prefer_node(int numa_node)
{
	struct memory_policy old = { 0 }, wanted;

	if (!policy_for_node(&wanted, numa_node) ||
	    syscall(SYS_get_mempolicy, &old.mode, old.nodes, NODES_MAX + 1, NULL, 0) ||
	    set_policy(&wanted))
		old.mode = -1;
	return old;
}

void memory_restore_policy(const struct memory_policy *policy)
{
	int code = errno;

	if (policy->mode >= 0)
		set_policy(policy);
	errno = code;
}
