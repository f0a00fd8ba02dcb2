/*
 * The sidecar is the small JSON file beside a finished capture that says what it holds and what was
 * lost. It also marks the capture as rcap's own. docs/outputs.md gives its format. Any thread may
 * call.
 */
#ifndef RCAP_WRITER_ARCHIVE_SIDECAR_H
#define RCAP_WRITER_ARCHIVE_SIDECAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/flow/scope.h"
#include "base/net/loss.h"
#include "writer/windows.h"

enum { SIDECAR_MAX = 896, SIDECAR_WINDOW_MAX = 768, ARCHIVE_FILE_MODE = 0640 };

struct sidecar {
	uint64_t packets, bytes;
	uint64_t first_ns, last_ns; /* 0 with no packets */
	uint64_t lost;
	struct loss_detail detail; /* written, but not read back */
	bool may_lack_more;	   /* all that is read back of it: more may have been lost */
	uint32_t cutoff_bytes;	   /* 0 if there is none */
	bool headers_only;	   /* written, but not read back */
	bool has_flows;		   /* in place of the packets that it counts */
	struct flow_scope scope;   /* of those; all false if it was recovered */
	bool recovered, replay;
	bool has_window;   /* all that is read back of `window` */
	uint64_t previous; /* the sequence number of the file that was kept before it, or 0 */
	uint64_t holes, damaged_bytes; /* what recovery found */
	const struct window *window;   /* of a trigger output, or NULL */
};

static inline uint64_t sidecar_bytes_max(const struct window *window)
{
	return SIDECAR_MAX + (window ? SIDECAR_WINDOW_MAX : 0);
}

/*
 * Writes and syncs it. Returns 0 or -errno; a full disk may leave a new one empty, but has room to
 * rewrite one.
 */
int sidecar_write(const char *path, const struct sidecar *sidecar);
/* False if it is missing, damaged or of another version. */
bool sidecar_read(const char *path, struct sidecar *sidecar);
/* The same, from its text. */
bool sidecar_parse(const char *text, size_t bytes, struct sidecar *sidecar);

/*
 * An open file has no sidecar yet, so its window is noted in an extended attribute, for recovery.
 * With NULL the note is removed. A file system that has no such attributes does without.
 */
void sidecar_note_window(int fd, const struct window *window);
/* False if the file has no such note. */
bool sidecar_noted_window(int fd, struct window *window);

#endif
