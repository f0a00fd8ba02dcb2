/*
 * How inputs are reached. All that reads a capture, its index or its directory goes through these
 * operations, which the start of the name chooses. Any thread may call, with handles of its own.
 *
 * To add a kind of storage, write a struct input_ops with its scheme, such as "s3://", and give it
 * to input_ops_register(). A search then fetches only the extents that the index names.
 */
#ifndef RCAP_FORMAT_INPUT_OPS_H
#define RCAP_FORMAT_INPUT_OPS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "base/error.h"

/* A longer read may stop short of the end of the file, as where a remote request ends. */
enum { INPUT_WHOLE_READ_MAX = 4096 };

struct byte_range {
	uint64_t start, end; /* the end is not included, and may lie past that of the file */
};

enum expectation {
	EXPECT_LOOKUPS, /* all soon, in any order, and perhaps again */
	EXPECT_STREAM,	/* once, in order, and nothing else. It replaces the stream before it */
};

struct input_handle {
	const struct input_ops *ops; /* NULL while it is closed */
	int fd;			     /* for poll() and for locks; -1 unless it is a local file */
	void *state;		     /* the entry's own */
	bool in_order; /* each read begins where the last ended, so it may be a pipe */
	bool borrowed; /* a copy of another handle, which will do the closing */
};

/* Unless it says otherwise, each fails with -1 and errno. */
struct input_ops {
	const char *scheme;
	int (*open)(struct input_handle *handle, const char *name);
	/* As pread(). */
	ssize_t (*read_at)(const struct input_handle *handle, void *to, size_t bytes,
			   uint64_t offset);
	/*
	 * Of the open file, or of the name if `handle` is NULL. Sets at least the type in st_mode,
	 * st_size, st_mtim and the version, which is st_dev and st_ino together: it differs between
	 * files, and changes when a name is given to another file.
	 */
	int (*stat)(const struct input_handle *handle, const char *name, struct stat *status);
	/* Visits each name in a directory. Returns 0, an errno value, or -1 once a visit has. */
	int (*list)(const char *directory, int (*visit)(void *context, const char *name),
		    void *context);
	void (*close)(struct input_handle *handle);

	/* Only remote storage has these two. The first outlasts the handle, and does not wait. */
	void (*expect)(const struct input_handle *handle, const struct byte_range *ranges,
		       size_t count, enum expectation manner);
	/* After a failure, says more than errno can. False if it has nothing to add. */
	bool (*explain)(const char *name, struct error *err);
};

/* Files, FIFOs and devices. With in_order, "-" is standard input, and opening a FIFO waits. */
extern const struct input_ops local_input_ops;

#endif
