#include "format/holes.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "format/input.h"

enum { START_BYTES = 1024 }; /* more than any record */

/* Empty if there is no such file. */
static void read_start(const char *path, char start[START_BYTES])
{
	int fd = open_for_reading(path);
	ssize_t bytes = fd < 0 ? 0 : pread(fd, start, START_BYTES - 1, 0);

	start[MAX(bytes, 0)] = '\0';
	if (fd >= 0)
		close(fd);
}

bool damaged_file_counts(const char *path, uint64_t *count, uint64_t *bytes)
{
	char start[START_BYTES], *rest;

	read_start(path, start);
	if (strncmp(start, DAMAGED_HEAD, strlen(DAMAGED_HEAD)) != 0)
		return false;
	*count = strtoull(start + strlen(DAMAGED_HEAD), &rest, 10);
	*bytes = strtoull(rest, NULL, 10);
	return true;
}

struct holes holes_of(const char *capture)
{
	char path[PATH_MAX + sizeof(DAMAGED_SUFFIX)], start[START_BYTES];
	int length = (int)finished_name_length(capture);
	struct holes holes = { 0 };
	json_t *record;

	snprintf(path, sizeof(path), "%.*s" DAMAGED_SUFFIX, length, capture);
	holes.kept = damaged_file_counts(path, &holes.count, &holes.bytes);
	if (holes.kept)
		return holes;
	snprintf(path, sizeof(path), "%.*s.json", length, capture);
	read_start(path, start);
	record = json_loads(start, 0, NULL);
	holes.count = (uint64_t)json_integer_value(json_object_get(record, "holes"));
	holes.bytes = (uint64_t)json_integer_value(json_object_get(record, "damaged_bytes"));
	json_decref(record);
	return holes;
}
