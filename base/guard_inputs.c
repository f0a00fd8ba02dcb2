#include "base/guard_inputs.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#define NO_GROUP ((gid_t)-1)

struct protected_file {
	dev_t device;
	ino_t inode;
	char *path;
};

static struct {
	pthread_mutex_t lock;
	void *files; /* a tsearch() tree */
	bool has_source;
	mode_t mode; /* the bits that every source has */
	gid_t group;
} inputs = { .lock = PTHREAD_MUTEX_INITIALIZER, .mode = 0777, .group = NO_GROUP };

static int compare(const void *left, const void *right)
{
	const struct protected_file *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->inode > b->inode) - (a->inode < b->inode);
}

int guard_protect(const char *path, const struct stat *status, struct error *err)
{
	struct protected_file *file = calloc(1, sizeof(*file)), **node = NULL;

	pthread_mutex_lock(&inputs.lock);
	if (file && (!path || (file->path = strdup(path)))) {
		file->device = status->st_dev;
		file->inode = status->st_ino;
		node = tsearch(file, &inputs.files, compare);
	}
	if (node) { /* the newer entry stays, since the older one's name may be gone */
		struct protected_file *older = *node == file ? NULL : *node;

		*node = file;
		file = older;
	}
	pthread_mutex_unlock(&inputs.lock);
	if (file)
		free(file->path);
	free(file);
	return node ? 0 : fail(err, ENOMEM, NULL, "cannot list the inputs");
}

/* An editor that replaces the rules file frees its inode, which the next capture may be given. */
static bool is_still_there(const struct protected_file *file)
{
	struct stat now;

	if (!file->path)
		return true;
	if (stat(file->path, &now))
		return errno == EACCES;
	return now.st_dev == file->device && now.st_ino == file->inode;
}

bool guard_is_protected(const struct stat *status)
{
	struct protected_file key = { status->st_dev, status->st_ino, NULL }, **node;
	bool found;

	pthread_mutex_lock(&inputs.lock);
	node = tfind(&key, &inputs.files, compare);
	found = node && is_still_there(*node);
	pthread_mutex_unlock(&inputs.lock);
	return found;
}

void guard_add_source(const struct stat *status)
{
	pthread_mutex_lock(&inputs.lock);
	inputs.mode &= status->st_mode | S_IRWXU; /* the owner has read the source */
	inputs.group =
		!inputs.has_source || inputs.group == status->st_gid ? status->st_gid : NO_GROUP;
	inputs.has_source = true;
	pthread_mutex_unlock(&inputs.lock);
}

mode_t guard_allowed_mode(mode_t mode, gid_t group)
{
	mode_t allowed;

	pthread_mutex_lock(&inputs.lock);
	allowed = inputs.mode;
	if (group == NO_GROUP || group != inputs.group) {
		/* Its members, and the others, may each be inside the sources' group or outside it.
		 */
		mode_t everyone = allowed & allowed >> 3 & S_IRWXO;

		allowed = S_IRWXU | everyone << 3 | everyone;
	}
	pthread_mutex_unlock(&inputs.lock);
	return mode & allowed;
}

gid_t guard_source_group(void)
{
	gid_t group;

	pthread_mutex_lock(&inputs.lock);
	group = inputs.group;
	pthread_mutex_unlock(&inputs.lock);
	return group;
}
