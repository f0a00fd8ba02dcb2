#include "writer/archive/reserve.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/guard/guard.h"

#define BLOCK_BYTES (4 * KIB)
#define RETRY_AFTER_NS NS_PER_S

/* A file system that is nearly full wants more than the block that it will use. */
enum { SPARE_BLOCKS = 4 };

static const struct guard_cause cause = { .kind = FILE_SIDECAR };

void reserve_init(struct reserve *reserve)
{
	*reserve = (struct reserve){ .fd = -1 };
	pthread_mutex_init(&reserve->lock, NULL);
}

void reserve_destroy(struct reserve *reserve)
{
	if (reserve->fd >= 0)
		close(reserve->fd);
}

static int open_nameless(const char *directory)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/.reserve", directory);
	fd = guard_open(path, FILE_SIDECAR, GUARD_NEW, 0600, NULL);
	/* Even if the open failed: a kill between these two calls leaves the name behind. */
	guard_remove(path, cause, NULL);
	return fd;
}

void reserve_fill(struct reserve *reserve, const char *directory, unsigned sidecars)
{
	uint64_t bytes = (uint64_t)(sidecars + SPARE_BLOCKS) * BLOCK_BYTES;

	if (reserve->bytes >= bytes || clock_steady_ns() < reserve->retry_ns)
		return;
	pthread_mutex_lock(&reserve->lock);
	if (reserve->fd < 0)
		reserve->fd = open_nameless(directory);
	if (reserve->fd >= 0 && !posix_fallocate(reserve->fd, 0, (off_t)bytes))
		reserve->bytes = bytes;
	else
		reserve->retry_ns = clock_steady_ns() + RETRY_AFTER_NS;
	pthread_mutex_unlock(&reserve->lock);
}

bool reserve_release(struct reserve *reserve)
{
	bool released;

	pthread_mutex_lock(&reserve->lock);
	released = reserve->bytes &&
		   !guard_cut(reserve->fd, "", reserve->bytes - BLOCK_BYTES, cause, NULL);
	if (released)
		reserve->bytes -= BLOCK_BYTES;
	reserve->retry_ns = clock_steady_ns() + RETRY_AFTER_NS;
	pthread_mutex_unlock(&reserve->lock);
	return released;
}
