/* The input_ops of local files and pipes. Any thread may call. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "format/input_ops.h"

static int local_open(struct input_handle *handle, const char *name)
{
	int flags = O_RDONLY | O_NOCTTY | O_CLOEXEC | (handle->in_order ? 0 : O_NONBLOCK);

	handle->fd = handle->in_order && !strcmp(name, "-")
			     ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
			     : open(name, flags);
	if (handle->fd >= 0 && handle->in_order)
		posix_fadvise(handle->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	return handle->fd < 0 ? -1 : 0;
}

/* A pipe has no offsets, and standard input need not stand at the start of its file. */
static ssize_t local_read_at(const struct input_handle *handle, void *to, size_t bytes,
			     uint64_t offset)
{
	return handle->in_order ? read(handle->fd, to, bytes)
				: pread(handle->fd, to, bytes, (off_t)offset);
}

static int local_stat(const struct input_handle *handle, const char *name, struct stat *status)
{
	return handle ? fstat(handle->fd, status) : stat(name, status);
}

/*
 * Gives struct dirent64s, end to end. A file that is renamed between two reads of its directory can
 * be missed under both names, so this starts again until one read has room for everything. Returns
 * 0 or an errno value.
 */
static int read_entries(int fd, char **entries, size_t *bytes)
{
	for (size_t room = 256 * KIB;; room *= 4) {
		long got = 0;

		free(*entries);
		*bytes = 0;
		if (!(*entries = malloc(room)) || lseek(fd, 0, SEEK_SET) < 0)
			return errno;
		while (room - *bytes >= 2 * sizeof(struct dirent64) &&
		       (got = syscall(SYS_getdents64, fd, *entries + *bytes, room - *bytes)) > 0)
			*bytes += (size_t)got;
		if (got <= 0)
			return got ? errno : 0;
	}
}

static int local_list(const char *directory, int (*visit)(void *context, const char *name),
		      void *context)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), result;
	char *entries = NULL;
	size_t bytes;

	if (fd < 0)
		return errno;
	result = read_entries(fd, &entries, &bytes);
	close(fd);
	for (size_t at = 0; !result && at < bytes;
	     at += load16(entries + at + offsetof(struct dirent64, d_reclen)))
		result = visit(context, entries + at + offsetof(struct dirent64, d_name));
	free(entries);
	return result;
}

static void local_close(struct input_handle *handle)
{
	close(handle->fd);
}

const struct input_ops local_input_ops = {
	.scheme = "",
	.open = local_open,
	.read_at = local_read_at,
	.stat = local_stat,
	.list = local_list,
	.close = local_close,
};
