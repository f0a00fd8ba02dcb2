#include "writer/file/fifo.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/guard/path.h"
#include "base/units.h"

#define ACL_NAME "system.posix_acl_access"

enum {
	FIFO_MODE = 0660, /* the umask has the last word */
	PRIVATE_MODE = 0600,
	GROUP_MODE = 0640,
	GROUP_ENTRY_BYTES = 256 * 1024, /* with the names of its members */
};

static int find_group(const char *name, gid_t *gid, struct error *err)
{
	char *space = malloc(GROUP_ENTRY_BYTES);
	struct group entry, *found = NULL;
	int code = space ? getgrnam_r(name, &entry, space, GROUP_ENTRY_BYTES, &found) : ENOMEM;
	uint64_t number = found ? found->gr_gid : 0;

	free(space);
	if (!found && !parse_count(name, 0, UINT32_MAX - 1, &number))
		return fail(err, code, "make it with groupadd --system", "cannot find the group %s",
			    name);
	*gid = (gid_t)number;
	return 0;
}

/* The owner may set an ACL for any group, while chown() needs membership or a capability. */
static int grant_by_acl(const char *path, gid_t gid)
{
	const uint32_t none = (uint32_t)ACL_UNDEFINED_ID;
	const struct {
		struct posix_acl_xattr_header head;
		struct posix_acl_xattr_entry entries[5];
	} acl = { { htole32(POSIX_ACL_XATTR_VERSION) },
		  { { htole16(ACL_USER_OBJ), htole16(ACL_READ | ACL_WRITE), none },
		    { htole16(ACL_GROUP_OBJ), 0, none },
		    { htole16(ACL_GROUP), htole16(ACL_READ), htole32(gid) },
		    { htole16(ACL_MASK), htole16(ACL_READ), none },
		    { htole16(ACL_OTHER), 0, none } } };

	return setxattr(path, ACL_NAME, &acl, sizeof(acl), 0);
}

/*
 * Lets the group read the FIFO. `fd` is an O_PATH descriptor, which fchmod() and fsetxattr()
 * refuse, so they go through /proc. Returns 0, or -1 with errno.
 */
static int grant(int fd, const struct stat *status, gid_t gid)
{
	char path[sizeof("/proc/self/fd/2147483647")];

	if (status->st_uid != geteuid()) {
		errno = EPERM;
		return status->st_gid == gid && status->st_mode & S_IRGRP ? 0 : -1;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (status->st_gid != gid && fchownat(fd, "", (uid_t)-1, gid, AT_EMPTY_PATH))
		return grant_by_acl(path, gid);
	removexattr(path, ACL_NAME); /* of an earlier group */
	return chmod(path, GROUP_MODE);
}

static bool acl_lets_search(const char *directory, gid_t gid)
{
	struct {
		struct posix_acl_xattr_header head;
		struct posix_acl_xattr_entry entries[256];
	} acl;
	ssize_t bytes = getxattr(directory, ACL_NAME, &acl, sizeof(acl));

	for (ssize_t i = 0; i < bytes / (ssize_t)sizeof(*acl.entries); i++)
		if (le16toh(acl.entries[i].e_tag) == ACL_GROUP &&
		    le32toh(acl.entries[i].e_id) == gid)
			return le16toh(acl.entries[i].e_perm) & ACL_EXECUTE;
	return false;
}

static bool lets_search(const char *directory, gid_t gid)
{
	struct stat status;

	return stat(directory, &status) ||
	       status.st_mode & (status.st_gid == gid ? S_IXGRP : S_IXOTH) ||
	       acl_lets_search(directory, gid);
}

/* Fails if a directory above the FIFO would keep the group out. */
static int check_way(const char *path, const char *group, gid_t gid, struct error *err)
{
	char directory[PATH_MAX], *slash;

	if (!realpath(path, directory))
		return 0;
	while ((slash = strrchr(directory, '/')) > directory) {
		*slash = '\0';
		if (!lets_search(directory, gid))
			return fail(err, 0,
				    "put the FIFO elsewhere, or let the group pass: "
				    "setfacl -m g:GROUP:x DIRECTORY",
				    "group %s cannot reach %s, since it may not enter %s", group,
				    path, directory);
	}
	return 0;
}

/* Returns an O_PATH descriptor, or -1. */
static int find_or_make(const char *path, mode_t mode, struct error *err)
{
	struct guard_entry entry;
	int fd = -1, result = guard_path_find(path, true, &entry, err);

	if (result == -EPERM)
		return -1;
	if (!result &&
	    (entry.exists || !mkfifoat(entry.directory, entry.name, mode) || errno == EEXIST))
		fd = openat(entry.directory, entry.name,
			    O_PATH | O_CLOEXEC | (entry.is_descriptor ? 0 : O_NOFOLLOW));
	if (fd < 0)
		fail(err, result ? -result : errno,
		     "make it with mkfifo, for the user that rcap runs as",
		     "cannot make the FIFO %s", path);
	if (!result)
		close(entry.directory);
	return fd;
}

static int check_and_grant(int fd, const char *path, const char *group, gid_t gid,
			   struct error *err)
{
	struct stat status;

	if (fstat(fd, &status) || !S_ISFIFO(status.st_mode))
		return fail(err, 0, "remove it, or choose another path", "%s is not a FIFO", path);
	if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS))
		return fail(err, errno, "let the user that rcap runs as write it",
			    "cannot write the FIFO %s", path);
	if (group && check_way(path, group, gid, err))
		return -1;
	if (group && grant(fd, &status, gid))
		return fail(err, errno,
			    "as root, give it to the user that rcap runs as and to that group: "
			    "chown USER:GROUP FIFO",
			    "cannot let group %s read the FIFO %s", group, path);
	return 0;
}

int fifo_make(const char *path, const char *group, struct error *err)
{
	gid_t gid = 0;
	int fd, result;

	if (group && find_group(group, &gid, err))
		return -1;
	fd = find_or_make(path, group ? PRIVATE_MODE : FIFO_MODE, err);
	if (fd < 0)
		return -1;
	result = check_and_grant(fd, path, group, gid, err);
	close(fd);
	return result;
}
