#include "format/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "format/compress/decompress.h"

/* Small enough to stay in a core's own cache between the read and the filter. */
#define READ_BYTES (256 * KIB)
#define FRUGAL_READ_BYTES (16 * KIB)
/* To save memory: what is decompressed at a time, and the most that is done again to reach it. */
#define SAVING_WINDOW_BYTES (128 * KIB)
#define SAVING_REPEAT_BYTES (16 * MIB)
#define PIPE_PATIENCE_NS (200 * NS_PER_MS)
#define PAGE_BYTES (4 * KIB)
#define OPEN_FLAGS (O_RDONLY | O_NOCTTY | O_CLOEXEC)

size_t finished_name_length(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && !strcmp(dot, ".part") ? (size_t)(dot - path) : strlen(path);
}

int open_for_reading(const char *path)
{
	return open(path, OPEN_FLAGS | O_NONBLOCK);
}

static int open_named(const struct input *input, int flags)
{
	int fd = open(input->name, OPEN_FLAGS | flags);
	char finished[PATH_MAX];

	if (fd >= 0 || errno != ENOENT || !input->growing)
		return fd;
	snprintf(finished, sizeof(finished), "%.*s", (int)finished_name_length(input->name),
		 input->name);
	return open(finished, OPEN_FLAGS | flags);
}

int input_reopen(const struct input *input)
{
	struct stat status;
	int fd;

	if (input->fd >= 0)
		return fcntl(input->fd, F_DUPFD_CLOEXEC, 0);
	fd = open_named(input, O_NONBLOCK);
	if (fd < 0 || (!fstat(fd, &status) && status.st_dev == input->device &&
		       status.st_ino == input->inode))
		return fd;
	close(fd);
	errno = ESTALE;
	return -1;
}

/* As read(). */
static ssize_t read_on(const struct input *input, uint8_t *to, size_t bytes)
{
	int fd, code;
	ssize_t got;

	if (input->growing && input->regular)
		bytes = MIN(bytes, input->size_bytes - MIN(input->file_bytes, input->size_bytes));
	if (!bytes)
		return 0;
	if (!input->reopens)
		return input->has_sought ? pread(input->fd, to, bytes, (off_t)input->file_bytes)
					 : read(input->fd, to, bytes);
	fd = input_reopen(input);
	if (fd < 0)
		return -1;
	got = pread(fd, to, bytes, (off_t)input->file_bytes);
	code = errno;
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
	got = read_on(input, to, *bytes);
	if (got < 0 && !input->regular && (errno == EINTR || errno == EAGAIN))
		return READ_WAIT;
	if (got < 0)
		return fail(err, errno, NULL, "%s", input->name);
	*bytes = (size_t)got;
	input->file_bytes += *bytes;
	return got ? READ_MORE : READ_ENDED;
}

/* The end that a growing zstd file had when it was opened is replaced by the next write. */
static bool end_was_replaced(const struct input *input)
{
	int fd =
		input->growing && input->file_bytes == input->size_bytes ? input_reopen(input) : -1;
	struct stat status;
	bool grown;

	if (fd < 0)
		return false;
	grown = !fstat(fd, &status) && (uint64_t)status.st_size > input->size_bytes;
	close(fd);
	return grown;
}

static void note_entry(struct input *input)
{
	const struct decompressor *decompressor = input->decompressor;
	size_t unused = decompressor->input_bytes - decompressor->input_used;

	if (!decompressor->inside_member)
		input->entry = (struct entry_point){ input->file_bytes - unused,
						     input->decompressed_offset };
}

static enum read_result read_compressed(struct input *input, uint8_t *to, size_t *bytes,
					struct error *err)
{
	struct decompressor *decompressor = input->decompressor;

