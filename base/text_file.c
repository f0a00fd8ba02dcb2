#include "base/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/unicode.h"

/* Bounded, because a reload that waits for a pipe holds up everything else. */
#define PIPE_WAIT_NS (2 * NS_PER_S)

struct text_file_encoding {
	unsigned unit_bytes;
	bool big_endian;
};

static int refuse_size(size_t mib_max, struct error *err)
{
	return fail(err, 0, NULL, "the file is larger than the limit of %zu MiB", mib_max);
}

static bool wait_readable(int fd, uint64_t deadline_ns)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	uint64_t now_ns = clock_steady_ns();

	return now_ns < deadline_ns &&
	       poll(&readable, 1, (int)((deadline_ns - now_ns) / NS_PER_MS));
}

static int read_bytes(struct text_file *file, int fd, size_t mib_max, struct error *err)
{
	uint64_t deadline_ns = clock_steady_ns() + PIPE_WAIT_NS;
	size_t room = 0;
	ssize_t got;

	do {
		if (file->bytes > mib_max * MIB)
			return refuse_size(mib_max, err);
		if (file->bytes == room) {
			char *grown;

			room = MIN(MAX(2 * room, KIB), mib_max * MIB + 1);
			if (!(grown = realloc(file->lines, room + 1)))
				return fail(err, errno, NULL, "cannot read the file");
			file->lines = grown;
		}
		got = read(fd, file->lines + file->bytes, room - file->bytes);
		if (got >= 0)
			file->bytes += (size_t)got;
		else if (errno != EAGAIN)
			return fail(err, errno, NULL, "cannot read the file");
		else if (!wait_readable(fd, deadline_ns))
			return fail(err, 0, "use a regular file", "the pipe did not end in time");
	} while (got);
	if (file->piped && !file->bytes)
		return fail(err, 0, "use a regular file", "this is a pipe that nothing writes to");
	return 0;
}

static int load(struct text_file *file, const char *path, size_t mib_max, struct error *err)
{
	struct stat status;
	int fd, result;

	/* Looks first: merely opening a device can set it off. */
	if (stat(path, &status))
		return fail(err, errno, NULL, "cannot open the file");
	file->piped = S_ISFIFO(status.st_mode);
	if (!file->piped && !S_ISREG(status.st_mode))
		return fail(err, 0, NULL, "this is a %s, not a text file",
			    S_ISDIR(status.st_mode) ? "directory" : "device or socket");
	if ((uint64_t)status.st_size > mib_max * MIB)
		return refuse_size(mib_max, err);
	if ((fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) < 0)
		return fail(err, errno, NULL, "cannot open the file");
	result = read_bytes(file, fd, mib_max, err);
	close(fd);
	return result;
}

static uint32_t unit_at(const char *bytes, struct text_file_encoding encoding)
{
	uint32_t unit = 0;

	for (unsigned i = 0; i < encoding.unit_bytes; i++)
		unit = unit << 8 |
		       (uint8_t)bytes[encoding.big_endian ? i : encoding.unit_bytes - 1 - i];
	return unit;
}

/* These files start with a byte-order mark or with ASCII, and either shows the encoding. */
static struct text_file_encoding guess_encoding(const struct text_file *file)
{
	static const struct text_file_encoding wide[] = {
		{ 4, false }, { 4, true }, { 2, false }, { 2, true }
	};

	for (size_t i = 0; i < ARRAY_SIZE(wide); i++) {
		uint32_t first =
			file->bytes < wide[i].unit_bytes ? 0 : unit_at(file->lines, wide[i]);

		if (first == 0xfeff || (first && first < 0x80))
			return wide[i];
	}
	return (struct text_file_encoding){ 1, false };
}

static int convert_to_utf8(struct text_file *file, struct text_file_encoding encoding,
			   struct error *err)
{
	size_t step = encoding.unit_bytes, bytes = 0;
	char *text;

	if (file->bytes % step)
		return fail(err, 0, "save it as UTF-8",
			    "the file starts as UTF-%zu, but ends in part of a character",
			    8 * step);
	if (!(text = malloc(file->bytes / 2 * 3 + 1)))
		return fail(err, errno, NULL, "cannot read the file");
	for (size_t at = 0; at < file->bytes; at += step) {
		uint32_t code = unit_at(file->lines + at, encoding);
		uint32_t next =
			at + step < file->bytes ? unit_at(file->lines + at + step, encoding) : 0;

		if (code >> 10 == 0xd800 >> 10 && next >> 10 == 0xdc00 >> 10) {
			code = 0x10000 + ((code & 0x3ff) << 10 | (next & 0x3ff));
			at += step;
		}
		bytes += unicode_encode(code, text + bytes);
	}
	free(file->lines);
	file->lines = text;
	file->bytes = bytes;
	return 0;
}

static int split_lines(struct text_file *file, struct error *err)
{
	const char *from = file->lines, *end = from + file->bytes;
	char *to = file->lines;
	unsigned line = 1;

	file->lines[file->bytes] = '\0';
	if (!strncmp(from, "\xef\xbb\xbf", 3))
		from += 3;
	for (;;) {
		size_t bytes = strcspn(from, "\r\n");

		memmove(to, from, bytes);
		to += bytes;
		from += bytes;
		if (!*from)
			break;
		from += from[0] == '\r' && from[1] == '\n' ? 2 : 1;
		*to++ = '\0';
		line++;
	}
	if (from != end)
		return fail(err, 0, "save it as UTF-8",
			    "this is not a text file: line %u holds a NUL byte", line);
	*to = '\0';
	file->bytes = (size_t)(to - file->lines);
	return 0;
}

static int decode(struct text_file *file, struct error *err)
{
	struct text_file_encoding encoding = guess_encoding(file);

	if (encoding.unit_bytes > 1 && convert_to_utf8(file, encoding, err))
		return -1;
	return split_lines(file, err);
}

int text_file_read(struct text_file *file, const char *path, size_t mib_max, struct error *err)
{
	*file = (struct text_file){ 0 };
	if (!load(file, path, mib_max, err) && !decode(file, err))
		return 0;
	free(file->lines);
	file->lines = NULL;
	return -1;
}
