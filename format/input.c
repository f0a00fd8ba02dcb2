/*
 * The buffer has two parts: INPUT_KEEP_MAX bytes for what is left of the window, and then the read
 * area. A fill moves the leftover, which is normally one partial record, to just before the read
 * area and reads behind it. So a record is always contiguous, and packets are parsed where they
 * were read.
 *
 * A seek in a compressed file only notes the entry point. The next fill starts the decompressor
 * there, unless it is already between that point and the target, and drops what lies before the
 * target.
 */
#include "format/input.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "format/compress/decompress.h"

/* Small enough to stay in a core's own cache between the read and the filter. */
#define READ_BYTES (256 * KIB)
#define FRUGAL_READ_BYTES (16 * KIB)
/* For input_save_memory(): the size of a fill, and the most that is decompressed again for one. */
#define SAVING_WINDOW_BYTES (128 * KIB)
#define SAVING_REPEAT_BYTES (16 * MIB)
#define PIPE_PATIENCE_NS (200 * NS_PER_MS)
#define PAGE_BYTES (4 * KIB)

size_t finished_name_length(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && !strcmp(dot, ".part") ? (size_t)(dot - path) : strlen(path);
}

/* A growing file loses its ".part" when its writer finishes it, which may be at any time. */
static int open_named(const struct input *input, struct input_handle *handle, bool in_order)
{
	int result = input_handle_open(handle, input->name, in_order);
	char finished[PATH_MAX];

	if (!result || errno != ENOENT || !input->growing)
		return result;
	snprintf(finished, sizeof(finished), "%.*s", (int)finished_name_length(input->name),
		 input->name);
	/* "-.part" is a file, and does not become standard input. */
	return input_handle_open(handle, strcmp(finished, "-") ? finished : "./-", in_order);
}

int input_reopen(const struct input *input, struct input_handle *handle)
{
	struct stat status;

	if (!input->reopens) {
		*handle = input->handle;
		handle->borrowed = true;
		handle->in_order = false;
		return 0;
	}
	if (open_named(input, handle, false))
		return -1;
	if (!handle->ops->stat(handle, NULL, &status) && status.st_dev == input->device &&
	    status.st_ino == input->inode)
		return 0;
	input_handle_close(handle);
	errno = ESTALE;
	return -1;
}

void input_expect(struct input *input, const struct byte_range *ranges, size_t count)
{
	struct input_handle file;

	if (input_reopen(input, &file))
		return;
	file.ops->expect(&file, ranges, count, EXPECT_STREAM);
	input_handle_close(&file);
	input->has_stream = count;
}

static int fail_to_read(const struct input *input, const char *remedy, struct error *err)
{
	const struct input_ops *ops = input_ops_for(input->name);
	int code = errno;

	if (ops->explain && ops->explain(input->name, err))
		return -1;
	return fail(err, code, remedy, "%s", input->name);
}

/* As read(). A growing file ends at the size that it had when it was opened. */
static ssize_t read_on(const struct input *input, uint8_t *to, size_t bytes)
{
	struct input_handle file;
	ssize_t got;

	if (input->growing && input->regular)
		bytes = MIN(bytes, input->size_bytes - MIN(input->file_bytes, input->size_bytes));
	if (!bytes)
		return 0;
	if (!input->reopens)
		return input->handle.ops->read_at(&input->handle, to, bytes, input->file_bytes);
	got = input_reopen(input, &file) ?: file.ops->read_at(&file, to, bytes, input->file_bytes);
	input_handle_close(&file);
	return got;
}

static bool becomes_readable(const struct input *input, int timeout_ms)
{
	struct pollfd ready = { .fd = input->handle.fd, .events = POLLIN };

	return input->regular || poll(&ready, 1, timeout_ms) > 0;
}

static enum read_result read_file(struct input *input, uint8_t *to, size_t *bytes,
				  struct error *err)
{
	ssize_t got;

	if (!becomes_readable(input, 0))
		return READ_WAIT;
	got = read_on(input, to, *bytes);
	if (got < 0 && !input->regular && (errno == EINTR || errno == EAGAIN))
		return READ_WAIT;
	if (got < 0)
		return fail_to_read(input, NULL, err);
	*bytes = (size_t)got;
	input->file_bytes += *bytes;
	return got ? READ_MORE : READ_ENDED;
}

/*
 * rcap ends a growing zstd file with a frame end after every write, and overwrites that with the
 * next. If the file has grown, an error in its last bytes is therefore not damage.
 */
static bool end_was_replaced(const struct input *input)
{
	struct input_handle file;
	struct stat status;
	bool grown;

	if (!input->growing || input->file_bytes != input->size_bytes || input_reopen(input, &file))
		return false;
	grown = !file.ops->stat(&file, NULL, &status) &&
		(uint64_t)status.st_size > input->size_bytes;
	input_handle_close(&file);
	return grown;
}

/* Between two members, remembers where the next begins. The index stores these entry points. */
static void note_entry(struct input *input)
{
	const struct decompressor *decompressor = input->decompressor;
	size_t unused = decompressor->input_bytes - decompressor->input_used;

	if (!decompressor->inside_member)
		input->entry = (struct entry_point){ input->file_bytes - unused,
						     input->decompressed_offset };
}

/* It gives no bytes only if it `verifies`, and has reached the member's checksum. */
static enum read_result read_compressed(struct input *input, uint8_t *to, size_t *bytes,
					bool verifies, struct error *err)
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
		if (verifies && !input->unverified)
			return READ_MORE;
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
	input->handle.in_order = false;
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

		result =
			read_compressed(input, input->buffer + INPUT_KEEP_MAX, &dropped, true, err);
	}
	return result == READ_FAILED ? -1 : 0;
}

/*
 * Goes to the entry point of a seek. Before a jump forward, the present member is checked. A jump
 * back needs no check, because the same member will be decompressed again.
 */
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

		result = read_compressed(input, to, &dropped, false, err);
		if (result != READ_MORE)
			return result;
	}
	result = read_compressed(input, to, bytes, false, err);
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

/*
 * Fills the window further, and then frees the decompressor if that is cheap to undo. An end or an
 * error is ignored here, because the next fill meets it again.
 */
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
	/* malloc() may have reused the pages of a freed decompressor. Give the unused ones back. */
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
		     !becomes_readable(input, (int)((until_ns - now_ns) / NS_PER_MS))))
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
	becomes_readable(input, -1);
}

/* Reads the first bytes. They become the window, or else the decompressor's first input. */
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
	if (open_named(input, &input->handle, true) ||
	    input->handle.ops->stat(&input->handle, NULL, &status) ||
	    !(input->buffer =
		      aligned_alloc(PAGE_BYTES, INPUT_KEEP_MAX + input->read_bytes + PAGE_BYTES)))
		return fail_to_read(input, errno == EACCES ? INPUT_GAIN_ACCESS : NULL, err);
	if (!named && isatty(input->handle.fd))
		return fail(err, 0, "pipe a capture to rcap, or name a file",
			    "will not read a binary capture from a terminal");
	input->regular = S_ISREG(status.st_mode);
	input->size_bytes = (uint64_t)status.st_size;
	input->device = status.st_dev;
	input->inode = status.st_ino;
	if (detect_compression(input, err))
		return -1;
	input->reopens = manner & INPUT_FRUGAL && named && input->regular;
	if (input->reopens)
		input_handle_close(&input->handle);
	return 0;
}

void input_close(struct input *input)
{
	if (input->has_stream)
		input_expect(input, NULL, 0);
	input_handle_close(&input->handle);
	decompressor_free(input->decompressor);
	free(input->buffer);
}
