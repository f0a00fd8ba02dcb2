/*
 * A list of what a command does with which file. Files are known by device and inode, so two uses
 * of one file are found under any of its names; a file that does not exist yet is known by its
 * directory and its name. For one thread.
 */
#ifndef RCAP_ENGINE_FILE_USES_H
#define RCAP_ENGINE_FILE_USES_H

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

/* The roles that read come first. */
enum file_role {
	USE_INPUT, /* a capture, or a directory of them */
	USE_RULES,
	USE_SET,
	USE_TEXT, /* -F or -V */
	USE_FIRST_WRITTEN,
	USE_CAPTURE = USE_FIRST_WRITTEN,
	USE_SERIES, /* the stem of names that end in a number */
	USE_INDEX,
	USE_DIRECTORY,
	USE_TARGET, /* the path of an output, such as a FIFO */
	USE_REPORT,
	USE_PRINTED, /* text on standard output */
	USE_METRICS,
	USE_SOCKET,
};

struct file_use {
	enum file_role role;
	char *path;
	bool is_standard;      /* input or output */
	unsigned locked_names; /* how many of a series no other rcap may write */
	/* Of the file; or of the nearest directory, with the rest of its path in `missing`. */
	struct stat status;
	char *missing; /* NULL if it exists */
};

/* Starts as all zeroes. */
struct file_uses {
	struct file_use *uses;
	size_t count, capacity;
};

/* A NULL path adds nothing. "-" is standard input or output if `may_be_standard`. */
int file_uses_add(struct file_uses *list, enum file_role role, const char *path,
		  bool may_be_standard, struct error *err);
void file_uses_free(struct file_uses *list);

/* Fails if two uses of one file would harm each other. It sorts the list. */
int file_uses_compare(struct file_uses *list, struct error *err);
/* After that: the first use of a file that exists, or NULL. Any others follow it. */
const struct file_use *file_uses_find(const struct file_uses *list, dev_t device, ino_t inode);

/* Fills in err with both uses of the file, and returns -1. */
int file_uses_refuse(enum file_role role, const char *path, const struct file_use *written,
		     struct error *err);

#endif
