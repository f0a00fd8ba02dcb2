#include "writer/retention/hook_mark.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "writer/file/name_glob.h"

#define MARK_SUFFIX ".hook-v1"

enum { MARK_MODE = 0640 };

const char *const hook_suffixes[] = { ".gz", ".zst", ".xz",  ".bz2", ".lz4", ".lzma", ".lz", ".lzo",
				      ".br", ".Z",   ".zip", ".7z",  ".gpg", ".age",  NULL };

/* A name that is too long becomes the empty one, which every call refuses. */
static const char *mark_path(char mark[PATH_MAX], const char *capture)
{
	const char *name = basename(capture);

	if (snprintf(mark, PATH_MAX, "%.*s.%s" MARK_SUFFIX, (int)(name - capture), capture, name) >=
	    PATH_MAX)
		*mark = '\0';
	return mark;
}

/* Whether the path is a mark's, and whose. */
static bool hook_mark_parse(const char *mark, char capture[PATH_MAX])
{
	const char *name = basename(mark);
	int length = (int)strlen(name) - (int)strlen(MARK_SUFFIX);

	if (*name != '.' || length < 2 || strcmp(name + length, MARK_SUFFIX) != 0)
		return false;
	return snprintf(capture, PATH_MAX, "%.*s%.*s", (int)(name - mark), mark, length - 1,
			name + 1) < PATH_MAX;
}

void hook_mark_set(const char *capture)
{
	char mark[PATH_MAX];
	int fd = guard_open(mark_path(mark, capture), FILE_SIDECAR, GUARD_NEW, MARK_MODE, NULL);

	if (fd >= 0)
		close(fd);
}

bool hook_mark_exists(const char *capture)
{
	char mark[PATH_MAX];
	struct stat status;

	return !lstat(mark_path(mark, capture), &status);
}

bool hook_mark_clear(const char *capture)
{
	char mark[PATH_MAX];

	return !guard_remove(mark_path(mark, capture), (struct guard_cause){ .kind = FILE_SIDECAR },
			     NULL);
}

int hook_mark_open(const char *capture)
{
	char mark[PATH_MAX];
	int fd = open(mark_path(mark, capture), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

/* It is flock(), since the lock of guard_open() would keep retention from removing the mark. */
bool hook_mark_try_lock(int fd)
{
	return !flock(fd, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK;
}

int hook_mark_lock(const char *capture)
{
	int fd = hook_mark_open(capture);
	struct stat status;
	int result;

	if (fd < 0)
		return fd;
	if (!hook_mark_try_lock(fd))
		result = -EWOULDBLOCK;
	else if (!fstat(fd, &status) && !status.st_nlink) /* its last holder removed it */
		result = -ENOENT;
	else
		return fd;
	close(fd);
	return result;
}

void hook_mark_unlock(int fd, const char *capture, bool done)
{
	struct stat held, named;
	char mark[PATH_MAX];

	if (done && !fstat(fd, &held) && !lstat(mark_path(mark, capture), &named) &&
	    held.st_ino == named.st_ino)
		hook_mark_clear(capture);
	close(fd);
}

bool hook_has_compressed(const char *capture)
{
	char path[PATH_MAX];
	struct stat status;

	for (const char *const *suffix = hook_suffixes; *suffix; suffix++)
		if (snprintf(path, sizeof(path), "%s%s", capture, *suffix) < PATH_MAX &&
		    !lstat(path, &status))
			return true;
	return false;
}

/* In a directory that others may write, a mark of theirs must not start our program. */
static bool is_our_mark(const char *mark)
{
	struct stat status;

	return !lstat(mark, &status) && S_ISREG(status.st_mode) &&
	       (status.st_uid == geteuid() || !status.st_uid);
}

static void resume(const char *capture, const struct hook_queue *queue)
{
	int fd = hook_mark_lock(capture);
	bool gone = access(capture, F_OK) && errno == ENOENT;

	if (fd == -EWOULDBLOCK || fd == -ENOENT) /* the launcher of a killed rcap goes on */
		return;
	if (fd >= 0)
		hook_mark_unlock(fd, capture, gone);
	if (!gone)
		queue->submit(queue->context, capture);
	else if (!hook_has_compressed(capture))
		queue->miss(queue->context, capture);
}

void hook_marks_resume(const char *path, bool dated,
		       bool (*is_ours)(const void *context, const char *capture),
		       const void *context, const struct hook_queue *queue)
{
	glob_t found = name_glob(path, dated, ".*" MARK_SUFFIX);
	char capture[PATH_MAX];

	for (size_t i = 0; i < found.gl_pathc; i++)
		if (hook_mark_parse(found.gl_pathv[i], capture) && is_ours(context, capture) &&
		    is_our_mark(found.gl_pathv[i]))
			resume(capture, queue);
	globfree(&found);
}
