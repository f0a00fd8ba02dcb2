#include "base/guard/mode.h"

#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL_ATTRIBUTE "system.posix_acl_access"
#define NO_GROUP ((gid_t)-1)
#define NO_OWNER ((uid_t)-1)

/* Who may read every one of a set of files. NO_OWNER and NO_GROUP mean that they differ. */
struct readers {
	uid_t owner;
	gid_t group;
	bool group_reads, others_read;
};

static struct readers sources = { NO_OWNER, NO_GROUP, true, true };
static bool has_source;
static mode_t process_umask;

/* Under an ACL the group's bits are a mask for named users, and say nothing of the group. */
static struct readers readers_of(const struct stat *status, bool has_acl)
{
	return (struct readers){ status->st_uid, has_acl ? NO_GROUP : status->st_gid,
				 status->st_mode & S_IRGRP, status->st_mode & S_IROTH };
}

void guard_mode_add_source(const char *path, const struct stat *status)
{
	bool group_matters = (status->st_mode & (S_IRGRP | S_IROTH)) == S_IRGRP;
	struct readers file =
		readers_of(status, group_matters && getxattr(path, ACL_ATTRIBUTE, NULL, 0) > 0);

	if (file.group_reads && file.others_read)
		return;
	if (!has_source) {
		umask(process_umask = umask(0077)); /* it can be read only by setting it */
		sources = file;
		has_source = true;
	}
	sources.owner = sources.owner == file.owner ? file.owner : NO_OWNER;
	sources.group = sources.group == file.group ? file.group : NO_GROUP;
	sources.group_reads &= file.group_reads;
	sources.others_read &= file.others_read;
}

/*
 * The part of `mode` that a file of this group may have. If it is not the readers' group, nothing
 * is known of who its members are, so only the owner may read, unless everyone may.
 */
static mode_t allowed(const struct readers *readers, mode_t mode, gid_t group)
{
	if (group == NO_GROUP || group != readers->group)
		return readers->group_reads && readers->others_read ? mode : mode & S_IRWXU;
	return mode & (S_IRWXU | (readers->group_reads ? S_IRWXG : 0) |
		       (readers->others_read ? S_IRWXO : 0));
}

mode_t guard_mode_at_creation(mode_t mode)
{
	return allowed(&sources, mode, NO_GROUP);
}

/* Returns the mode that the file may have, after a change of group if that widens it. */
static mode_t join_group(int fd, const struct stat *status, const struct readers *readers,
			 mode_t mode)
{
	gid_t group = status->st_gid;

	if (fgetxattr(fd, ACL_ATTRIBUTE, NULL, 0) > 0)
		group = NO_GROUP;
	else if (allowed(readers, mode, group) != allowed(readers, mode, readers->group) &&
		 !fchown(fd, NO_OWNER, readers->group))
		group = readers->group;
	return allowed(readers, mode, group);
}

/*
 * An owner can always read the file, so only these may keep it: root, this user, the sources'
 * owner, and whoever ran sudo.
 */
static bool may_own(uid_t owner)
{
	const char *sudoer = getenv("SUDO_UID");

	return !owner || owner == geteuid() || owner == sources.owner ||
	       (sudoer && owner == strtoul(sudoer, NULL, 10));
}

/* A new file is never refused: it is this user's, or on a file system that has no modes. */
bool guard_mode_limit(int fd, bool is_new, mode_t mode)
{
	struct stat status;

	if (!has_source)
		return true;
	if (fstat(fd, &status) ||
	    (!is_new && !may_own(status.st_uid) && fchown(fd, geteuid(), NO_GROUP)))
		return false;
	mode = join_group(fd, &status, &sources,
			  is_new ? mode & ~process_umask : status.st_mode & ACCESSPERMS);
	return mode == (status.st_mode & ACCESSPERMS) || !fchmod(fd, mode) || is_new;
}

void guard_mode_copy(int fd, int capture_fd)
{
	struct stat capture, status;
	struct readers readers;

	if (fstat(capture_fd, &capture) || fstat(fd, &status))
		return;
	readers = readers_of(&capture, fgetxattr(capture_fd, ACL_ATTRIBUTE, NULL, 0) > 0);
	fchmod(fd, join_group(fd, &status, &readers, capture.st_mode & DEFFILEMODE));
	/* Only root can change the owner. If that fails, the file is still usable. */
	if (!geteuid() && fchown(fd, capture.st_uid, capture.st_gid))
		return;
}
