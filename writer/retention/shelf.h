/*
 * The files of one series that rcap wrote, oldest first, and the budgets that they are kept within.
 * Any thread may call, and may have to wait for the disk unless a comment says otherwise.
 */
#ifndef RCAP_WRITER_RETENTION_SHELF_H
#define RCAP_WRITER_RETENTION_SHELF_H

#include <stdatomic.h>

#include "writer/retention/hook_mark.h"
#include "writer/retention/policy.h"
#include "writer/retention/shelved_file.h"

struct shelf_figures {
	uint64_t files_closed, files_recovered, files_removed; /* since it was made */
	uint64_t files_removed_early;			       /* those that the floor took */
	uint64_t files_held, bytes_held;		       /* the open ones included */
	uint64_t oldest_ns;				       /* 0 if it holds no packet */
};

static inline void shelf_figures_add(struct shelf_figures *sum, struct shelf_figures more)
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

/* What an open file may take up. It belongs to the caller; the fields are the shelf's. */
struct claim {
	LIST_ENTRY(claim) link;
	uint64_t bytes, first_ns;
	atomic_bool must_close; /* the floor is waiting for it; the caller may read this */
};

struct shelf;

/*
 * Touches no file. The prefix is DIRECTORY/NAME/NAME, with room for ARCHIVE_NAME_EXTRA, or the name
 * of -w. The title begins its messages.
 */
struct shelf *shelf_new(const char *prefix, const char *title, const struct retention *retention,
			const struct notifier *notifier, struct error *err);
void shelf_free(struct shelf *shelf);
const char *shelf_prefix(const struct shelf *shelf);
const char *shelf_path(const struct shelf *shelf, const struct archive_name *name,
		       enum archive_role role, char path[PATH_MAX]);
/* Never waits. */
struct shelf_figures shelf_figures(const struct shelf *shelf);

/*
 * Takes over the measured files of earlier runs, once. Until then it removes nothing. The hook may
 * be NULL, and must outlive the shelf.
 */
void shelf_take_charge(struct shelf *shelf, struct shelved_files *files,
		       const struct hook_queue *hook);
/* Neither waits. */
bool shelf_is_in_charge(const struct shelf *shelf);
bool shelf_has_hook(const struct shelf *shelf);
/* What the budgets remove between these two is logged; later it is routine. */
void shelf_begin_start(struct shelf *shelf);
void shelf_end_start(struct shelf *shelf);

/* Each removes the files that no longer fit. */
void shelf_claim(struct shelf *shelf, struct claim *claim);
void shelf_grow(struct shelf *shelf, struct claim *claim, uint64_t bytes, uint64_t first_ns);
/* Ends a claim whose file is gone. */
void shelf_release(struct shelf *shelf, struct claim *claim);
/*
 * Ends a claim, or with none takes the place of an unfinished file: syncs the file, writes its
 * record, and takes .part off its name. Returns 0, or -errno and leaves it unfinished.
 */
int shelf_finish(struct shelf *shelf, struct claim *claim, const struct archive_name *name, int fd,
		 const struct file_record *record);
/* Writes the records for which the disk had no room. False if it still has none. */
bool shelf_mend(struct shelf *shelf);
/* Adds to the record of a file that this shelf finished. False if that cannot be done. */
bool shelf_add_loss(struct shelf *shelf, uint64_t sequence, uint64_t lost,
		    const struct loss_detail *detail);
/* Ends a claim with a file that needs no finishing, and takes it over. */
void shelf_add(struct shelf *shelf, struct claim *claim, struct shelved_file *file);
/* The name is about to be another file's. */
void shelf_forget(struct shelf *shelf, const char *path);
/* Oldest first. `visit` may not call the shelf. */
void shelf_visit(struct shelf *shelf, void (*visit)(void *context, const struct shelved_file *file),
		 void *context);

/* Finds the first unfinished file whose sequence is at least the name's. */
bool shelf_next_unfinished(struct shelf *shelf, struct archive_name *name);
void shelf_discard(struct shelf *shelf, const struct archive_name *name);

/* Removes what has aged, and now and then notices what others have done. Cheap in between. */
void shelf_tend(struct shelf *shelf);
/* At the end: takes in what the last hooks did, and logs what is still unsaid. */
void shelf_conclude(struct shelf *shelf);

/* For the floor. */

/* What removing its files would free, once the open ones are closed. Never waits. */
uint64_t shelf_freeable_bytes(const struct shelf *shelf);
/* Adds to *freed_bytes. False if it has no closed file. */
bool shelf_remove_oldest(struct shelf *shelf, uint64_t *freed_bytes);
/* Sets `must_close` in the claims that hold packets, and returns their size. */
uint64_t shelf_ask_to_close(struct shelf *shelf);
/* Logs what the floor has removed: at once the first time, and then about once a minute. */
void shelf_tell_of_floor(struct shelf *shelf);

#endif
