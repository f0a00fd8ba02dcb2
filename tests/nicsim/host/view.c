#include "tests/nicsim/host/view.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The mount API of Linux 5.2, which glibc 2.28 does not know. */
enum { CALL_OPEN_TREE = 428, CALL_MOVE_MOUNT = 429 };
enum { TREE_CLONE = 1, TREE_RECURSIVE = 0x8000, MOVE_FROM_FD = 4 };

static const char *const trees[] = { "/sys", "/dev" };

static void parents_make(const char *path)
{
	char parent[PATH_MAX];

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(slash - path), path);
		if (access(parent, F_OK))
			must(mkdir(parent, 0755), "cannot make %s", parent);
	}
}

static void file_make(const char *path, const char *text)
{
	int fd;

	parents_make(path);
	fd = (int)must(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0444), "cannot make %s",
		       path);
	must(dprintf(fd, "%s\n", text), "cannot write %s", path);
	close(fd);
}

void view_write(const char *directory, const char *name, const char *format, ...)
{
	char path[PATH_MAX], text[128];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	snprintf(path, sizeof(path), "%s/%s", directory, name);
	file_make(path, text);
}

static void link_make(const char *path, const char *target)
{
	char old[PATH_MAX] = "";

	if (readlink(path, old, sizeof(old) - 1) > 0 && !strcmp(old, target))
		return;
	parents_make(path);
	unlink(path);
	must(symlink(target, path), "cannot make %s", path);
}

void view_link(const char *directory, const char *name, const char *target)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	link_make(path, target);
}

static int entry_remove(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	return walk->level ? remove(path) : 0;
}

void view_empty(const char *directory)
{
	if (nftw(directory, entry_remove, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) && errno != ENOENT)
		must(-1, "cannot empty %s", directory);
}

static void bind_mount(const char *source, const char *target)
{
	/* An interface's entries can go at any time. */
	if (mount(source, target, NULL, MS_BIND | MS_REC, NULL) && errno != ENOENT)
		must(-1, "cannot mount on %s", target);
}

/* Makes source, which may be of any type, appear at target too. */
static void entry_mirror(const char *source, const char *target)
{
	char text[PATH_MAX] = "";
	struct stat status;

	if (lstat(source, &status))
		return;
	if (S_ISLNK(status.st_mode)) {
		if (readlink(source, text, sizeof(text) - 1) > 0)
			link_make(target, text);
	} else if (!access(target, F_OK)) {
		return;
	} else if (S_ISDIR(status.st_mode)) {
		must(mkdir(target, 0755), "cannot make %s", target);
		bind_mount(source, target);
	} else if (S_ISCHR(status.st_mode) && !mknod(target, status.st_mode, status.st_rdev)) {
		/* Better than a mount: /dev/ptmx works only beside its own pts directory. */
		must(chown(target, status.st_uid, status.st_gid), "cannot set up %s", target);
	} else {
		file_make(target, "");
		bind_mount(source, target);
	}
}

void view_mirror(DIR *real, const char *directory, const char *name)
{
	char source[PATH_MAX], target[PATH_MAX];

	snprintf(source, sizeof(source), "/proc/self/fd/%d/%s", dirfd(real), name);
	snprintf(target, sizeof(target), "%s/%s", directory, name);
	entry_mirror(source, target);
}

void view_unmirror(const char *directory, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
	remove(path);
}

void view_add_node(const char *name, const char *like)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/dev/infiniband/%s", name);
	parents_make(path);
	entry_mirror(like, path);
}

void view_add_clock(void)
{
	view_unmirror("/dev", "ptp0");
	must(mknod("/dev/ptp0", S_IFCHR | 0600, CLOCK_NODE_NUMBER), "cannot make /dev/ptp0");
}

/* Any real RDMA entries are left out. */
DIR *view_cover(const char *directory)
{
	DIR *real = opendir(directory);
	const struct dirent *entry;

	if (!real)
		err(EXIT_OWN_FAILURE, "cannot read %s", directory);
	must(mount("nicsim", directory, "tmpfs", MS_NOSUID, "mode=755"), "cannot mount on %s",
	     directory);
	while ((entry = readdir(real)))
		if (entry->d_name[0] != '.' && !strstr(entry->d_name, "infiniband"))
			view_mirror(real, directory, entry->d_name);
	return real;
}

static void mounts_unshare(void)
{
	must(unshare(CLONE_NEWNS), "cannot make a mount namespace (run as root)");
	must(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "cannot make the mounts private");
}

/* After a bare unshare, /sys still shows the network namespace that was left. */
static void sysfs_remount(void)
{
	int old = (int)must(open("/sys/fs", O_PATH | O_CLOEXEC), "cannot open /sys/fs");
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", old);
	if (!mount("sysfs", "/sys", "sysfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
		bind_mount(path, "/sys/fs");
	else if (errno != EBUSY) /* which means that it is the right one already */
		must(-1, "cannot mount sysfs");
	close(old);
}

static void trees_propagate(unsigned long how)
{
	for (size_t i = 0; i < COUNT_OF(trees); i++)
		must(mount(NULL, trees[i], NULL, MS_REC | how, NULL), "cannot set up %s", trees[i]);
}

void view_build(void)
{
	mounts_unshare();
	sysfs_remount();
	closedir(view_cover("/sys/class"));
	closedir(view_cover("/dev"));
	trees_propagate(MS_SHARED);
}

void view_export(int fds[VIEW_FDS])
{
	for (size_t i = 0; i < COUNT_OF(trees); i++)
		fds[i] = (int)must(syscall(CALL_OPEN_TREE, AT_FDCWD, trees[i],
					   TREE_CLONE | TREE_RECURSIVE | O_CLOEXEC),
				   "cannot copy the mounts of %s", trees[i]);
	fds[COUNT_OF(trees)] = (int)must(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC),
					 "cannot open the network namespace");
}

void view_import(const int fds[VIEW_FDS])
{
	mounts_unshare();
	for (size_t i = 0; i < COUNT_OF(trees); i++)
		must(syscall(CALL_MOVE_MOUNT, fds[i], "", AT_FDCWD, trees[i], MOVE_FROM_FD),
		     "cannot mount on %s", trees[i]);
	trees_propagate(MS_SLAVE);
	must(setns(fds[COUNT_OF(trees)], CLONE_NEWNET), "cannot enter the network namespace");
}
