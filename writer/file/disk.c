/*
 * O_DIRECT needs the address, the offset and the length to be multiples of a block (open(2)), and
 * records end anywhere. So a direct write stops at its last whole block, and the rest is kept in
 * `last_block`. The next direct write copies it into the headroom in front of its span, and starts
 * from there. disk_flush() or a small write sends it through the page cache instead.
 *
 * That is why `size`, the bytes accepted, can be ahead of `stored`, the bytes in the file. One
 * descriptor serves both ways, with O_DIRECT switched by fcntl().
 */
#include "writer/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/guard/guard.h"

enum {
	PIPE_BYTES = 1024 * 1024,
	PIPE_WRITE_MAX = 64 * 1024, /* so that a slow reader still shows as progress */
};

static int cut_file(int fd, uint64_t bytes, const char *reason)
{
	return guard_cut(fd, "the output", bytes,
			 (struct guard_cause){ FILE_CAPTURE, reason, NULL }, NULL);
}

int disk_start(struct disk *disk, int fd, bool ours, struct sink *sink)
{
	struct stat status;

	*disk = (struct disk){ .fd = fd, .sink = sink };
	if (fstat(fd, &status))
		return -errno;
	disk->regular = S_ISREG(status.st_mode);
	disk->pipe = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode);
	disk->ours = disk->may_be_direct = ours && disk->regular;
	if (disk->ours)
		return status.st_size ? cut_file(fd, 0, "it is written anew") : 0;
	if (disk->regular)
		disk->origin = (uint64_t)(fcntl(fd, F_GETFL) & O_APPEND ? status.st_size
									: lseek(fd, 0, SEEK_CUR));
	if (disk->pipe)
		fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES); /* fewer wake-ups, if it is allowed */
	return 0;
}

static int set_direct(struct disk *disk, bool direct)
{
	if (direct != disk->is_direct && fcntl(disk->fd, F_SETFL, direct ? O_DIRECT : 0))
		return -errno;
	disk->is_direct = direct;
	return 0;
}

static void note_stored(struct disk *disk, uint64_t stored)
{
	if (stored <= disk->stored)
		return;
	counter_add(&disk->sink->bytes, stored - disk->stored);
	disk->stored = stored;
}

/* Writes through the page cache, or to a pipe, at offset `stored`. */
static int write_buffered(struct disk *disk, const uint8_t *data, size_t bytes)
{
	int result = set_direct(disk, false);

	while (bytes && !result) {
		ssize_t done;

		if (!disk->regular && atomic_load(&disk->sink->abandoned))
			return -EINTR;
		done = disk->ours ? pwrite(disk->fd, data, bytes, (off_t)disk->stored)
				  : write(disk->fd, data,
					  disk->pipe ? MIN(bytes, PIPE_WRITE_MAX) : bytes);
		if (done > 0) {
			disk->cached_from = disk->cached ? disk->cached_from : disk->stored;
			note_stored(disk, disk->stored + (size_t)done);
			disk->cached += disk->regular ? (size_t)done : 0;
			data += done;
			bytes -= (size_t)done;
		} else if (done < 0 && errno == EAGAIN) { /* inherited in non-blocking mode */
			poll(&(struct pollfd){ .fd = disk->fd, .events = POLLOUT }, 1, -1);
		} else if (!done || errno != EINTR) {
			result = done ? -errno : -EIO;
		}
	}
	return result;
}

int disk_flush(struct disk *disk)
{
	if (disk->stored == disk->size)
		return 0;
	return write_buffered(disk, disk->last_block + disk->stored % DISK_BLOCK,
			      disk->size - disk->stored);
}

int disk_amend(struct disk *disk, uint64_t offset, const void *data, size_t bytes)
{
	int result = set_direct(disk, false);

	if (result)
		return result;
	return pwrite(disk->fd, data, bytes, (off_t)offset) < 0 ? -errno : 0;
}

/* Counts bytes as accepted, and keeps their last partial block to lead the next direct write. */
static void accept_bytes(struct disk *disk, const uint8_t *data, size_t bytes)
{
	size_t keep;

	disk->size += bytes;
	keep = MIN(bytes, disk->size % DISK_BLOCK);
	if (disk->may_be_direct)
		memcpy(disk->last_block + disk->size % DISK_BLOCK - keep, data + bytes - keep,
		       keep);
}

/* How far back the span must move, to lie as it will in the file's blocks. */
static size_t shift_for(const struct disk *disk, const struct span *span)
{
	return ((uintptr_t)span->data - disk->size) % DISK_BLOCK;
}

bool disk_may_go_direct(const struct disk *disk, const struct span *span)
{
	return disk->may_be_direct && span->bytes >= DIRECT_WRITE_MIN &&
	       span->headroom >= shift_for(disk, span) + disk->size % DISK_BLOCK;
}

