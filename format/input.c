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
#define PAGE_BYTES (4 * KIB)

_Static_assert(READ_BYTES <= DECOMPRESSOR_INPUT_BYTES, "the first read fits the decompressor");

static enum read_result read_file(struct input *input, uint8_t *to, size_t *bytes,
				  struct error *err)
{
	struct pollfd ready = { .fd = input->fd, .events = POLLIN };
	ssize_t got;

	if (!input->regular && poll(&ready, 1, 0) <= 0)
		return READ_WAIT;
	got = read(input->fd, to, *bytes);
	if (got < 0 && (errno == EINTR || errno == EAGAIN))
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
		size_t got = sizeof(decompressor->input);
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
	size_t kept = input_bytes(input), bytes = READ_BYTES;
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
		size_t bytes = READ_BYTES - have;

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

int input_open(struct input *input, const char *path, struct error *err)
{
	struct stat status;

	*input = (struct input){ .name = path };
	input->fd = strcmp(path, "-") ? open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC)
				      : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	if (input->fd < 0 || fstat(input->fd, &status) ||
	    !(input->buffer = aligned_alloc(PAGE_BYTES, INPUT_KEEP_MAX + READ_BYTES + PAGE_BYTES)))
		return fail(err, errno, NULL, "%s", path);
	input->regular = S_ISREG(status.st_mode);
	posix_fadvise(input->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	return detect_compression(input, err);
}

void input_close(struct input *input)
{
	if (input->fd >= 0)
		close(input->fd);
	decompressor_free(input->decompressor);
	free(input->buffer);
}
