#include "format/content.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "format/index/index.h"
#include "format/pcap/reader.h"

enum { HEAD_BYTES = 512 };

static const struct {
	const char *start;
	enum file_content content;
} signatures[] = {
	{ INDEX_MAGIC, CONTENT_INDEX },	     { "{\"version\":", CONTENT_SIDECAR },
	{ "{\n  \"", CONTENT_REPORT },	     { "<!DOCTYPE html>", CONTENT_REPORT },
	{ "# HELP rcap_", CONTENT_METRICS }, { "# TYPE rcap_", CONTENT_METRICS },
	{ "rcap_", CONTENT_METRICS },
};

/* Only the reader can tell, since the magic number may be compressed. "-" is a file here. */
static bool is_capture(const char *path)
{
	struct link_table *links = calloc(1, sizeof(*links));
	struct reader reader;
	struct error err;
	bool recognised;

	if (!links)
		return false;
	reader_open(&reader, strcmp(path, "-") ? path : "./-", INPUT_FRUGAL, links, &err);
	recognised = reader.recognised;
	reader_close(&reader);
	free(links);
	return recognised;
}

enum file_content file_content_of(const char *path)
{
	char head[HEAD_BYTES + 1] = "";
	struct stat status;
	ssize_t bytes;

	if (input_stat(path, &status))
		return errno == ENOENT || errno == ENOTDIR ? CONTENT_NOTHING : CONTENT_UNREADABLE;
	if (!S_ISREG(status.st_mode))
		return CONTENT_SPECIAL;
	if (!status.st_size)
		return CONTENT_NOTHING;
	if ((bytes = input_read_start(path, head, HEAD_BYTES)) < 0)
		return CONTENT_UNREADABLE;
	for (size_t i = 0; i < ARRAY_SIZE(signatures); i++)
		if (!strncmp(head, signatures[i].start, strlen(signatures[i].start)))
			return signatures[i].content;
	/* Captures have such control bytes near their start, and text does not. */
	for (ssize_t i = 0; i < bytes; i++)
		if ((unsigned char)head[i] < '\a')
			return is_capture(path) ? CONTENT_CAPTURE : CONTENT_BINARY;
	return CONTENT_TEXT;
}

bool file_begins_with_zeros(const char *path)
{
	char head[HEAD_BYTES];

	return input_read_start(path, head, HEAD_BYTES) >= 4 && !memcmp(head, "\0\0\0", 4);
}
