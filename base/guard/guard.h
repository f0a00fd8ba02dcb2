/*
 * The only code that creates, empties, cuts, removes or renames files; `make lint` refuses those
 * calls anywhere else. Whatever a caller asks, it never harms
 *
 *  - a file that the command reads,
 *  - a file that another rcap is writing,
 *  - what a link that another user planted leads to (base/guard/path.h).
 *
 * Any thread may call. Failures return -errno, set errno, and fill in `err` unless it is NULL.
 */
#ifndef RCAP_BASE_GUARD_GUARD_H
#define RCAP_BASE_GUARD_GUARD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

enum file_kind {
	FILE_CAPTURE, /* holds packets: never renamed over, and a notice reports any loss */
	FILE_INDEX,
	FILE_SIDECAR, /* and whatever else rcap notes for itself beside a recording */
	FILE_REPORT,  /* --stats, --html */
	FILE_METRICS,
	FILE_SOCKET,
};

/* Why a file is cut or removed. */
struct guard_cause {
	enum file_kind kind;
	const char *reason; /* ends "removed PATH (N bytes): " */
	/*
	 * Hears when a capture loses bytes. NULL if they hold no packets, or if the caller reports
	 * the loss itself.
	 */
	const struct notifier *notifier;
};

enum guard_opening {
	GUARD_NEW,	/* -EEXIST if the name is taken, even by a link */
	GUARD_ANY,	/* made if missing; may be a device, or a FIFO with no reader yet */
	GUARD_OWN,	/* made if missing; a regular file, and not a link to one */
	GUARD_EXISTING, /* as GUARD_OWN, but never made, and open for reading too */
};

/*
 * Returns a descriptor for writing, and never empties the file: guard_cut() does. A regular file is
 * marked as being written until it is closed, which hinders no reader; -EBUSY if it already is.
 * The umask applies to `mode`, and so do the modes of the sources (base/guard/mode.h).
 */
int guard_open(const char *path, enum file_kind kind, enum guard_opening opening, mode_t mode,
	       struct error *err);

/* A private file with no name, for reading and writing. It is gone once it is closed. */
int guard_open_temporary(const char *directory);

/* Cuts a regular file back to `bytes`, and leaves any other kind alone. `path` is for messages. */
int guard_cut(int fd, const char *path, uint64_t bytes, struct guard_cause cause,
	      struct error *err);

/*
 * -ENOENT if it is not there. Of a link, it removes the link and not the target. It may remove a
 * file that this process has open.
 */
int guard_remove(const char *path, struct guard_cause cause, struct error *err);

/* Replaces what is at `to`, except for FILE_CAPTURE, which fails with -EEXIST. */
int guard_rename(const char *from, const char *to, enum file_kind kind, struct error *err);

/* Replaces a capture, which this process holds open by guard_open(), with its repaired copy. */
int guard_replace(const char *copy, const char *capture, struct error *err);

/*
 * Checks early, and without touching anything, whether `user` would be refused the path because of
 * a planted link or another writer. `follow` is for a path that will be opened rather than
 * replaced. `err` must not be NULL.
 */
int guard_check(const char *path, bool follow, uid_t user, struct error *err);

/* Whether an rcap, this one included, has the file open for writing through another descriptor. */
bool guard_is_being_written(int fd);

#endif
