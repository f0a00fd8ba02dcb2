#include "engine/process/preopen.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "base/guard/path.h"

enum { DIRECTORY_MODE = 0750, PARENT_MODE = 0755 };

/* Some file systems have no owners to change, and the file is no less usable there. */
static int give(int fd, const char *path, const struct identity *identity, struct error *err)
{
	if (fchown(fd, identity->uid, identity->gid) && errno != EPERM && errno != EOPNOTSUPP &&
	    errno != ENOSYS)
		return fail(err, errno, NULL, "cannot give %s to %s", path, identity->name);
	return 0;
}

int preopen_file(const char *path, const struct identity *identity, bool give_away, int *fd,
		 struct error *err)
{
	struct stat status;

	*fd = -1;
	if (identity_may_write(identity, (struct destination){ .path = path }))
		return 0;
	if ((*fd = guard_open(path, FILE_CAPTURE, GUARD_ANY, DEFFILEMODE, err)) < 0)
		return -1;
	if (fstat(*fd, &status))
		return fail(err, errno, NULL, "%s", path);
	return give_away && S_ISREG(status.st_mode) ? give(*fd, path, identity, err) : 0;
}

/*
 * Makes one directory, if its parent is root's; `owner` may be NULL. It changes the mode and the
 * owner only of what it has just made, so another user's directory is never given away.
 */
static int make_one(const char *path, const struct identity *owner, struct error *err)
{
	struct guard_entry entry;
	struct stat parent;
	int fd = -1, result = 0;

	if (guard_path_find(path, false, &entry, err))
		return 0;
	if (!entry.exists && !fstat(entry.directory, &parent) && !parent.st_uid &&
	    !mkdirat(entry.directory, entry.name, 0700))
		fd = openat(entry.directory, entry.name,
			    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	close(entry.directory);
	if (fd < 0)
		return 0;
	fchmod(fd, owner ? DIRECTORY_MODE : PARENT_MODE);
	if (owner)
		result = give(fd, path, owner, err);
	close(fd);
	return result;
}

int preopen_directory(const char *path, const struct identity *identity, struct error *err)
{
	char start[PATH_MAX];

	if (!identity->is_service)
		return 0;
	for (const char *end = path; *end;) {
		end += strspn(end, "/");
		end += strcspn(end, "/");
		snprintf(start, sizeof(start), "%.*s", (int)(end - path), path);
		end += strspn(end, "/");
		if (make_one(start, *end ? NULL : identity, err))
			return -1;
	}
	return 0;
}
