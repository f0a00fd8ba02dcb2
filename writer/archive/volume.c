#include "writer/archive/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/path.h"

#define GIVE_DIRECTORY "give the directory to the user that rcap runs as"

enum { DIRECTORY_MODE = 0750 };

int volume_make_directory(const char *path, struct error *err)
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
static int open_directory(struct volume *volume, bool exclusive, struct error *err)
{
	struct stat status;

	if (access(volume->directory, F_OK) && volume_make_directory(volume->directory, err))
		return -1;
	volume->fd = open(volume->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (volume->fd < 0 || fstat(volume->fd, &status))
		return fail(err, errno, errno == EACCES ? GIVE_DIRECTORY : NULL, "cannot open %s",
			    volume->directory);
	volume->device = status.st_dev;
	volume->inode = status.st_ino;
	if (exclusive && flock(volume->fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		return fail(err, 0, "stop it, or give each rules file a directory of its own",
			    "%s is in use by another rcap", volume->directory);
	return 0;
}

struct volume *volume_open(const char *directory, bool exclusive, struct error *err)
{
	size_t bytes = strlen(directory) + 1;
	struct volume *volume = calloc(1, sizeof(*volume) + bytes);

	if (!volume) {
		fail(err, errno, NULL, "cannot open %s", directory);
		return NULL;
	}
	volume->fd = -1;
	volume->references = 1;
	pthread_mutex_init(&volume->recovery, NULL);
	floor_init(&volume->floor);
	reserve_init(&volume->reserve);
	memcpy(volume->directory, directory, bytes);
	volume->survey = survey_new(volume->directory, &volume->floor);
	if (!volume->survey)
		fail(err, errno, NULL, "cannot open %s", directory);
	else if (!open_directory(volume, exclusive, err))
		return volume;
	volume_close(volume);
	return NULL;
}

struct volume *volume_share(struct volume *volume)
{
	volume->references++;
	return volume;
}

void volume_close(struct volume *volume)
{
	if (!volume || --volume->references)
		return;
	if (volume->fd >= 0)
		close(volume->fd);
	survey_free(volume->survey);
	reserve_destroy(&volume->reserve);
	free(volume);
}

bool volume_is_at(const struct volume *volume, const struct stat *directory)
{
	return volume->device == directory->st_dev && volume->inode == directory->st_ino;
}

void volume_join(struct volume *volume, struct floor_member *member)
{
	floor_join(&volume->floor, member);
	volume->member_count++;
}

void volume_leave(struct volume *volume, struct floor_member *member)
{
	floor_leave(&volume->floor, member);
	volume->member_count--;
	survey_request_round(volume->survey);
}

uint64_t volume_free_bytes(const struct volume *volume)
{
	struct statvfs status;

	if (fstatvfs(volume->fd, &status) || !status.f_blocks)
		return UINT64_MAX;
	return (uint64_t)status.f_bavail * status.f_frsize;
}
