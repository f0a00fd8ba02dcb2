/*
 * Learns what the files and directories after -r hold, before any of it is merged: each file's
 * interfaces, and the stamp of its first packet. It also opens and closes the files for the merge,
 * and limits their memory. The file source owns it, and one thread at a time may use it.
 */
#ifndef RCAP_CAPTURE_FILE_INVENTORY_H
#define RCAP_CAPTURE_FILE_INVENTORY_H

#include "capture/file/recordings.h"
#include "capture/file/remote.h"
#include "format/index/search.h"

struct open_file {
	struct reader reader;
	struct excerpt excerpt;
	bool searched;
	struct batch batch; /* read and not yet merged */
	unsigned next;
	uint64_t bytes_reported;
	size_t memory_bytes; /* as last counted */
};

struct file {
	const char *path;
	const char *recorder; /* NULL unless it is remote */
	uint64_t time_ns; /* the latest stamp up to its next packet; 0 until that has been read */
	uint64_t modified_ns;
	uint64_t link_kinds; /* for the file source: those of its packets so far */
	unsigned output;     /* of `rcap run`, by the file's name: see capture/file/copies.h */
	unsigned recording;  /* as in struct link */
	bool listed;	     /* in a directory, so it may vanish */
	bool growing;	     /* it may end inside a record */
	bool has_undirected; /* as in struct reader */
	struct open_file *open;
	struct drops *drops; /* or NULL */
};

struct named_path {
	uint16_t first_link; /* the one to name for its first file */
	bool has_capture;    /* that could be opened */
};

/* Starts as all zeroes but for the first five. */
struct inventory {
	struct link_table *links;
	struct annotations *annotations; /* or NULL */
	struct time_window window;
	struct file_choice choice;
	struct unread unread;

	struct file_list inputs; /* everything that was named or found, capture or not */
	struct named_path *paths;
	struct recordings recordings; /* none unless the choice keeps them apart */
	struct file *files;	      /* the captures */
	unsigned file_count, open_count, output_count;
	bool nano, has_pcapng;
	bool has_packets[LINKS_MAX]; /* by link, as far as is known */
	uint64_t total_bytes;	     /* 0 if it cannot be known */
	size_t memory_bytes;	     /* of the open files */
};

/* Gives a notice unless the flag is set, and sets it. */
#define NOTIFY_ONCE(inventory, told, ...) \
	((told) ? (void)0 : ((told) = true, notify((inventory)->unread.notifier, __VA_ARGS__)))

/* May block on a pipe. Destroy it even after a failure. */
int inventory_take(struct inventory *inventory, const char *const *paths, unsigned count,
		   struct error *err);
void inventory_destroy(struct inventory *inventory);

/* How much of a name, which has no directory, is that of an output of `rcap run`; or 0. */
size_t output_name_length(const char *name);

/* `peeks` is as in struct reader. Close it even after a failure. */
int file_open(struct inventory *inventory, struct file *file, enum input_manner manner, bool peeks,
	      struct error *err);
void file_close(struct inventory *inventory, struct file *file);
/* Before each read. Trades time for memory, once the open files have much of it. */
void file_save_memory(const struct inventory *inventory, struct file *file);
/* After each read. Fails if the open files now take more than the limit. */
int file_count_memory(struct inventory *inventory, struct file *file, struct error *err);
/* Counts the file as unread, unless nothing that was asked for can be missing. */
void file_failed(struct inventory *inventory, const struct file *file, const struct error *err);

#endif
