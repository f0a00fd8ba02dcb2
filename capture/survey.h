/* Learns what the files and directories after -r hold, before any of it is merged. */
#ifndef RCAP_CAPTURE_SURVEY_H
#define RCAP_CAPTURE_SURVEY_H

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

struct survey_source {
	uint16_t link; /* of its first file's first interface */
	struct file_list list;
};

/* Starts as all zeroes but for the links and the notifier. For one thread at a time. */
struct survey {
	struct link_table *links;
	const struct notifier *notifier;

	struct survey_source *sources;
	struct file *files;
	unsigned source_count, file_count, open_count;
	bool nano;
	uint64_t total_bytes; /* 0 if it cannot be known */
	unsigned damaged_count;
	struct error damage; /* the first */
};

/* Borrows the paths. May block on a pipe. Destroy it even after a failure. */
int survey_take(struct survey *survey, const char *const *paths, unsigned count, struct error *err);
void survey_destroy(struct survey *survey);

/* Close it even after a failure. */
int file_open(struct survey *survey, struct file *file, enum input_manner manner,
	      struct error *err);
void file_close(struct survey *survey, struct file *file);
/* Counts a failure as damage, unless it is what becomes of files in a live recording. */
void file_failed(struct survey *survey, const struct file *file, const struct error *err);

#endif