/* The last partial block does not count: it leads the direct write. */
bool disk_would_overtake(const struct disk *disk)
{
	return disk->cached && disk->cached_from < disk->size - disk->size % DISK_BLOCK;
}

/*
 * Writes the span's whole blocks, led by the partial one before it. Returns 0, or -EAGAIN if that
 * fell short for a reason that a buffered write of the rest will find or get round. The page cache
 * would hide a device's error, so that is returned as -EIO.
 */
static int write_direct(struct disk *disk, struct span *span)
{
	size_t lead = disk->size % DISK_BLOCK;
	size_t shift = shift_for(disk, span);
	size_t bytes = (lead + span->bytes) / DISK_BLOCK * DISK_BLOCK;
	ssize_t done;

	if (set_direct(disk, true)) {
		disk->may_be_direct = false;
		return -EAGAIN;
	}
	if (shift) {
		span->data = memmove(span->data - shift, span->data, span->bytes);
		span->headroom -= shift;
	}
	memcpy(span->data - lead, disk->last_block, lead);
	done = pwrite(disk->fd, span->data - lead, bytes, (off_t)(disk->size - lead));
	if (done > 0) {
		/* Whatever of the lead was cached has now gone to the device with the rest. */
		disk->cached = disk_would_overtake(disk) ? disk->cached : 0;
		note_stored(disk, disk->size - lead + (size_t)done);
	} else if (errno == EINVAL) {
		disk->may_be_direct = false;
	} else if (errno == EIO) {
		return -EIO;
	}
	return done == (ssize_t)bytes ? 0 : -EAGAIN;
}

int disk_write(struct disk *disk, struct span *span)
{
	int result = -EAGAIN;

	if (disk_may_go_direct(disk, span))
		result = write_direct(disk, span);
	if (result == -EAGAIN) {
		result = disk->stored < disk->size ? disk_flush(disk) : 0;
		if (!result) {
			size_t done = disk->stored - disk->size;

			result = write_buffered(disk, span->data + done, span->bytes - done);
		}
	}
	if (result)
		return result;
	accept_bytes(disk, span->data, span->bytes);
	return 0;
}

int disk_write_ahead(struct disk *disk, const struct span *span, size_t ahead_bytes)
{
	int result = disk_flush(disk);

	disk->may_be_direct = false;
	if (!result)
		result = write_buffered(disk, span->data, span->bytes + ahead_bytes);
	if (!result)
		disk->size += span->bytes;
	if (disk->stored > disk->size) {
		counter_add(&disk->sink->bytes, disk->size - disk->stored);
		disk->stored = disk->size;
	}
	return result;
}

/*
 * A length of 0 means to the end (sync_file_range(2)). If the call itself is refused, as in a
 * sandbox, that says nothing about the data, and is no error.
 */
static int sync_range(const struct disk *disk, uint64_t bytes, unsigned flags)
{
	if (!sync_file_range(disk->fd, (off_t)disk->origin, (off_t)bytes, flags))
		return 0;
	return errno == ENOSYS || errno == EPERM || errno == EINVAL || errno == ESPIPE ? 0 : -errno;
}

int disk_start_writeback(struct disk *disk)
{
	disk->cached = 0;
	/* Without the wait, a page that changed while it was being written would be skipped. */
	return sync_range(disk, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
}

int disk_await_writeback(const struct disk *disk, uint64_t bytes)
{
	return sync_range(disk, bytes, SYNC_FILE_RANGE_WAIT_BEFORE);
}

int disk_write_back(struct disk *disk)
{
	disk->cached = 0;
	return sync_range(disk, 0,
			  SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
				  SYNC_FILE_RANGE_WAIT_AFTER);
}

int disk_cut(struct disk *disk, uint64_t size)
{
	counter_add(&disk->sink->bytes, size - disk->stored);
	disk->size = disk->stored = size;
	disk->may_be_direct = false; /* last_block is stale */
	return disk->regular ? cut_file(disk->fd, disk->origin + size, "a write failed") : 0;
}

bool disk_lacks_reader(const struct disk *disk)
{
	struct pollfd probe = { .fd = disk->fd };

	return disk->pipe && poll(&probe, 1, 0) > 0 && probe.revents & (POLLERR | POLLHUP);
}

bool disk_was_deleted(const struct disk *disk)
{
	struct stat status;

	return disk->ours && !fstat(disk->fd, &status) && !status.st_nlink;
}

enum sink_state disk_judge(int result, const char *name, struct error *err)
{
	if (!result)
		return SINK_OPEN;
	if (result == -EPIPE || result == -ECONNRESET || result == -EINTR)
		return SINK_READER_GONE;
	fail(err, -result, NULL, "cannot write %s", name);
	return SINK_FAILED;
}
