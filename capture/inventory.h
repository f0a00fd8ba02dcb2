/* Learns what the files and directories after -r hold, before any of it is merged. */
#ifndef RCAP_CAPTURE_INVENTORY_H
#define RCAP_CAPTURE_INVENTORY_H

#include "capture/directory.h"
#include "format/index_search.h"

struct open_file {
	struct reader reader;
	struct excerpt excerpt;
	bool searched;
	struct batch batch; /* read and not yet merged */
	unsigned next;
	uint64_t bytes_reported;
};

struct file {
	const char *path;
	uint64_t time_ns; /* the latest stamp up to its next packet; 0 if that has to be read first
			   */
	bool listed;	  /* in a directory, so it may vanish */
	bool growing;	  /* it may end inside a record */
	struct open_file *open;
};

struct inventory_source {
	uint16_t link; /* of its first file's first interface */
	struct file_list list;
};

/* Starts as all zeroes but for the links and the notifier. For one thread at a time. */
struct inventory {
	struct link_table *links;
	const struct notifier *notifier;

	struct inventory_source *sources;
	struct file *files;
	unsigned source_count, file_count, open_count;
	bool nano;
	uint64_t total_bytes; /* 0 if it cannot be known */
	unsigned damaged_count;
	struct error damage; /* the first */
};

/* Borrows the paths. May block on a pipe. Destroy it even after a failure. */
int inventory_take(struct inventory *inventory, const char *const *paths, unsigned count,
		   struct error *err);
void inventory_destroy(struct inventory *inventory);

/* Close it even after a failure. */
int file_open(struct inventory *inventory, struct file *file, enum input_manner manner,
	      struct error *err);
void file_close(struct inventory *inventory, struct file *file);
/* Counts a failure as damage, unless it is what becomes of files in a live recording. */
void file_failed(struct inventory *inventory, const struct file *file, const struct error *err);

#endif
