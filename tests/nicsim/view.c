#include "view.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

/* Nothing can be added to sysfs itself, so the adapter's files lie in the copy of /sys/class. */
#define HIDDEN "/sys/class/.nicsim"
#define PCI HIDDEN "/0000:03:00.0"
#define IBDEV PCI "/infiniband/mlx5_0"
#define UVERBS PCI "/infiniband_verbs/uverbs0"
#define OUT_OF_BUFFER IBDEV "/ports/1/hw_counters/out_of_buffer"

/* The mount API of Linux 5.2, which glibc 2.28 does not know. */
enum { CALL_OPEN_TREE = 428, CALL_MOVE_MOUNT = 429 };
enum { TREE_CLONE = 1, TREE_RECURSIVE = 0x8000, MOVE_FROM_FD = 4 };

static const char *const trees[] = { "/sys", "/dev" };

static const struct entry {
	const char *path, *text;
} files[] = {
	{ "/sys/class/infiniband_verbs/abi_version", "6" },
	{ PCI "/vendor", "0x15b3" },
	{ PCI "/device", "0x1017" },
	{ PCI "/numa_node", "0" },
	{ PCI "/modalias", "pci:v000015B3d00001017sv000015B3sd00000000bc02sc00i00" },
	{ UVERBS "/abi_version", "1" },
	{ UVERBS "/dev", "1:3" },
	{ UVERBS "/ibdev", "mlx5_0" },
	{ IBDEV "/node_type", "1: CA" },
	{ IBDEV "/node_guid", "0200:00ff:fe00:0001" },
	{ IBDEV "/board_id", "MODEL" },
	{ IBDEV "/fw_ver", "16.35.0" },
	{ IBDEV "/ports/1/link_layer", "Ethernet" },
	{ IBDEV "/ports/1/gids/0", "fe80:0000:0000:0000:0000:00ff:fe00:0001" },
	{ IBDEV "/ports/1/gid_attrs/types/0", "RoCE v2" },
	{ IBDEV "/ports/1/pkeys/0", "0xffff" },
	{ OUT_OF_BUFFER, "0" },
};

static const struct entry links[] = {
	{ "/sys/class/infiniband/mlx5_0", IBDEV },
	{ "/sys/class/infiniband_verbs/uverbs0", UVERBS },
	{ IBDEV "/device", PCI },
	{ UVERBS "/device", PCI },
	{ PCI "/driver", HIDDEN "/mlx5_core" },
	{ PCI "/local_cpulist", "/sys/devices/system/cpu/online" },
};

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
	fd = (int)must(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0444), "cannot make %s", path);
	must(dprintf(fd, "%s\n", text), "cannot write %s", path);
	close(fd);
}

static void link_make(const char *path, const char *target)
{
	parents_make(path);
	must(symlink(target, path), "cannot make %s", path);
}

static void bind_mount(const char *source, const char *target)
{
	must(mount(source, target, NULL, MS_BIND | MS_REC, NULL), "cannot mount on %s", target);
}

/* Makes source, which may be of any type, appear at target too. */
static void entry_mirror(const char *source, const char *target)
{
	char text[PATH_MAX] = "";
	struct stat status;

	if (lstat(source, &status))
		return;
	if (S_ISLNK(status.st_mode)) {
		must(readlink(source, text, sizeof(text) - 1), "cannot read %s", source);
		link_make(target, text);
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

/* Covers a directory with a writable one that has the same entries, less any real RDMA ones. */
static void directory_cover(const char *path)
{
	char source[PATH_MAX], target[PATH_MAX];
	DIR *directory = opendir(path);
	const struct dirent *entry;

	if (!directory) {
		must(-1, "cannot read %s", path);
		return;
	}
	must(mount("nicsim", path, "tmpfs", MS_NOSUID, "mode=755"), "cannot mount on %s", path);
	while ((entry = readdir(directory))) {
		if (entry->d_name[0] == '.' || strstr(entry->d_name, "infiniband"))
			continue;
		snprintf(source, sizeof(source), "/proc/self/fd/%d/%s", dirfd(directory),
			 entry->d_name);
		snprintf(target, sizeof(target), "%s/%s", path, entry->d_name);
		entry_mirror(source, target);
	}
	closedir(directory);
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

static void netdev_attach(const char *netdev)
{
	char directory[64], path[PATH_MAX];

	snprintf(directory, sizeof(directory), "/sys/devices/virtual/net/%s", netdev);
	directory_cover(directory);
	snprintf(path, sizeof(path), "%s/device", directory);
	link_make(path, PCI);
	snprintf(path, sizeof(path), PCI "/net/%s", netdev);
	link_make(path, directory);
}

void view_build(struct view *view, const char *netdev)
{
	mode_t mask = umask(0);

	mounts_unshare();
	sysfs_remount();
	directory_cover("/sys/class");
	for (size_t i = 0; i < COUNT_OF(files); i++)
		file_make(files[i].path, files[i].text);
	for (size_t i = 0; i < COUNT_OF(links); i++)
		link_make(links[i].path, links[i].text);
	parents_make(HIDDEN "/mlx5_core/");
	netdev_attach(netdev);
	directory_cover("/dev");
	parents_make("/dev/infiniband/");
	entry_mirror("/dev/null", "/dev/infiniband/uverbs0");
	view->out_of_buffer_fd =
		(int)must(open(OUT_OF_BUFFER, O_WRONLY | O_CLOEXEC), "cannot open " OUT_OF_BUFFER);
	umask(mask);
}

/* In place, since a reader of sysfs may keep the file open. */
void view_show_out_of_buffer(const struct view *view, uint32_t count)
{
	char text[16] = "";
	int length = snprintf(text, sizeof(text), "%u\n", count);

	must(pwrite(view->out_of_buffer_fd, text, length, 0), "cannot write " OUT_OF_BUFFER);
	must(ftruncate(view->out_of_buffer_fd, length), "cannot write " OUT_OF_BUFFER);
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
	must(setns(fds[COUNT_OF(trees)], CLONE_NEWNET), "cannot enter the network namespace");
}
