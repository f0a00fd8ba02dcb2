/*
 * Retention keeps the files of one series within a retention_policy, by removing the oldest. An
 * archive or a kept series owns it. It removes only files that it was given, or that it adopted.
 *
 * Any thread may call, and may have to wait for the disk unless a comment says otherwise.
 */
#ifndef RCAP_WRITER_RETENTION_RETENTION_H
#define RCAP_WRITER_RETENTION_RETENTION_H

#include <stdatomic.h>

#include "writer/retention/archived_file.h"
#include "writer/retention/hook_mark.h"
#include "writer/retention/policy.h"

struct retention_figures {
	uint64_t files_closed, files_recovered, files_removed; /* since it was made */
	uint64_t files_removed_early;			       /* those that the floor took */
	uint64_t files_held, bytes_held;		       /* the open ones included */
	uint64_t oldest_ns;				       /* 0 if it holds no packet */
};

static inline void retention_figures_add(struct retention_figures *sum,
					 struct retention_figures more)
{
	sum->files_closed += more.files_closed;
	sum->files_recovered += more.files_recovered;
	sum->files_removed += more.files_removed;
	sum->files_removed_early += more.files_removed_early;
	sum->files_held += more.files_held;
	sum->bytes_held += more.bytes_held;
	if (more.oldest_ns && (!sum->oldest_ns || more.oldest_ns < sum->oldest_ns))
		sum->oldest_ns = more.oldest_ns;
}

/* What an open file may take up. It belongs to the caller; only retention sets the fields. */
struct claim {
	LIST_ENTRY(claim) link;
	uint64_t bytes, first_ns;
	atomic_bool must_close; /* the floor is waiting for it; the caller may read this */
};

struct retention;

/*
 * Touches no file. The prefix is DIRECTORY/NAME/NAME, with room for ARCHIVE_NAME_EXTRA, or the name
 * of -w. The title begins its messages.
 */
struct retention *retention_new(const char *prefix, const char *title,
				const struct retention_policy *policy,
				const struct notifier *notifier, struct error *err);
void retention_free(struct retention *retention);
const char *retention_prefix(const struct retention *retention);
const char *retention_path(const struct retention *retention, const struct archive_name *name,
			   enum archive_role role, char path[PATH_MAX]);
/* Never waits. */
struct retention_figures retention_figures(const struct retention *retention);

/*
 * Takes over the measured files of earlier runs, once. Until then it removes nothing. The hook may
 * be NULL, and must outlive the retention.
 */
void retention_adopt(struct retention *retention, struct archived_files *files,
		     const struct hook_queue *hook);
/* Neither waits. */
bool retention_has_adopted(const struct retention *retention);
bool retention_has_hook(const struct retention *retention);
/* What the budgets remove between these two is logged; later it is routine. */
void retention_begin_start(struct retention *retention);
void retention_end_start(struct retention *retention);

/* For a new open file, and before it grows. Each removes the files that no longer fit. */
void retention_claim(struct retention *retention, struct claim *claim);
void retention_grow(struct retention *retention, struct claim *claim, uint64_t bytes,
		    uint64_t first_ns);
/* Ends a claim whose file is gone. */
void retention_release(struct retention *retention, struct claim *claim);
/*
 * Ends a claim, or with none completes an adopted .part file: syncs the file, writes its
 * sidecar, and takes .part off its name. Returns 0, or -errno and leaves it unfinished.
 */
int retention_finish(struct retention *retention, struct claim *claim,
		     const struct archive_name *name, int fd, const struct sidecar *sidecar);
/* Writes the sidecars for which the disk had no room. False if it still has none. */
bool retention_retry_sidecars(struct retention *retention);
/* Adds to the sidecar of a file that it finished in this run. False if that cannot be done. */
bool retention_add_loss(struct retention *retention, uint64_t sequence, uint64_t lost,
			const struct loss_detail *detail);
/* Ends a claim with a file that needs no finishing, and takes it over. */
void retention_add(struct retention *retention, struct claim *claim, struct archived_file *file);
/* The name is about to be another file's. */
void retention_forget(struct retention *retention, const char *path);
/* Oldest first. `visit` runs under the lock, so it may not call back. */
void retention_visit(struct retention *retention,
		     void (*visit)(void *context, const struct archived_file *file), void *context);

/* Finds the first unfinished file whose sequence is at least the name's. */
bool retention_next_unfinished(struct retention *retention, struct archive_name *name);
void retention_discard(struct retention *retention, const struct archive_name *name);

/* Removes what has aged, and now and then notices what others have done. Cheap in between. */
void retention_tend(struct retention *retention);
/* At the end: takes in what the last hooks did, and logs what is still unsaid. */
void retention_conclude(struct retention *retention);

/* For the floor. */

/* What removing its files would free, once the open ones are closed. Never waits. */
uint64_t retention_freeable_bytes(const struct retention *retention);
/* Adds to *freed_bytes. False if it has no closed file. */
bool retention_remove_oldest(struct retention *retention, uint64_t *freed_bytes);
/* Sets `must_close` in the claims that hold packets, and returns their size. */
uint64_t retention_ask_to_close(struct retention *retention);
/* Logs what the floor has removed: at once the first time, and then about once a minute. */
void retention_tell_of_floor(struct retention *retention);

#endif
