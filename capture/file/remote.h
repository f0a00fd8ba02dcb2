/*
 * Captures of several recorders that lie in a slow store. Their owner has looked into them already,
 * many at a time, so the file source opens none before the merge gets to it.
 *
 * Recorders stay apart. Each has one link for each kind of packet, which bears its name, and
 * neither copies nor fragments are matched between two.
 */
#ifndef RCAP_CAPTURE_FILE_REMOTE_H
#define RCAP_CAPTURE_FILE_REMOTE_H

#include "capture/file/unread.h"
#include "format/index/query.h"

struct remote_file {
	const char *path;
	const char *recorder;
	unsigned recording; /* the recorder's number, from 1 */
	uint64_t bytes;
	uint64_t first_ns; /* the stamp of its first packet, or 0 */
	bool nano, is_pcapng;
	struct link *links; /* as a reader with this `recorder` and `recording` found them */
	unsigned link_count;
};

/* It must outlive the file source. */
struct remote_files {
	struct remote_file *files; /* equal stamps come in this order; there may be none */
	size_t count;
	struct unread unread; /* those that could not be looked into */
	/* On the worker's thread, just before the merge opens a file and searches its index. */
	void (*will_open)(struct remote_files *remote, const struct index_query *query);
};

#endif