	for (size_t room = *bytes;; *bytes = room) {
		size_t got = input->read_bytes;
		enum read_result result;
		const char *damage;

		note_entry(input);
		damage = decompressor_run(decompressor, to, bytes);
		input->decompressed_offset += *bytes;
		input->unverified &= decompressor->inside_member;
		if (*bytes) /* any damage will show again, after what came before it */
			return READ_MORE;
		if (damage) {
			input->torn = end_was_replaced(input);
			return fail(err, 0, NULL, "%s: cannot decompress: %s", input->name, damage);
		}
		if (decompressor->input_used < decompressor->input_bytes)
			continue;
		result = read_file(input, decompressor->input, &got, err);
		input->torn = result == READ_ENDED && decompressor->inside_member;
		if (input->torn)
			return fail(err, 0, NULL,
				    "%s: truncated dump file: the compressed data is cut short",
				    input->name);
		if (result != READ_MORE)
			return result;
		decompressor->input_used = 0;
		decompressor->input_bytes = got;
	}
}

void input_seek(struct input *input, const struct extent *extent)
{
	input->at = input->end;
	input->end_offset = extent->start;
	input->stop_offset = extent->end;
	input->unverified &= input->has_sought; /* opening used no packet */
	input->has_sought = true;
	if (!input->decompressor) {
		input->file_bytes = extent->start;
	} else {
		input->next_entry = extent->entry;
		input->must_restart = input->decompressed_offset > extent->start ||
				      input->decompressed_offset < extent->entry.offset;
	}
}

static int enter_at(struct input *input, struct entry_point entry, struct error *err)
{
	if (!decompressor_restart(input->decompressor))
		return fail(err, ENOMEM, NULL, "%s", input->name);
	input->file_bytes = entry.file_offset;
	input->decompressed_offset = entry.offset;
	return 0;
}

int input_verify(struct input *input, uint64_t most_bytes, struct error *err)
{
	uint64_t from = input->decompressed_offset;
	enum read_result result = READ_MORE;

	if (input->unverified && !input->decompressor->state && enter_at(input, input->entry, err))
		return -1;
	while (input->unverified && input->regular && result == READ_MORE &&
	       MAX(input->decompressed_offset, from) - from < most_bytes) {
		size_t dropped = input->read_bytes;

		result = read_compressed(input, input->buffer + INPUT_KEEP_MAX, &dropped, err);
	}
	return result == READ_FAILED ? -1 : 0;
}

/* A step back stays within the member, whose checksum is still to come. */
static int restart(struct input *input, struct error *err)
{
	if (input->decompressed_offset < input->next_entry.offset &&
	    input_verify(input, input->next_entry.offset - input->decompressed_offset, err))
		return -1;
	input->must_restart = input->unverified = false;
	return enter_at(input, input->next_entry, err);
}

/* After a seek, what lies between the entry and the window is decompressed and dropped. */
static enum read_result catch_up_and_read(struct input *input, uint8_t *to, size_t *bytes,
					  struct error *err)
{
	enum read_result result;

	if ((input->must_restart && restart(input, err)) ||
	    (!input->decompressor->state && enter_at(input, input->entry, err)))
		return READ_FAILED;
	while (input->decompressed_offset < input->end_offset) {
		size_t dropped =
			MIN(input->read_bytes, input->end_offset - input->decompressed_offset);

		result = read_compressed(input, to, &dropped, err);
		if (result != READ_MORE)
			return result;
	}
	result = read_compressed(input, to, bytes, err);
	input->unverified =
		input->decompressor->inside_member && input->decompressor->checks_member;
	return result;
}

/* What is kept moves to just before the read area, so that every read lands page-aligned. */
static enum read_result fill_once(struct input *input, struct error *err)
{
	uint8_t *area = input->buffer + INPUT_KEEP_MAX;
	size_t kept = input_bytes(input);
	size_t bytes = MIN(input->read_bytes, input->stop_offset - input->end_offset);
	enum read_result result;

	input->at = memmove(area - kept, input->at, kept);
	input->end = area;
	input->kept_bytes_max = MAX(input->kept_bytes_max, kept);
	if (!bytes)
		return READ_ENDED;
	result = input->decompressor ? catch_up_and_read(input, area, &bytes, err)
				     : read_file(input, area, &bytes, err);
	if (result == READ_MORE) {
		input->end += bytes;
		input->end_offset += bytes;
	}
	return result;
}

