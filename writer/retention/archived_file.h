/*
 * One capture that rcap wrote and is no longer writing, with the files beside it: its sidecar, its
 * index and a hook's compressed copy. A retention owns it, and uses it under its lock.
 */
#ifndef RCAP_WRITER_RETENTION_ARCHIVED_FILE_H
#define RCAP_WRITER_RETENTION_ARCHIVED_FILE_H

#include <sys/queue.h>
#include <sys/stat.h>

#include "base/error.h"
#include "writer/archive/name.h"
#include "writer/archive/sidecar.h"

struct archived_file {
	TAILQ_ENTRY(archived_file) link, hook_link;
	struct archive_name name; /* all zeros in a series of -w */
	bool unfinished;	  /* it still ends in .part */
	bool has_hook;		  /* so a compressed copy belongs to it */
	bool awaits_hook;
	int mark_fd;		    /* only after its removal, while its hook still runs */
	uint64_t bytes, disk_bytes; /* with the files beside it; the latter is what removal frees */
	uint64_t written_ns;
	enum {
		SIDECAR_UNREAD, /* it is on the disk, and is read when first needed */
		SIDECAR_KNOWN,
		SIDECAR_UNWRITTEN, /* the disk had no room for it */
		/* In a series of -w. The file is taken for rcap's while its size is as in
		 * `sidecar`, and either its first stamp is too, or its time is `written_ns`. */
		SIDECAR_NONE,
	} sidecar_state;
	struct sidecar sidecar;
	char path[]; /* without .part */
};

TAILQ_HEAD(archived_files, archived_file);

/* For free(). NULL for want of memory. */
struct archived_file *archived_file_new(const char *path, bool has_hook);
/* The same, with a copy of its sidecar. */
struct archived_file *archived_file_with_sidecar(const char *path, bool has_hook,
						 const struct sidecar *sidecar);

/*
 * Brings its sizes and time up to date. False with errno: ENOENT if the capture is gone, and
 * ESTALE if its name is now another file's.
 */
bool archived_file_measure(struct archived_file *file);
/* Its first and last stamps, or zeros. With no sidecar, the times of its name and last write. */
void archived_file_span(struct archived_file *file, uint64_t *first_ns, uint64_t *last_ns);
/* Syncs it, writes its sidecar and renames it. Returns 0 or -errno. */
int archived_file_finish(struct archived_file *file, int fd);
/* Writes the sidecar again, if the disk had no room for it. False if it still has none. */
bool archived_file_retry_sidecar(struct archived_file *file);
/*
 * With the files beside it, but for its hook's mark. What recovery set aside goes only `by_limit`.
 * Succeeds if the capture is already gone.
 */
int archived_file_remove(const struct archived_file *file, bool by_limit, struct error *err);
/* Only the compressed copies. */
int archived_file_remove_copies(const struct archived_file *file, struct error *err);

/* Keeps the list in order of sequence, and of insertion where that is equal. */
void archived_files_insert(struct archived_files *files, struct archived_file *file);
void archived_files_free(struct archived_files *files);

/* What removing a file would free: nothing, while it has another name. */
static inline uint64_t freeable_bytes(const struct stat *status)
{
	return status->st_nlink == 1 ? (uint64_t)status->st_blocks * S_BLKSIZE : 0;
}

#endif
