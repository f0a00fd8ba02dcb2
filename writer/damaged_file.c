#include "writer/damaged_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/guard.h"

#define HEAD "rcap damaged 1 "

enum { LINE_BYTES = 80 };

static int append(int fd, const void *data, size_t bytes)
{
	errno = ENOSPC; /* for a short write */
	return write(fd, data, bytes) == (ssize_t)bytes ? 0 : -errno;
}

static int append_line(int fd, const char *head, uint64_t first, uint64_t second)
{
	char line[LINE_BYTES];
	int bytes =
		snprintf(line, sizeof(line), "%s%" PRIu64 " %" PRIu64 "\n", head, first, second);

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

int damaged_file_add(const char *path, mode_t mode, int capture_fd, const struct salvage *found)
{
	struct guard_cause undo = { FILE_SIDECAR, "it could not be written", NULL };
	int fd = guard_open(path, FILE_CAPTURE, GUARD_OWN, mode, NULL), result;
	off_t before;

	if (fd < 0)
		return fd;
	before = lseek(fd, 0, SEEK_END);
	result = before < 0 ? -errno : append_line(fd, HEAD, found->hole_count, found->hole_bytes);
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

bool damaged_file_read(const char *path, uint64_t *holes, uint64_t *bytes)
{
	int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char line[LINE_BYTES] = "", *rest;
	bool valid;

	if (fd < 0)
		return false;
	valid = read(fd, line, sizeof(line) - 1) > 0 && !strncmp(line, HEAD, strlen(HEAD));
	close(fd);
	if (valid) {
		*holes = strtoull(line + strlen(HEAD), &rest, 10);
		*bytes = strtoull(rest, NULL, 10);
	}
	return valid;
}