/* An end or a failure that this meets will show again. */
static void fill_and_sleep(struct input *input)
{
	struct decompressor *decompressor = input->decompressor;
	struct error again;

	while (input_bytes(input) < SAVING_WINDOW_BYTES && fill_once(input, &again) == READ_MORE)
		;
	input->torn = false;
	if (!decompressor->state || decompressor->damage || input->must_restart)
		return;
	note_entry(input);
	if (input->decompressed_offset - input->entry.offset <= SAVING_REPEAT_BYTES)
		decompressor_sleep(decompressor);
}

enum read_result input_fill(struct input *input, struct error *err)
{
	enum read_result result = fill_once(input, err);

	if (result == READ_MORE && input->saves_memory)
		fill_and_sleep(input);
	return result;
}

void input_save_memory(struct input *input)
{
	size_t page, unused;

	/* gzip's state is smaller than the window would be. */
	if (input->saves_memory || !input->reopens || !input->decompressor ||
	    input->decompressor->compression != COMPRESSION_ZSTD)
		return;
	input->saves_memory = true;
	fill_and_sleep(input);
	/* The buffer may lie in pages that another's decompressor has touched. */
	page = (size_t)getpagesize();
	unused = (size_t)(input->at - input->buffer);
	if (unused > 2 * page)
		madvise(input->buffer + -(uintptr_t)input->buffer % page,
			(unused / page - 1) * page, MADV_DONTNEED);
}

bool input_fill_to_end(struct input *input)
{
	uint64_t until_ns = clock_steady_ns() + PIPE_PATIENCE_NS;
	enum read_result result = READ_MORE;
	struct error again;

	while (result > READ_ENDED && input_bytes(input) <= INPUT_KEEP_MAX - READ_BYTES) {
		uint64_t now_ns = clock_steady_ns();

		if (result == READ_WAIT &&
		    (now_ns >= until_ns ||
		     poll(&(struct pollfd){ .fd = input->fd, .events = POLLIN }, 1,
			  (int)((until_ns - now_ns) / NS_PER_MS)) <= 0))
			break;
		result = input_fill(input, &again);
	}
	input->torn = false; /* a failure will show again */
	return result == READ_ENDED;
}

size_t input_memory_bytes(const struct input *input)
{
	size_t bytes = input->kept_bytes_max + input->read_bytes + 2 * PAGE_BYTES;

	if (!input->decompressor)
		return bytes;
	return bytes + input->read_bytes +
	       decompressor_memory_bytes(input->decompressor, input->file_bytes,
					 input->decompressed_offset);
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
		size_t bytes = FRUGAL_READ_BYTES - have; /* an index may rule out the rest */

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
	input->decompressor = decompressor_new(compression, input->read_bytes);
	if (!input->decompressor)
		return fail(err, ENOMEM, NULL, "%s", input->name);
	memcpy(input->decompressor->input, area, have);
	input->decompressor->input_bytes = have;
	return 0;
}

int input_open(struct input *input, const char *path, unsigned manner, struct error *err)
{
	bool named = strcmp(path, "-") != 0;
	struct stat status;

	*input = (struct input){ .name = path, .stop_offset = UINT64_MAX };
	input->growing = named && manner & INPUT_GROWING;
	input->read_bytes = manner & INPUT_FRUGAL ? FRUGAL_READ_BYTES : READ_BYTES;
	input->fd = named ? open_named(input, 0) : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	if (input->fd < 0 || fstat(input->fd, &status) ||
	    !(input->buffer =
		      aligned_alloc(PAGE_BYTES, INPUT_KEEP_MAX + input->read_bytes + PAGE_BYTES)))
		return fail(err, errno, errno == EACCES ? INPUT_GAIN_ACCESS : NULL, "%s", path);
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
	input->reopens = manner & INPUT_FRUGAL && named && input->regular;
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
