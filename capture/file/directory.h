/*
 * Lists the files that may be captures, in directories that a recorder may be changing meanwhile.
 * The caller owns the list, and the list owns its paths. Any thread may call.
 */
#ifndef RCAP_CAPTURE_FILE_DIRECTORY_H
#define RCAP_CAPTURE_FILE_DIRECTORY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

enum { FILES_MAX = 1000000 };

struct listed_file {
	char *path;
	dev_t device;
	ino_t inode;
	mode_t mode;
	uid_t uid;
	gid_t gid;
	int code; /* errno, for an entry that could not be looked at; it has nothing but its path */
	uint64_t modified_ns;
	bool is_capture; /* false until the caller knows */
};

struct file_list {
	struct listed_file *files;
	size_t count, capacity;
};

/* Which of the files that were named or found are not to be read. Zeroed, it leaves out none. */
struct file_choice {
	bool (*leaves_out)(const void *context, const char *path);
	const void *context;
	bool keeps_recordings_apart; /* like interfaces of two recordings do not become one link */
	struct remote_files *remote; /* or NULL; they are read in place of what was named */
};

bool is_directory(const char *path);

/*
 * Fills a zeroed list with the regular files under the directory that are not empty, each once, in
 * order of name, and with what it could not look at; but not what rcap keeps beside captures. It
 * follows links, except to a directory above. Free the list even after a failure.
 */
int directory_list(struct file_list *list, const char *path, struct error *err);
/* The same, with the flow files of outputs too. */
int directory_list_with_flows(struct file_list *list, const char *path, struct error *err);

/* Takes the path over. */
struct listed_file listed_file_of(char *path, const struct stat *status);
/* Takes the file's path over, even on failure. */
int file_list_add(struct file_list *list, struct listed_file file, struct error *err);
void file_list_free(struct file_list *list);

#endif
