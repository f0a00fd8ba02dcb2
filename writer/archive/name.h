/*
 * The names in an output's directory: NAME-20260102T030405Z-00000001[-q2].pcap[ng][.zst], with
 * .jsonl in place of .pcap for flow records. Any thread may call.
 */
#ifndef RCAP_WRITER_ARCHIVE_NAME_H
#define RCAP_WRITER_ARCHIVE_NAME_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { QUEUE_ALL = -1, ARCHIVE_NAME_EXTRA = 80 /* the most that follows NAME */ };

struct archive_name {
	uint64_t start_s, sequence;
	int queue;
	bool pcapng, flows, compressed;
};

/* The files that share a name, but for a last suffix. */
enum archive_role {
	ROLE_CAPTURE,
	ROLE_PART,
	ROLE_SIDECAR,
	ROLE_INDEX,
	ROLE_DAMAGED, /* the bytes that recovery did not understand */
	ROLE_MENDING, /* recovery's temporary copy */
	ROLE_COUNT
};

extern const char *const archive_suffixes[ROLE_COUNT];

/* The prefix is the output's name, after a directory or not. Returns path. */
const char *archive_name_format(char path[PATH_MAX], const char *prefix,
				const struct archive_name *name, enum archive_role role);

/* Accepts only what archive_name_format() gives. */
bool archive_name_parse(const char *text, const char *prefix, struct archive_name *name,
			enum archive_role *role);
/* The same, for a name with no directory, of any output. Returns the length of NAME, or 0. */
size_t archive_name_split(const char *text, struct archive_name *name, enum archive_role *role);

#endif
