#include "base/guard/inputs.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/guard/mode.h"

/* Files are known by device and inode, so that another name for one is protected too. */
struct protected_file {
	dev_t device;
	ino_t inode;
	char path[];
};

static struct {
	pthread_mutex_t lock;
	void *files; /* a tsearch() tree */
} inputs = { .lock = PTHREAD_MUTEX_INITIALIZER };

static int compare(const void *left, const void *right)
{
	const struct protected_file *a = left, *b = right;

	return COMPARE(a->device, b->device) ?: COMPARE(a->inode, b->inode);
}

int guard_protect(const char *path, const struct stat *status, struct error *err)
{
	struct protected_file *file, **node = NULL;

	if (!S_ISREG(status->st_mode) && !S_ISFIFO(status->st_mode))
		return 0; /* a terminal or a socket may well be read and written */
	file = malloc(sizeof(*file) + strlen(path) + 1);
	pthread_mutex_lock(&inputs.lock);
	if (file) {
		*file = (struct protected_file){ status->st_dev, status->st_ino };
		memcpy(file->path, path, strlen(path) + 1);
		node = tsearch(file, &inputs.files, compare);
	}
	if (node) { /* the newer entry stays, since the older one's name may be gone */
		struct protected_file *older = *node == file ? NULL : *node;

		*node = file;
		file = older;
	}
	pthread_mutex_unlock(&inputs.lock);
	free(file);
	return node ? 0 : fail(err, ENOMEM, NULL, "cannot list the inputs");
}

/* A pipe's mode says nothing of where its packets came from. */
int guard_protect_source(const char *path, const struct stat *status, struct error *err)
{
	if (S_ISREG(status->st_mode))
		guard_mode_add_source(strcmp(path, "-") ? path : "/dev/stdin", status);
	return guard_protect(path, status, err);
}

/*
 * Inodes are reused. An editor that replaces the rules file frees its inode, and the next capture
 * file may get it. So an entry counts only while its path still leads to that inode.
 */
static bool is_still_there(const struct protected_file *file)
{
	struct stat now;

	if (!strcmp(file->path, "-"))
		return true;
	if (stat(file->path, &now))
		return errno == EACCES;
	return now.st_dev == file->device && now.st_ino == file->inode;
}

bool guard_is_protected(const struct stat *status, char name[PATH_MAX])
{
	struct protected_file key = { status->st_dev, status->st_ino }, **node;
	bool found;

	pthread_mutex_lock(&inputs.lock);
	node = tfind(&key, &inputs.files, compare);
	found = node && is_still_there(*node);
	if (found && name)
		snprintf(name, PATH_MAX, "%s", (*node)->path);
	pthread_mutex_unlock(&inputs.lock);
	return found;
}
