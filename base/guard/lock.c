#include "base/guard/lock.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/clock.h"

#define LOCKS_START (INT64_C(1) << 62)

enum { RING_DIGITS_MAX = 7, RING_NUMBER_BITS = 24 };

static off_t own_length;

/* The time is mixed in because process ids repeat between containers. */
static void choose_length(void)
{
	own_length = (off_t)((clock_utc_ns() ^ (uint64_t)getpid() << 32) % (LOCKS_START / 2)) + 1;
}

/*
 * All file locks begin at the same byte, so any two conflict. F_OFD_GETLK does not say which
 * process holds a lock, so each process uses a length of its own, and knows its locks by that.
 */
static struct flock file_lock(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose_length);
	return (struct flock){ .l_type = F_WRLCK, .l_start = LOCKS_START, .l_len = own_length };
}

enum lock_holder guard_lock_holder(int fd)
{
	struct flock lock = file_lock();

	if (fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_WRLCK || lock.l_start != LOCKS_START)
		return HELD_BY_NONE;
	return lock.l_len == own_length ? HELD_BY_US : HELD_BY_OTHER;
}

bool guard_lock_file(int fd)
{
	struct flock lock = file_lock();

	return !fcntl(fd, F_OFD_SETLK, &lock) || guard_lock_holder(fd) == HELD_BY_NONE;
}

/*
 * One byte stands for each name. A hash of the stem and the number of digits picks the range, and a
 * file's number is its offset there.
 */
static struct flock ring_lock(const char *stem, size_t bytes, unsigned digits, unsigned first,
			      unsigned count)
{
	off_t range = (off_t)crc32(digits, (const uint8_t *)stem, (unsigned)bytes);

	return (struct flock){ .l_start = LOCKS_START + (range << RING_NUMBER_BITS) + first,
			       .l_len = count };
}

static bool is_held(int fd, struct flock lock)
{
	lock.l_type = F_WRLCK;
	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK &&
	       lock.l_start >= LOCKS_START;
}

/*
 * A directory cannot be opened for writing, so it takes only shared locks, which never conflict.
 * Each ring therefore sets its own lock, and then looks for another's.
 */
int guard_lock_ring(int directory, const char *stem, unsigned files)
{
	int fd = openat(directory, ".", O_RDONLY | O_CLOEXEC), result;
	unsigned digits = 0;
	struct flock lock;

	if (fd < 0)
		return -errno;
	for (unsigned last = files - 1; last; last /= 10)
		digits++;
	lock = ring_lock(stem, strlen(stem), digits, 0, files);
	lock.l_type = F_RDLCK;
	result = fcntl(fd, F_OFD_SETLK, &lock) ? -errno : is_held(fd, lock) ? -EBUSY : fd;
	if (result < 0)
		close(fd);
	return result;
}

/* The stem may itself end in digits, so it tries every split into a stem and a number. */
bool guard_lock_is_in_ring(int directory, const char *name)
{
	int fd = openat(directory, ".", O_RDONLY | O_CLOEXEC);
	size_t stem = strlen(name);
	bool held = false;

	if (fd < 0)
		return false;
	for (unsigned digits = 0; !held && digits <= RING_DIGITS_MAX; digits++, stem--) {
		held = is_held(fd, ring_lock(name, stem, digits,
					     (unsigned)strtoul(name + stem, NULL, 10), 1));
		if (!stem || !isdigit((unsigned char)name[stem - 1]))
			break;
	}
	close(fd);
	return held;
}
