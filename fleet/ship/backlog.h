/*
 * Finds the closed files of one kind, flow files or captures, that are still to be shipped. It
 * reads a directory only when that has changed, and queues only the oldest files, so neither an
 * idle recording nor a long backlog is dear. It changes nothing on disk. For one thread.
 */
#ifndef RCAP_FLEET_SHIP_BACKLOG_H
#define RCAP_FLEET_SHIP_BACKLOG_H

#include <sys/stat.h>

#include "base/error.h"
#include "fleet/ship/progress.h"

enum { BACKLOG_QUEUE_DEFAULT = 1 << 16 };

struct backlog_sums {
	uint64_t files, bytes;
	uint64_t failed_files; /* among those; and directories that cannot be read */
	uint64_t first_ns;     /* where the earliest begins, by its name or else its content */
	uint64_t closed_ns;    /* when the oldest was closed */
};

struct followed_directory {
	char *path; /* absolute, with no links */
	/* Of the files that `rcap run` named; 0 with none. */
	uint64_t first_sequence;  /* the lowest that was ever met */
	uint64_t first_start_ns;  /* about where that file begins */
	uint64_t oldest_sequence; /* the lowest now, unless a file is known to be done */
	uint64_t newest_sequence;
	bool is_emptied; /* the last scan found no such file; for the owner to clear */

	/* The rest is the module's. */
	struct stat status; /* when it was read */
	struct progress_set progress;
	struct backlog_sums sums;
	bool must_read, is_unreadable, is_gone;
	bool may_change_unseen; /* it has files that are written under their final names */
};

enum companion { COMPANION_SIDECAR, COMPANION_INDEX, COMPANION_COUNT };

struct waiting_file {
	struct followed_directory *directory;
	uint64_t key, bytes, modified_ns;
	uint64_t sequence; /* 0 unless `rcap run` named it */
	enum file_progress progress;
	/* Set by ship_backlog_look_beside(). */
	uint64_t companion_keys[COMPANION_COUNT], index_bytes;
	char name[];
};

/* The owner sets the first five, and zeroes the rest. */
struct ship_backlog {
	char *const *roots; /* borrowed; they need not exist yet */
	unsigned root_count;
	bool of_flows;
	size_t queue_max;
	const struct notifier *notifier;

	struct waiting_file **queue; /* oldest first */
	size_t count, capacity;
	bool has_more; /* than the queue holds */
	bool has_met_files;

	struct followed_directory **directories;
	size_t directory_count, directory_capacity;
	void *paths;		/* a tree of theirs */
	uint64_t queue_ends_ns; /* once it has more: what was closed after this is not queued */
};

/* Besides the files that are new. */
enum scan_wish {
	SCAN_STORED = 1,
	SCAN_FAILED = 2,
	SCAN_UNSEEN = 4,    /* read the directories whose files may change without a sign */
	SCAN_YOUNG_TOO = 8, /* do not wait to see whether another program is still writing */
};

/* Replaces the queue. It fails only for want of memory. */
int ship_backlog_scan(struct ship_backlog *backlog, unsigned wishes, struct error *err);
/* Before its sidecar and its index are read, so that a later change brings the file back. */
void ship_backlog_look_beside(struct waiting_file *file);
/* Once at most for each file of the queue. A file that is not noted comes again. */
void ship_backlog_note(struct waiting_file *file, enum file_progress progress,
		       bool has_sound_index);
/* Its sidecar may still be amended. */
bool ship_backlog_is_recent(const struct followed_directory *directory, uint64_t sequence);
struct backlog_sums ship_backlog_sum(const struct ship_backlog *backlog);
/* Forgets what was shipped. It may be used again. */
void ship_backlog_clear(struct ship_backlog *backlog);

#endif
