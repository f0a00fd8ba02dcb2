/*
 * Tells rcap's files in an output's directory from other people's. The prefix is
 * DIRECTORY/NAME/NAME throughout. Any thread may call.
 */
#ifndef RCAP_WRITER_ARCHIVE_LISTING_H
#define RCAP_WRITER_ARCHIVE_LISTING_H

#include "writer/retention/archived_file.h"

struct listing {
	struct archived_files files; /* by sequence; the caller frees each */
	struct archive_name newest;  /* of any file with one of rcap's names */
	unsigned unknown_files;	     /* files with such a name that are not known to be rcap's */
};

/*
 * Without `adopting` it only finds the newest name. With it, it also removes sidecars and indexes
 * that have outlived their captures. Returns 0, or -errno with no files.
 */
int archive_list(const char *prefix, bool adopting, bool has_hook, struct listing *listing);

enum entry_kind {
	ENTRY_FOREIGN,
	ENTRY_UNBUDGETED, /* named like a capture, but retention leaves it alone */
	ENTRY_BUDGETED,
};

/* Judges one name in the directory. */
enum entry_kind archive_judge_entry(const char *prefix, const char *entry, bool has_hook);
/* About how much retention could free there. It stops looking at `enough_bytes`. */
uint64_t archive_freeable_bytes(const char *prefix, uint64_t enough_bytes);

#endif
