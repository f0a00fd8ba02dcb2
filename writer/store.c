#include "writer/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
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
/* Some file systems, such as XFS, show the space of a removed file only a little later. */
#define FREED_SHOWS_NS NS_PER_S
#define TURN_WAIT_NS (200 * NS_PER_MS)

enum { DIRECTORY_MODE = 0750 };

struct store {
	int fd;
	dev_t device;
	ino_t inode;
	_Atomic unsigned references, member_count;
	pthread_mutex_t recovery;
	pthread_mutex_t lock; /* taken before a shelf's */
	LIST_HEAD(, store_member) members;
	uint64_t credit_bytes, credit_until_ns; /* freed above the floor, and not yet used */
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
	pthread_mutex_init(&store->lock, NULL);
	memcpy(store->directory, directory, bytes);
	if (!open_directory(store, exclusive, err))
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

void store_join(struct store *store, struct store_member *member, struct shelf *shelf)
{
	member->shelf = shelf;
	pthread_mutex_lock(&store->lock);
	LIST_INSERT_HEAD(&store->members, member, link);
	store->member_count++;
	pthread_mutex_unlock(&store->lock);
}

void store_leave(struct store *store, struct store_member *member)
{
	pthread_mutex_lock(&store->lock);
	LIST_REMOVE(member, link);
	store->member_count--;
	pthread_mutex_unlock(&store->lock);
}

unsigned store_member_count(const struct store *store)
{
	return store->member_count;
}

uint64_t store_capacity_bytes(const struct store *store)
{
	struct statvfs status;

	if (fstatvfs(store->fd, &status) || !status.f_blocks)
		return UINT64_MAX;
	return (uint64_t)status.f_blocks * status.f_frsize;
}

uint64_t store_free_bytes(const struct store *store)
{
	struct statvfs status;

	if (fstatvfs(store->fd, &status) || !status.f_blocks)
		return UINT64_MAX; /* a disk that cannot say is no reason to remove anything */
	return (uint64_t)status.f_bavail * status.f_frsize;
}

static struct shelf *shelf_with_oldest_file(const struct store *store)
{
	const struct store_member *member = LIST_FIRST(&store->members);
	uint64_t oldest_ns = TIME_NEVER;
	struct shelf *oldest = NULL;

	for (; member; member = LIST_NEXT(member, link)) {
		uint64_t time_ns = shelf_oldest_written_ns(member->shelf);

		if (time_ns < oldest_ns) {
			oldest_ns = time_ns;
			oldest = member->shelf;
		}
	}
	return oldest;
}

static bool free_up(struct store *store, uint64_t floor_bytes, uint64_t bytes)
{
	uint64_t have_bytes = store_free_bytes(store);

	if (clock_steady_ns() < store->credit_until_ns)
		have_bytes = MAX(have_bytes, floor_bytes + store->credit_bytes);
	while (have_bytes < floor_bytes + bytes) {
		struct shelf *shelf = shelf_with_oldest_file(store);

		if (!shelf) {
			store->credit_until_ns = 0;
			return false;
		}
		have_bytes += shelf_remove_oldest(shelf);
		store->credit_until_ns = clock_steady_ns() + FREED_SHOWS_NS;
	}
	store->credit_bytes = have_bytes - floor_bytes - bytes;
	return true;
}

int store_keep_floor(struct store *store, uint64_t floor_bytes, uint64_t bytes, struct error *err)
{
	bool kept;

	pthread_mutex_lock(&store->lock);
	kept = free_up(store, floor_bytes, bytes);
	pthread_mutex_unlock(&store->lock);
	if (kept)
		return 0;
	return fail(err, 0, NULL,
		    "%s is down to its floor of %" PRIu64
		    " free bytes, with no file left to remove",
		    store->directory, floor_bytes);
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
