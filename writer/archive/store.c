#include "writer/archive/store.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/path.h"

#define GIVE_DIRECTORY "give the directory to the user that rcap runs as"
#define TURN_WAIT_NS (200 * NS_PER_MS)

enum { DIRECTORY_MODE = 0750 };

struct store {
	int fd;
	dev_t device;
	ino_t inode;
	_Atomic unsigned references, member_count;
	pthread_mutex_t recovery;
	struct floor floor;
	struct survey *survey;
	struct reserve reserve;
	char directory[];
};

int store_make_directory(const char *path, struct error *err)
{
	char inside[PATH_MAX];
	int code;

	path_make_parents(path, DIRECTORY_MODE);
	code = mkdir(path, DIRECTORY_MODE) && errno != EEXIST ? errno : 0;
	snprintf(inside, sizeof(inside), "%s/.", path);
	if (!code && faccessat(AT_FDCWD, inside, R_OK | W_OK | X_OK, AT_EACCESS))
		code = errno;
	if (code == EROFS)
		return fail(err, code,
			    "for the service, add it to ReadWritePaths=: systemctl edit rcap",
			    "cannot write in %s", path);
	if (code)
		return fail(err, code, code == EACCES ? GIVE_DIRECTORY : NULL, "cannot write in %s",
			    path);
	return 0;
}

/* A lock on the directory itself leaves no file behind, and ends with the process. */
static int open_directory(struct store *store, bool exclusive, struct error *err)
{
	struct stat status;

	if (access(store->directory, F_OK) && store_make_directory(store->directory, err))
		return -1;
	store->fd = open(store->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (store->fd < 0 || fstat(store->fd, &status))
		return fail(err, errno, errno == EACCES ? GIVE_DIRECTORY : NULL, "cannot open %s",
			    store->directory);
	store->device = status.st_dev;
	store->inode = status.st_ino;
	if (exclusive && flock(store->fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		return fail(err, 0, "stop it, or give each rules file a directory of its own",
			    "%s is in use by another rcap", store->directory);
	return 0;
}

struct store *store_open(const char *directory, bool exclusive, struct error *err)
{
	size_t bytes = strlen(directory) + 1;
	struct store *store = calloc(1, sizeof(*store) + bytes);

	if (!store) {
		fail(err, errno, NULL, "cannot open %s", directory);
		return NULL;
	}
	store->fd = -1;
	store->references = 1;
	pthread_mutex_init(&store->recovery, NULL);
	floor_init(&store->floor);
	reserve_init(&store->reserve);
	memcpy(store->directory, directory, bytes);
	store->survey = survey_new(store->directory, &store->floor);
	if (!store->survey)
		fail(err, errno, NULL, "cannot open %s", directory);
	else if (!open_directory(store, exclusive, err))
		return store;
	store_close(store);
	return NULL;
}

struct store *store_share(struct store *store)
{
	store->references++;
	return store;
}

void store_close(struct store *store)
{
	if (!store || --store->references)
		return;
	if (store->fd >= 0)
		close(store->fd);
	survey_free(store->survey);
	reserve_destroy(&store->reserve);
	free(store);
}

bool store_is_at(const struct store *store, const struct stat *directory)
{
	return store->device == directory->st_dev && store->inode == directory->st_ino;
}

const char *store_directory(const struct store *store)
{
	return store->directory;
}

void store_join(struct store *store, struct floor_member *member)
{
	floor_join(&store->floor, member);
	store->member_count++;
}

void store_leave(struct store *store, struct floor_member *member)
{
	floor_leave(&store->floor, member);
	store->member_count--;
	survey_hasten(store->survey);
}

unsigned store_member_count(const struct store *store)
{
	return store->member_count;
}

struct floor *store_floor(struct store *store)
{
	return &store->floor;
}

struct survey *store_survey(struct store *store)
{
	return store->survey;
}

struct reserve *store_reserve(struct store *store)
{
	return &store->reserve;
}

uint64_t store_free_bytes(const struct store *store)
{
	struct statvfs status;

	if (fstatvfs(store->fd, &status) || !status.f_blocks)
		return UINT64_MAX;
	return (uint64_t)status.f_bavail * status.f_frsize;
}

bool store_begin_recovery(struct store *store)
{
	struct timespec deadline = timespec_from_ns(clock_utc_ns() + TURN_WAIT_NS);

	return !pthread_mutex_timedlock(&store->recovery, &deadline);
}

void store_end_recovery(struct store *store)
{
	pthread_mutex_unlock(&store->recovery);
}
