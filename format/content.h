/*
 * Tells by its first bytes what a file holds, so that rcap neither overwrites a capture nor takes
 * its own reports for one. Any thread may call.
 */
#ifndef RCAP_FORMAT_CONTENT_H
#define RCAP_FORMAT_CONTENT_H

#include <stdbool.h>

enum file_content {
	CONTENT_NOTHING, /* missing or empty */
	CONTENT_UNREADABLE,
	CONTENT_SPECIAL, /* a directory, a device, a FIFO or a socket */
	CONTENT_CAPTURE,
	CONTENT_INDEX,
	CONTENT_SIDECAR,
	CONTENT_REPORT, /* of --stats or --html */
	CONTENT_METRICS,
	CONTENT_TEXT,
	CONTENT_BINARY, /* anything else, including a capture with a damaged header */
};

/* Follows links. With CONTENT_UNREADABLE, errno says why. */
enum file_content file_content_of(const char *path);
bool file_begins_with_zeros(const char *path);

#endif
