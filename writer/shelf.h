/*
 * The files in one output's directory that rcap wrote, oldest first, and the budgets that they are
 * kept within. Any thread may call, and may have to wait for the disk, except in shelf_figures().
 */
#ifndef RCAP_WRITER_SHELF_H
#define RCAP_WRITER_SHELF_H

#include <sys/queue.h>

#include "base/error.h"
#include "writer/archive_name.h"
#include "writer/file_record.h"
#include "writer/retention.h"

struct shelf_figures {
	uint64_t files_closed, files_recovered, files_removed; /* since it was made */
	uint64_t files_held, bytes_held;		       /* the open ones included */
	uint64_t oldest_ns;				       /* 0 if it holds no packet */
};

static inline void shelf_figures_add(struct shelf_figures *sum, struct shelf_figures more)
{
	sum->files_closed += more.files_closed;
	sum->files_recovered += more.files_recovered;
	sum->files_removed += more.files_removed;
	sum->files_held += more.files_held;
	sum->bytes_held += more.bytes_held;
	if (more.oldest_ns && (!sum->oldest_ns || more.oldest_ns < sum->oldest_ns))
		sum->oldest_ns = more.oldest_ns;
}

/* What an open file may take up. It belongs to the caller; the fields are the shelf's. */
struct claim {
	LIST_ENTRY(claim) link;
	uint64_t bytes, first_ns;
};

struct shelf;

/* Touches no file. The path must leave room for ARCHIVE_NAME_EXTRA. */
struct shelf *shelf_new(const char *directory, const char *name, const struct retention *retention,
			const struct notifier *notifier, struct error *err);
void shelf_free(struct shelf *shelf);
const char *shelf_path(const struct shelf *shelf, const struct archive_name *name,
		       enum archive_role role, char path[PATH_MAX]);
struct shelf_figures shelf_figures(const struct shelf *shelf);

/*
 * Reads the directory, once, and sets *newest to the name with the highest sequence, or to zeros.
 * Only with `in_charge` does it take on earlier files, and ever remove any.
 */
int shelf_scan(struct shelf *shelf, bool in_charge, struct archive_name *newest, struct error *err);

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

/* Finds the first unfinished file whose sequence is at least the name's. */
bool shelf_next_unfinished(struct shelf *shelf, struct archive_name *name);
void shelf_discard(struct shelf *shelf, const struct archive_name *name);

/* Removes what has aged, and now and then notices what others have removed. Cheap in between. */
void shelf_tend(struct shelf *shelf);

/* When its oldest file was last written; TIME_NEVER with none. */
uint64_t shelf_oldest_written_ns(struct shelf *shelf);
/* Returns the disk space that the file took. */
uint64_t shelf_remove_oldest(struct shelf *shelf);

#endif
