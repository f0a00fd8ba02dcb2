#include "writer/archive/name.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "format/index/index.h"

#define TIME_FORMAT "-%Y%m%dT%H%M%SZ-"

const char *const archive_suffixes[ROLE_COUNT] = { "",		 ".part",    ".json",
						   INDEX_SUFFIX, ".damaged", ".mending" };

static const char *extension_of(const struct archive_name *name)
{
	if (name->flows)
		return ".jsonl";
	return name->pcapng ? ".pcapng" : ".pcap";
}

const char *archive_name_format(char path[PATH_MAX], const char *prefix,
				const struct archive_name *name, enum archive_role role)
{
	char start[32] = "", queue[16] = "";
	time_t seconds = (time_t)name->start_s;
	struct tm utc;

	if (gmtime_r(&seconds, &utc))
		strftime(start, sizeof(start), TIME_FORMAT, &utc);
	if (name->queue != QUEUE_ALL)
		snprintf(queue, sizeof(queue), "-q%d", name->queue);
	snprintf(path, PATH_MAX, "%s%s%08" PRIu64 "%s%s%s%s", prefix, start, name->sequence, queue,
		 extension_of(name), name->compressed ? ".zst" : "", archive_suffixes[role]);
	return path;
}

/* It parses loosely, and then accepts the name only if formatting gives the same text again. */
bool archive_name_parse(const char *text, const char *prefix, struct archive_name *name,
			enum archive_role *role)
{
	char again[PATH_MAX], *rest;
	struct tm utc = { 0 };

	if (strncmp(text, prefix, strlen(prefix)) != 0)
		return false;
	rest = strptime(text + strlen(prefix), TIME_FORMAT, &utc);
	if (!rest)
		return false;
	name->start_s = (uint64_t)timegm(&utc);
	name->sequence = strtoull(rest, &rest, 10);
	name->queue = strncmp(rest, "-q", 2) ? QUEUE_ALL : (int)strtol(rest + 2, &rest, 10);
	name->pcapng = strstr(rest, ".pcapng");
	name->flows = strstr(rest, ".jsonl");
	name->compressed = strstr(rest, ".zst");
	for (*role = ROLE_CAPTURE; *role < ROLE_COUNT; ++*role)
		if (!strcmp(archive_name_format(again, prefix, name, *role), text))
			return true;
	return false;
}

size_t archive_name_split(const char *text, struct archive_name *name, enum archive_role *role)
{
	char output[NAME_MAX + 1];

	for (const char *dash = text; (dash = strchr(dash, '-')); dash++) {
		snprintf(output, sizeof(output), "%.*s", (int)(dash - text), text);
		if (archive_name_parse(text, output, name, role))
			return strlen(output);
	}
	return 0;
}
