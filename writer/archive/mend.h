/*
 * Makes a valid capture of a file that was left unfinished. The bytes of its holes are first put
 * aside in a second file, and synced. After a failure or a kill at any point, the capture is either
 * as it was or mended, and mending it again gives the same. For one thread.
 */
#ifndef RCAP_WRITER_ARCHIVE_MEND_H
#define RCAP_WRITER_ARCHIVE_MEND_H

#include "format/pcap/salvage.h"
#include "writer/archive/sidecar.h"
#include "writer/file/capture_file.h"

struct mending {
	int fd; /* from guard_open(); replaced by the copy's, if one is made */
	const char *path;
	const char *damaged_path, *copy_path;
	struct salvage_hint hint;
	const struct link_table *links;	 /* for a lost header; it has at least one */
	uint64_t free_bytes;		 /* a copy that cannot fit is not begun */
	const struct notifier *notifier; /* told when a torn packet is cut off; may be NULL */
	const atomic_bool *stop;
};

struct mended {
	struct sidecar sidecar;
	bool kept_holes; /* in the second file; mere zeros at the end are not */
	bool new_header;
};

/* Keeps the file's times, and syncs it. Returns 0 or -errno, and -ECANCELED soon after *stop. */
int mend(struct mending *mending, struct mended *mended);

#endif
