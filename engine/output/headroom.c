#include "engine/output/headroom.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* Counts until it has found enough. It opens none, so that no writer meets the limit meanwhile. */
static unsigned count_free_descriptors(unsigned enough, rlim_t limit)
{
	unsigned found = 0;

	for (rlim_t fd = 0; fd < limit && found < enough; fd++)
		found += fcntl((int)fd, F_GETFD) < 0;
	return found;
}

int headroom_check(unsigned descriptors, size_t bytes, struct error *err)
{
	struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };
	unsigned found;
	void *space;

	getrlimit(RLIMIT_NOFILE, &limit);
	found = count_free_descriptors(descriptors, limit.rlim_cur);
	if (found < descriptors)
		return fail(err, EMFILE,
			    "raise ulimit -n (LimitNOFILE= in a unit), or use fewer outputs",
			    "the outputs need %u more descriptors, and %u are left", descriptors,
			    found);
	space = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (space == MAP_FAILED)
		return fail(err, errno,
			    "raise ulimit -v (LimitAS= in a unit), or use fewer outputs",
			    "the outputs need %zu MiB more of address space", bytes / MIB);
	munmap(space, bytes);
	return 0;
}
