/*
 * Walks the path a name at a time with O_PATH and O_NOFOLLOW, and follows links itself, so that it
 * can check the owner of each.
 */
#include "base/guard/path.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#define NAME_THE_TARGET "remove the link, or name the file itself"

enum { LINKS_MAX = 40 }; /* the kernel's limit */

struct path_walk {
	uid_t user;
	bool strict; /* check the links among the directories too, and hard links */
	unsigned links;
	bool planted; /* the walk stopped at an untrusted link, which belongs to `planter` */
	uid_t planter;
};

static bool was_root;

void guard_path_stay_strict(void)
{
	was_root |= !geteuid();
}

/* In a user namespace the real root has another uid, which is that of the owner of /. */
static bool is_trusted(const struct path_walk *walk, uid_t owner)
{
	struct stat root;

	return !owner || owner == walk->user || (!stat("/", &root) && owner == root.st_uid);
}

static bool is_in_proc(int directory)
{
	struct statfs system;

	return !fstatfs(directory, &system) && system.f_type == PROC_SUPER_MAGIC;
}

static int walk_from(struct path_walk *walk, int start, const char *path, bool follow, bool last,
		     struct guard_entry *entry);

/* Moves the entry from a link to what it names. */
static int follow_link(struct path_walk *walk, int link, bool last, struct guard_entry *entry)
{
	uid_t owner = entry->status.st_uid;
	int start = entry->directory, result;
	char target[PATH_MAX];
	struct stat end;
	ssize_t bytes;

	/* The text of a link in /proc may be no path at all, such as "pipe:[123]". */
	if (is_in_proc(start)) {
		entry->is_descriptor = true;
		return fstatat(start, entry->name, &entry->status, 0) ? -errno : 0;
	}
	if (++walk->links > LINKS_MAX)
		return -ELOOP;
	if ((bytes = readlinkat(link, "", target, sizeof(target) - 1)) < 0)
		return -errno;
	target[bytes] = '\0';
	result = walk_from(walk, start, target, true, last, entry);
	close(start);
	if (result || !(last || walk->strict) || is_trusted(walk, owner))
		return result;
	end = entry->status;
	if (!entry->exists && fstat(entry->directory, &end))
		return -errno;
	if (end.st_uid == owner)
		return 0;
	walk->planted = true;
	walk->planter = owner;
	return -EPERM;
}

/* The link is read through a descriptor, so its owner and its text belong together. */
static int look_up(struct path_walk *walk, bool follow, bool last, struct guard_entry *entry)
{
	int fd = openat(entry->directory, entry->name, O_PATH | O_NOFOLLOW | O_CLOEXEC), result = 0;

	entry->is_descriptor = false;
	entry->exists = fd >= 0;
	if (fd < 0)
		return errno == ENOENT ? 0 : -errno;
	if (fstat(fd, &entry->status))
		result = -errno;
	else if (follow && S_ISLNK(entry->status.st_mode))
		result = follow_link(walk, fd, last, entry);
	close(fd);
	return result;
}

/* Steps into the directory that the entry names. O_DIRECTORY also triggers an automount. */
static int enter(struct guard_entry *entry)
{
	int fd = openat(entry->directory, entry->name,
			O_PATH | O_DIRECTORY | O_CLOEXEC | (entry->is_descriptor ? 0 : O_NOFOLLOW));

	if (fd < 0)
		return -errno;
	close(entry->directory);
	entry->directory = fd;
	return 0;
}

/* Leaves entry->directory open, or -1, whatever the result. */
static int walk_from(struct path_walk *walk, int start, const char *path, bool follow, bool last,
		     struct guard_entry *entry)
{
	entry->directory = openat(start, *path == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
	if (entry->directory < 0)
		return -errno;
	for (;;) {
		size_t bytes;
		int result;

		path += strspn(path, "/");
		bytes = strcspn(path, "/");
		if (bytes > NAME_MAX)
			return -ENAMETOOLONG;
		snprintf(entry->name, sizeof(entry->name), "%.*s", bytes ? (int)bytes : 1,
			 bytes ? path : ".");
		path += bytes;
		if (!*path)
			return look_up(walk, follow, last, entry);
		if ((result = look_up(walk, true, false, entry)) || (result = enter(entry)))
			return result;
	}
}

/* Nothing says who made a hard link, so it is enough that another user could have. */
static bool may_be_planted_hard_link(const struct path_walk *walk, const struct guard_entry *entry)
{
	const struct stat *file = &entry->status;
	struct stat directory;

	if (!entry->exists || entry->is_descriptor || S_ISDIR(file->st_mode) || file->st_nlink < 2)
		return false;
	return fstat(entry->directory, &directory) || directory.st_mode & (S_IWGRP | S_IWOTH) ||
	       (!is_trusted(walk, directory.st_uid) && directory.st_uid != file->st_uid);
}

int guard_path_find_for(uid_t user, const char *path, bool follow, struct guard_entry *entry,
			struct error *err)
{
	struct path_walk walk = { .user = user, .strict = was_root || !geteuid() };
	int result;

	*entry = (struct guard_entry){ .directory = -1 };
	result = *path ? walk_from(&walk, AT_FDCWD, path, follow, true, entry) : -ENOENT;
	if (walk.planted) {
		error_set(err, 0, NAME_THE_TARGET,
			  "%s leads through a link that belongs to another user (uid %u)", path,
			  walk.planter);
	} else if (result) {
		error_set(err, -result, result == -ENOENT ? "make its directory first" : NULL, "%s",
			  path);
	} else if (follow && walk.strict && may_be_planted_hard_link(&walk, entry)) {
		error_set(err, 0, NAME_THE_TARGET,
			  "%s is a hard link, in a directory that another user may write to", path);
		result = -EPERM;
	}
	if (result && entry->directory >= 0)
		close(entry->directory);
	return result;
}

int guard_path_find(const char *path, bool follow, struct guard_entry *entry, struct error *err)
{
	return guard_path_find_for(geteuid(), path, follow, entry, err);
}
