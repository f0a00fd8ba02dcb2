/* The adapter's files in the view: its PCI functions, RDMA devices and interfaces. */
#ifndef NICSIM_HOST_SYSFS_H
#define NICSIM_HOST_SYSFS_H

#include <dirent.h>
#include <stdbool.h>
#include <sys/sysmacros.h>

#include "tests/nicsim/card/switches.h"

/* The nodes have the numbers of /dev/null and /dev/zero. A first command makes a context. */
#define NODE_NUMBER makedev(1, 3)
#define IDLE_NODE_NUMBER makedev(1, 5)
#define NODE_GUID 0x020000fffe000001ull /* the idle device has the next one */

/* An interface's directory, covered by a copy that has room for `device`. */
struct covered {
	DIR *real; /* NULL while there is none */
	char path[64];
};

struct sysfs {
	const int64_t *switches;
	struct covered netdev, sibling;
	int out_of_buffer_fd; /* -1 while there is no such counter */
};

/* Needs the view. The sibling, which may be NULL, is the first function's interface. */
void sysfs_init(struct sysfs *sysfs, const int64_t switches[SWITCHES], const char *sibling);

/* The interface must exist during both. Its PCI function comes and goes with it. */
void sysfs_add_netdev(struct sysfs *sysfs, const char *name);
void sysfs_remove_netdev(struct sysfs *sysfs);

/* Copies the links to bonds, bridges and VLAN devices that have come or gone. */
void sysfs_follow_uppers(const struct sysfs *sysfs);

/* Gives an interface a bond's files, naming its present lower ones. False if it has none. */
bool sysfs_show_as_bond(const char *name);

void sysfs_add_rdma(struct sysfs *sysfs);
void sysfs_remove_rdma(struct sysfs *sysfs);

void sysfs_show_out_of_buffer(const struct sysfs *sysfs, uint32_t count);

#endif
