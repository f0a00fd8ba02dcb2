#include "format/holes.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/input.h"

enum { START_BYTES = 1024 }; /* more than any sidecar holds */

bool damaged_file_counts(const char *path, uint64_t *count, uint64_t *bytes)
{
	char start[START_BYTES] = "", *rest;

	input_read_start(path, start, sizeof(start) - 1);
	if (strncmp(start, DAMAGED_HEAD, strlen(DAMAGED_HEAD)) != 0)
		return false;
	*count = strtoull(start + strlen(DAMAGED_HEAD), &rest, 10);
	*bytes = strtoull(rest, NULL, 10);
	return true;
}

struct holes holes_of(const char *capture)
{
	char path[PATH_MAX + sizeof(DAMAGED_SUFFIX)], start[START_BYTES] = "";
	int length = (int)finished_name_length(capture);
	struct holes holes = { 0 };
	json_t *sidecar;

	snprintf(path, sizeof(path), "%.*s" DAMAGED_SUFFIX, length, capture);
	holes.kept = damaged_file_counts(path, &holes.count, &holes.bytes);
	if (holes.kept)
		return holes;
	snprintf(path, sizeof(path), "%.*s.json", length, capture);
	input_read_start(path, start, sizeof(start) - 1);
	sidecar = json_loads(start, 0, NULL);
	holes.count = (uint64_t)json_integer_value(json_object_get(sidecar, "holes"));
	holes.bytes = (uint64_t)json_integer_value(json_object_get(sidecar, "damaged_bytes"));
	if (json_object_get(sidecar, "first_ns"))
		holes.written_bytes =
			(uint64_t)json_integer_value(json_object_get(sidecar, "bytes"));
	json_decref(sidecar);
	return holes;
}
