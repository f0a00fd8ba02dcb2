#include "format/input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/decompress.h"

/* Small enough to stay in a core's own cache between the read and the filter. */
#define READ_BYTES (256 * KIB)
#define FRUGAL_READ_BYTES (16 * KIB)
#define PAGE_BYTES (4 * KIB)

_Static_assert(READ_BYTES <= DECOMPRESSOR_INPUT_BYTES, "the first read fits the decompressor");

static int open_named(const char *path, int flags)
{
	return open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC | flags);
}

/* As read(). A file that was replaced is stale. */
static ssize_t reopen_and_read(const struct input *input, uint8_t *to, size_t bytes)
{
	int fd = open_named(input->name, O_NONBLOCK), code = ESTALE;
	struct stat status;
	ssize_t got = -1;

	if (fd < 0)
		return -1;
	if (!fstat(fd, &status) && status.st_dev == input->device &&
	    status.st_ino == input->inode) {
		got = pread(fd, to, bytes, (off_t)input->file_bytes);
		code = errno;
	}
	close(fd);
	errno = code;
	return got;
}

static enum read_result read_file(struct input *input, uint8_t *to, size_t *bytes,
				  struct error *err)
{
	struct pollfd ready = { .fd = input->fd, .events = POLLIN };
	ssize_t got;

	if (!input->regular && poll(&ready, 1, 0) <= 0)
		return READ_WAIT;
	got = input->reopens ? reopen_and_read(input, to, *bytes) : read(input->fd, to, *bytes);
	if (got < 0 && !input->regular && (errno == EINTR || errno == EAGAIN))
		return READ_WAIT;
	if (got < 0)
		return fail(err, errno, NULL, "%s", input->name);
	*bytes = (size_t)got;
	input->file_bytes += *bytes;
	return got ? READ_MORE : READ_ENDED;
}

static enum read_result read_compressed(struct input *input, uint8_t *to, size_t *bytes,
					struct error *err)
{
	struct decompressor *decompressor = input->decompressor;

	for (size_t room = *bytes;; *bytes = room) {
		const char *damage = decompressor_run(decompressor, to, bytes);
		size_t got = input->read_bytes;
		enum read_result result;

		if (*bytes) /* any damage will show again, after what came before it */
			return READ_MORE;
		if (damage)
			return fail(err, 0, NULL, "%s: cannot decompress: %s", input->name, damage);
		if (decompressor->input_used < decompressor->input_bytes)
			continue;
		result = read_file(input, decompressor->input, &got, err);
		if (result == READ_ENDED && decompressor->inside_member)
			return fail(err, 0, NULL,
				    "%s: truncated dump file: the compressed data is cut short",
				    input->name);
		if (result != READ_MORE)
			return result;
		decompressor->input_used = 0;
		decompressor->input_bytes = got;
	}
}

/* What is kept moves to just before the read area, so that every read lands page-aligned. */
enum read_result input_fill(struct input *input, struct error *err)
{
	uint8_t *area = input->buffer + INPUT_KEEP_MAX;
	size_t kept = input_bytes(input), bytes = input->read_bytes;
	enum read_result result;

	input->at = memmove(area - kept, input->at, kept);
	input->end = area;
	result = input->decompressor ? read_compressed(input, area, &bytes, err)
				     : read_file(input, area, &bytes, err);
	if (result == READ_MORE) {
		input->end += bytes;
		input->end_offset += bytes;
	}
	return result;
}

void input_wait(const struct input *input)
{
	poll(&(struct pollfd){ .fd = input->fd, .events = POLLIN }, 1, -1);
}

static int detect_compression(struct input *input, struct error *err)
{
	uint8_t *area = input->buffer + INPUT_KEEP_MAX;
	enum read_result result = READ_MORE;
	enum compression compression;
	size_t have = 0;

	while (have < COMPRESSION_MAGIC_BYTES && result > READ_ENDED) {
		size_t bytes = input->read_bytes - have;

		input_wait(input);
		result = read_file(input, area + have, &bytes, err);
		have += result == READ_MORE ? bytes : 0;
	}
	if (result == READ_FAILED)
		return -1;
	input->at = input->end = area;
	compression = have < COMPRESSION_MAGIC_BYTES ? COMPRESSION_NONE : compression_of(area);
	if (compression == COMPRESSION_NONE) {
		input->end += have;
		input->end_offset = have;
		return 0;
	}
	input->decompressor = decompressor_new(compression);
	if (!input->decompressor)
		return fail(err, ENOMEM, NULL, "%s", input->name);
	memcpy(input->decompressor->input, area, have);
	input->decompressor->input_bytes = have;
	return 0;
}

int input_open(struct input *input, const char *path, enum input_manner manner, struct error *err)
{
	bool named = strcmp(path, "-") != 0;
	struct stat status;

	*input = (struct input){ .name = path };
	input->read_bytes = manner == INPUT_FRUGAL ? FRUGAL_READ_BYTES : READ_BYTES;
	input->fd = named ? open_named(path, 0) : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	if (input->fd < 0 || fstat(input->fd, &status) ||
	    !(input->buffer =
		      aligned_alloc(PAGE_BYTES, INPUT_KEEP_MAX + input->read_bytes + PAGE_BYTES)))
		return fail(err, errno, NULL, "%s", path);
	if (!named && isatty(input->fd))
		return fail(err, 0, "pipe a capture to rcap, or name a file",
			    "will not read a binary capture from a terminal");
	input->regular = S_ISREG(status.st_mode);
	input->size_bytes = (uint64_t)status.st_size;
	input->device = status.st_dev;
	input->inode = status.st_ino;
	posix_fadvise(input->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	if (detect_compression(input, err))
		return -1;
	input->reopens = manner == INPUT_FRUGAL && named && input->regular;
	if (input->reopens) {
		close(input->fd);
		input->fd = -1;
	}
	return 0;
}

void input_close(struct input *input)
{
	if (input->fd >= 0)
		close(input->fd);
	decompressor_free(input->decompressor);
	free(input->buffer);
}
