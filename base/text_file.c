#include "base/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/utf8.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"

/* Bounded, because a reload that waits for a pipe holds up everything else. */
#define PIPE_WAIT_NS (2 * NS_PER_S)

static int refuse_size(size_t mib_max, struct error *err)
{
	fail(err, 0, NULL, "the file is larger than the limit of %zu MiB", mib_max);
	err->kind = ERROR_TOO_LARGE;
	return -1;
}

static bool wait_readable(int fd, uint64_t deadline_ns)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	uint64_t now_ns = clock_steady_ns();

	return now_ns < deadline_ns &&
	       poll(&readable, 1, (int)((deadline_ns - now_ns) / NS_PER_MS));
}

/* The capacity stays a power of two, so a file at its limit takes no more memory than its size. */
static int read_bytes(struct text_file *file, int fd, size_t mib_max, struct error *err)
{
	uint64_t deadline_ns = clock_steady_ns() + PIPE_WAIT_NS;
	size_t capacity = 0;
	char piece[16 * KIB];
	ssize_t got;

	if (!ARRAY_RESERVE(file->lines, capacity, sizeof(piece)))
		return fail(err, errno, NULL, "cannot read the file");
	while ((got = read(fd, piece, sizeof(piece)))) {
		if (got < 0 && errno == EAGAIN) {
			if (wait_readable(fd, deadline_ns))
				continue;
			return fail(err, 0, "use a regular file", "the pipe did not end in time");
		}
		if (got > 0 && file->bytes + (size_t)got > mib_max * MIB)
			return refuse_size(mib_max, err);
		if (got < 0 || !ARRAY_RESERVE(file->lines, capacity, file->bytes + (size_t)got))
			return fail(err, errno, NULL, "cannot read the file");
		memcpy(file->lines + file->bytes, piece, (size_t)got);
		file->bytes += (size_t)got;
	}
	return 0;
}

/* ICU reads the byte-order mark. With none, the charset is NULL, which means ICU's default. */
static int convert_to_utf8(struct text_file *file, struct error *err)
{
	int32_t bytes = (int32_t)file->bytes, mark, length;
	UErrorCode status = U_ZERO_ERROR, measuring = U_ZERO_ERROR;
	const char *charset = ucnv_detectUnicodeSignature(file->lines, bytes, &mark, &status);
	char *text;

	ucnv_setDefaultName("UTF-8"); /* older ICU, as on EL8, would follow the locale */
	length = ucnv_convert("UTF-8", charset, NULL, 0, file->lines + mark, bytes - mark,
			      &measuring);
	if (!(text = malloc((size_t)length + 1)))
		return fail(err, errno, NULL, "cannot read the file");
	ucnv_convert("UTF-8", charset, text, length + 1, file->lines + mark, bytes - mark, &status);
	free(file->lines);
	file->lines = text;
	file->bytes = (size_t)length;
	if (U_FAILURE(status))
		return fail(err, 0, TEXT_INVALID_REMEDY, "cannot convert the text: %s",
			    u_errorName(status));
	return 0;
}

/* Turns each line end into one NUL byte, in place. So the text may have none of its own. */
static int split_lines(struct text_file *file, struct error *err)
{
	const char *from = file->lines, *end = from + file->bytes;
	char *to = file->lines;
	unsigned line = 1;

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
	if (from != end) {
		file->bad_line = line;
		return fail(err, 0, "save it as UTF-8, with line breaks",
			    "this is not plain text: it holds a NUL byte, as UTF-16 and UTF-32 do "
			    "if they have no byte-order mark");
	}
	*to = '\0';
	file->bytes = (size_t)(to - file->lines);
	return 0;
}

int text_file_read_fd(struct text_file *file, int fd, size_t mib_max, struct error *err)
{
	*file = (struct text_file){ 0 };
	if (!read_bytes(file, fd, mib_max, err) && !convert_to_utf8(file, err) &&
	    !split_lines(file, err))
		return 0;
	free(file->lines);
	return -1;
}

int text_file_read(struct text_file *file, const char *path, size_t mib_max, struct error *err)
{
	struct stat status;
	int fd, result;

	*file = (struct text_file){ 0 };
	/* Before open(), because opening a device can have effects, such as arming a watchdog. */
	if (stat(path, &status))
		return fail(err, errno, NULL, "cannot open the file");
	if (!S_ISFIFO(status.st_mode) && !S_ISREG(status.st_mode))
		return fail(err, 0, NULL, "this is a %s, not a text file",
			    S_ISDIR(status.st_mode) ? "directory" : "device or socket");
	if ((uint64_t)status.st_size > mib_max * MIB)
		return refuse_size(mib_max, err);
	if ((fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) < 0)
		return fail(err, errno, NULL, "cannot open the file");
	result = text_file_read_fd(file, fd, mib_max, err);
	close(fd);
	file->piped = S_ISFIFO(status.st_mode);
	if (result || file->bytes || !file->piped)
		return result;
	free(file->lines);
	return fail(err, 0, "use a regular file", "this is a pipe that nothing writes to");
}

uint32_t text_next(const char **text)
{
	const uint8_t *start = (const uint8_t *)*text;
	int32_t bytes = 0;
	UChar32 code;

	U8_NEXT(start, bytes, -1, code); /* -1: the text ends at its NUL */
	*text += bytes;
	return code < 0 ? TEXT_INVALID : (uint32_t)code;
}

const char *text_skip(const char *text, size_t characters)
{
	for (; *text && characters; characters--)
		text_next(&text);
	return text;
}

/*
 * u_isprint() alone would refuse real names: those with a joiner, as Persian and emoji have, and
 * those with a character that is newer than this ICU. It also accepts the two separators.
 */
bool text_is_printable(uint32_t code)
{
	return code != TEXT_INVALID &&
	       !(U_GET_GC_MASK((UChar32)code) & (U_GC_CC_MASK | U_GC_ZL_MASK | U_GC_ZP_MASK)) &&
	       !u_hasBinaryProperty((UChar32)code, UCHAR_BIDI_CONTROL);
}
