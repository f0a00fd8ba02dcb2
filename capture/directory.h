/* Lists the files that may be captures, in directories that a recorder is changing. */
#ifndef RCAP_CAPTURE_DIRECTORY_H
#define RCAP_CAPTURE_DIRECTORY_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

enum { FILES_MAX = 1000000 };

struct listed_file {
	char *path;
	dev_t device;
	ino_t inode;
};

struct file_list {
	struct listed_file *files;
	size_t count, capacity;
};

bool is_directory(const char *path);

/*
 * Fills a zeroed list with the regular files under the directory that are not empty, each once, in
 * order of name; but not indexes and records. It follows links to files and not to directories, and
 * tells of any directory below the first that it cannot read. Free the list even after a failure.
 */
int directory_list(struct file_list *list, const char *path, const struct notifier *notifier,
		   struct error *err);
void file_list_free(struct file_list *list);

#endif
