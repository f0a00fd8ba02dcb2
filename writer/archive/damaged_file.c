#include "writer/archive/damaged_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "format/holes.h"

#define PAIR "%" PRIu64 " %" PRIu64 "\n"

enum { LINE_BYTES = 80 };

static int append(int fd, const void *data, size_t bytes)
{
	errno = ENOSPC; /* for a short write */
	return write(fd, data, bytes) == (ssize_t)bytes ? 0 : -errno;
}

static int append_line(int fd, const char *head, uint64_t first, uint64_t second)
{
	char line[LINE_BYTES];
	int bytes = snprintf(line, sizeof(line), "%s" PAIR, head, first, second);

	return append(fd, line, (size_t)bytes);
}

static int append_hole(int fd, int capture_fd, struct hole hole)
{
	int result = append_line(fd, "", hole.start, hole.end - hole.start);
	uint8_t piece[32 * KIB];

	for (; hole.start < hole.end && !result; hole.start += sizeof(piece)) {
		size_t bytes = MIN(sizeof(piece), hole.end - hole.start);

		errno = EIO; /* for a short read */
		if (pread(capture_fd, piece, bytes, (off_t)hole.start) != (ssize_t)bytes)
			return -errno;
		result = append(fd, piece, bytes);
	}
	return result;
}

/* Reads the first lines as a string, which is empty if there is no such file. */
static void read_start(const char *path, char start[2 * LINE_BYTES])
{
	int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	ssize_t bytes = fd < 0 ? 0 : read(fd, start, 2 * LINE_BYTES - 1);

	start[MAX(bytes, 0)] = '\0';
	if (fd >= 0)
		close(fd);
}

/*
 * False if the file holds only an interrupted attempt at these same holes, which may be
 * overwritten.
 */
static bool holds_other_holes(const char *path, const struct salvage *found)
{
	struct hole first = found->holes[0];
	char theirs[2 * LINE_BYTES], ours[2 * LINE_BYTES];

	read_start(path, theirs);
	snprintf(ours, sizeof(ours), DAMAGED_HEAD PAIR PAIR, (uint64_t)found->hole_count,
		 found->hole_bytes, first.start, first.end - first.start);
	return memcmp(theirs, ours, MIN(strlen(theirs), strlen(ours))) != 0;
}

int damaged_file_add(const char *path, mode_t mode, int capture_fd, const struct salvage *found)
{
	struct guard_cause undo = { FILE_SIDECAR, "it could not be written", NULL };
	int fd = guard_open(path, FILE_CAPTURE, GUARD_OWN, mode, NULL), result;
	off_t before;

	if (fd < 0)
		return fd;
	before = holds_other_holes(path, found) ? lseek(fd, 0, SEEK_END) : 0;
	result = before < 0 ? -errno
			    : append_line(fd, DAMAGED_HEAD, found->hole_count, found->hole_bytes);
	for (size_t i = 0; i < found->hole_count && !result; i++)
		result = append_hole(fd, capture_fd, found->holes[i]);
	if (!result && fsync(fd))
		result = -errno;
	if (result && before > 0)
		guard_cut(fd, path, (uint64_t)before, undo, NULL);
	else if (result && !before)
		guard_remove(path, undo, NULL);
	close(fd);
	return result;
}
