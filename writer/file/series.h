/* Where a file sink gets its files, and what becomes of them. For the sink's thread. */
#ifndef RCAP_WRITER_FILE_SERIES_H
#define RCAP_WRITER_FILE_SERIES_H

#include <stdint.h>

#include "base/error.h"
#include "base/net/loss.h"
#include "writer/windows.h"

struct closed_file {
	const char *path;
	uint64_t packets, bytes;
	uint64_t lost; /* anywhere on the way to it, while it was open */
	struct loss_detail detail;
	uint64_t first_ns, last_ns;  /* the stamps of its first packet and its latest */
	const struct window *window; /* in a trigger output; or NULL */
	bool is_wanted_empty;
	bool is_cut, follows_cut; /* its size or a failure ended it, or the file before it */
};

struct series {
	const struct series_ops *ops;
	const char *path;	     /* of the last file opened */
	struct retention *retention; /* or NULL; the sink tends it, and ends its start */
};

struct series_ops {
	/* Returns a descriptor for the next file, or -1. It may need emptying. The file begins at
	 * time_ns, in a period that began at period_ns. */
	int (*open)(struct series *series, uint64_t period_ns, uint64_t time_ns, struct error *err);
	/* Closes the descriptor, and sets the file's path to its final name, or to NULL if there
	 * is no such file. Returns 0 or -errno. */
	int (*close)(struct series *series, int fd, struct closed_file *file);
	void (*free)(struct series *series);

	/* The rest may be NULL. */

	/* Before the first open(), and after it; the latter also if that is put off. */
	int (*start)(struct series *series, struct error *err);
	void (*started)(struct series *series);
	/* The room for the open file and the closed ones before it, instead of the policy's size.
	 * UINT64_MAX is no limit, and 0 ends the file. */
	uint64_t (*budget_bytes)(struct series *series);
	/* The open file is about to grow to at most this size. first_ns is 0 with no packet. */
	int (*make_room)(struct series *series, uint64_t bytes, uint64_t first_ns,
			 struct error *err);
	/* With every tick of the sink. */
	void (*tick)(struct series *series);
	/* After the last close(), with what was lost while no file was open. */
	void (*finish)(struct series *series, uint64_t lost, const struct loss_detail *detail);
};

#endif
