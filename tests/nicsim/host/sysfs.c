#include "tests/nicsim/host/sysfs.h"

#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/nicsim/card/eswitch.h"
#include "tests/nicsim/host/pci.h"
#include "tests/nicsim/host/view.h"
#include "tests/nicsim/support.h"

/* Nothing can be added to sysfs itself, so the adapter's files lie in the copy of /sys/class. */
#define HIDDEN "/sys/class/.nicsim"
#define BRIDGE HIDDEN "/0000:00:02.0"
#define FIRST_FUNCTION BRIDGE "/0000:03:00.0"
#define SECOND_FUNCTION BRIDGE "/0000:03:00.1"
#define VIRTUAL_FUNCTION BRIDGE "/0000:03:00.2"
#define SUB_FUNCTION FIRST_FUNCTION "/mlx5_core.sf.2"

enum { PATH_BYTES = 128 };

struct rdma_device {
	const char *function, *name, *uverbs;
	bool is_idle;
};

static const char *own_function(const struct sysfs *sysfs)
{
	if (sysfs->switches[SW_SF])
		return SUB_FUNCTION;
	if (sysfs->switches[SW_VF])
		return VIRTUAL_FUNCTION;
	return sysfs->sibling.real ? SECOND_FUNCTION : FIRST_FUNCTION;
}

static void function_add(const struct sysfs *sysfs, const char *function, bool is_virtual)
{
	unsigned part = is_virtual ? 0x1018 : 0x1017;

	view_write(function, "vendor", "0x15b3");
	view_write(function, "device", "%#x", part);
	view_write(function, "numa_node", "0");
	view_write(function, "modalias", "pci:v000015B3d%08Xsv000015B3sd00000000bc02sc00i00", part);
	view_link(function, "driver", HIDDEN "/mlx5_core");
	view_link(function, "local_cpulist", "/sys/devices/system/cpu/online");
	pci_show_function(function, sysfs->switches, is_virtual);
}

/* An auxiliary device, which has none of a PCI function's files (Linux sf/dev/dev.c). */
static void sub_function_add(void)
{
	view_write(SUB_FUNCTION, "sfnum", "88");
	/* Really auxiliary:mlx5_core.sf. libibverbs knows it by RDMA netlink, which is not
	 * modelled. */
	view_write(SUB_FUNCTION, "modalias",
		   "pci:v000015B3d00001017sv000015B3sd00000000bc02sc00i00");
	view_write(HIDDEN "/mlx5_core.sf", "uevent", "%s", "");
	view_link(SUB_FUNCTION, "driver", HIDDEN "/mlx5_core.sf");
}

static void netdev_cover(struct covered *covered, const char *name, const char *function)
{
	char net[PATH_BYTES];

	snprintf(covered->path, sizeof(covered->path), "/sys/devices/virtual/net/%s", name);
	covered->real = view_cover(covered->path);
	view_link(covered->path, "device", function);
	snprintf(net, sizeof(net), "%s/net", function);
	view_link(net, name, covered->path);
}

void sysfs_init(struct sysfs *sysfs, const int64_t switches[SWITCHES], const char *sibling)
{
	*sysfs = (struct sysfs){ .switches = switches, .out_of_buffer_fd = -1 };
	view_write("/sys/class/infiniband_verbs", "abi_version", "6");
	view_write(HIDDEN "/mlx5_core", "uevent", "%s", "");
	if (!switches[SW_NO_PHYSFN]) {
		pci_show_bridge(BRIDGE, switches);
		function_add(sysfs, FIRST_FUNCTION, false);
	}
	if (switches[SW_VF] && !switches[SW_NO_PHYSFN]) {
		view_write(FIRST_FUNCTION, "sriov_numvfs", "1");
		view_link(FIRST_FUNCTION, "virtfn0", VIRTUAL_FUNCTION);
	}
	if (sibling)
		netdev_cover(&sysfs->sibling, sibling, FIRST_FUNCTION);
}

void sysfs_add_netdev(struct sysfs *sysfs, const char *name)
{
	const char *function = own_function(sysfs);
	char path[PATH_BYTES];

	if (sysfs->switches[SW_SF])
		sub_function_add();
	else
		function_add(sysfs, function, sysfs->switches[SW_VF]);
	if (sysfs->switches[SW_VF] && !sysfs->switches[SW_NO_PHYSFN])
		view_link(function, "physfn", FIRST_FUNCTION);
	netdev_cover(&sysfs->netdev, name, function);
	if (sysfs->switches[SW_SECOND_PORT]) {
		snprintf(path, sizeof(path), "%s/dev_port", sysfs->netdev.path);
		must(umount2(path, 0), "cannot uncover %s", path);
		view_write(sysfs->netdev.path, "dev_port", "1");
	}
}

void sysfs_remove_netdev(struct sysfs *sysfs)
{
	if (!sysfs->netdev.real)
		return;
	closedir(sysfs->netdev.real);
	sysfs->netdev.real = NULL;
	umount2(sysfs->netdev.path, MNT_DETACH); /* gone already if the interface was deleted */
	view_empty(own_function(sysfs));
	rmdir(own_function(sysfs));
}

static bool names_upper(const char *name)
{
	return !strcmp(name, "master") || !strncmp(name, "upper_", strlen("upper_")) ||
	       !strcmp(name, "bonding_slave") || !strcmp(name, "brport");
}

static void uppers_follow(const struct covered *covered)
{
	DIR *shown = covered->real ? opendir(covered->path) : NULL;
	const struct dirent *entry;
	struct stat status;

	if (!shown)
		return;
	while ((entry = readdir(shown)))
		if (names_upper(entry->d_name) &&
		    fstatat(dirfd(covered->real), entry->d_name, &status, AT_SYMLINK_NOFOLLOW))
			view_unmirror(covered->path, entry->d_name);
	closedir(shown);
	rewinddir(covered->real);
	while ((entry = readdir(covered->real)))
		if (names_upper(entry->d_name))
			view_mirror(covered->real, covered->path, entry->d_name);
}

void sysfs_follow_uppers(const struct sysfs *sysfs)
{
	uppers_follow(&sysfs->netdev);
	uppers_follow(&sysfs->sibling);
}

bool sysfs_show_as_bond(const char *name)
{
	char path[PATH_BYTES], pattern[2 * PATH_BYTES], members[PATH_BYTES] = "";
	glob_t lowers;
	mode_t mask;

	if (strlen(name) >= IFNAMSIZ || !if_nametoindex(name))
		return false;
	snprintf(path, sizeof(path), "/sys/devices/virtual/net/%s", name);
	snprintf(pattern, sizeof(pattern), "%s/lower_*", path);
	if (glob(pattern, 0, NULL, &lowers))
		return false;
	for (size_t i = 0; i < lowers.gl_pathc; i++)
		snprintf(members + strlen(members), sizeof(members) - strlen(members), "%s%s",
			 i ? " " : "", lowers.gl_pathv[i] + strlen(path) + strlen("/lower_"));
	globfree(&lowers);
	mask = umask(0);
	closedir(view_cover(path));
	view_write(path, "bonding/slaves", "%s", members);
	view_write(path, "bonding/mode", "active-backup 1");
	umask(mask);
	return true;
}

static void port_add(const struct sysfs *sysfs, const char *device, int number)
{
	bool is_infiniband = sysfs->switches[SW_INFINIBAND];
	char port[2 * PATH_BYTES];

	snprintf(port, sizeof(port), "%s/ports/%d", device, number);
	view_write(port, "link_layer", is_infiniband ? "InfiniBand" : "Ethernet");
	if (!sysfs->switches[SW_NO_OUT_OF_BUFFER] && !sysfs->switches[SW_SWITCHDEV])
		view_write(port, "hw_counters/out_of_buffer", "0");
	view_write(port, "pkeys/0", "0xffff");
	if ((sysfs->switches[SW_ROCE_OFF] || sysfs->switches[SW_SWITCHDEV]) && !is_infiniband)
		return;
	view_write(port, "gids/0", "fe80:0000:0000:0000:0000:00ff:fe00:0001");
	view_write(port, "gid_attrs/types/0", is_infiniband ? "IB/RoCE v1" : "RoCE v2");
}

/* The udev rule of rdma-core names any device, a bond's too, after its PCI function. */
static const char *device_name(const struct sysfs *sysfs, const struct rdma_device *rdma)
{
	if (!sysfs->switches[SW_STABLE_NAMES])
		return rdma->name;
	if (!strcmp(rdma->function, VIRTUAL_FUNCTION))
		return "rocep3s0f0v0";
	return strcmp(rdma->function, FIRST_FUNCTION) ? "rocep3s0f1" : "rocep3s0f0";
}

static void rdma_device_add(struct sysfs *sysfs, const struct rdma_device *rdma)
{
	dev_t number = rdma->is_idle ? IDLE_NODE_NUMBER : NODE_NUMBER;
	const char *name = device_name(sysfs, rdma);
	char device[PATH_BYTES], uverbs[PATH_BYTES], counter[2 * PATH_BYTES];

	snprintf(device, sizeof(device), "%s/infiniband/%s", rdma->function, name);
	snprintf(uverbs, sizeof(uverbs), "%s/infiniband_verbs/%s", rdma->function, rdma->uverbs);
	view_write(device, "node_type", "1: CA");
	view_write(device, "node_guid", "0200:00ff:fe00:%04x", 1 + rdma->is_idle);
	view_write(device, "board_id", "MODEL");
	view_write(device, "fw_ver", "16.35.0");
	view_link(device, "device", rdma->function);
	for (unsigned port = 1; port <= eswitch_count_ports(sysfs->switches); port++)
		port_add(sysfs, device, (int)port);
	if (sysfs->switches[SW_SWITCHDEV] && !sysfs->switches[SW_NO_OUT_OF_BUFFER])
		view_write(device, "hw_counters/out_of_buffer", "0");
	view_write(uverbs, "abi_version", "1");
	view_write(uverbs, "dev", "%u:%u", major(number), minor(number));
	view_write(uverbs, "ibdev", "%s", name);
	view_link(uverbs, "device", rdma->function);
	view_add_node(rdma->uverbs, rdma->is_idle ? "/dev/zero" : "/dev/null");
	view_link("/sys/class/infiniband", name, device);
	view_link("/sys/class/infiniband_verbs", rdma->uverbs, uverbs);
	if (rdma->is_idle || sysfs->switches[SW_NO_OUT_OF_BUFFER])
		return;
	/* WQs join the first port's counters, whichever port feeds them, or else the device's. */
	snprintf(counter, sizeof(counter), "%s%s/hw_counters/out_of_buffer", device,
		 sysfs->switches[SW_SWITCHDEV] ? "" : "/ports/1");
	sysfs->out_of_buffer_fd =
		(int)must(open(counter, O_WRONLY | O_CLOEXEC), "cannot open %s", counter);
}

void sysfs_add_rdma(struct sysfs *sysfs)
{
	struct rdma_device own = { own_function(sysfs), "mlx5_0", "uverbs0", false };

	if (sysfs->switches[SW_LAG]) {
		own = (struct rdma_device){ FIRST_FUNCTION, "mlx5_bond_0", "uverbs0", false };
	} else if (sysfs->sibling.real) {
		rdma_device_add(sysfs,
				&(struct rdma_device){ FIRST_FUNCTION, "mlx5_0", "uverbs0", true });
		own.name = "mlx5_1";
		own.uverbs = "uverbs1";
	}
	rdma_device_add(sysfs, &own);
}

void sysfs_remove_rdma(struct sysfs *sysfs)
{
	static const char *const classes[] = { "infiniband", "infiniband_verbs" };
	const char *const functions[] = { FIRST_FUNCTION, own_function(sysfs) };
	char path[PATH_BYTES];

	unlink("/sys/class/infiniband_verbs/uverbs0");
	unlink("/sys/class/infiniband_verbs/uverbs1");
	view_empty("/sys/class/infiniband");
	view_unmirror("/dev/infiniband", "uverbs0");
	view_unmirror("/dev/infiniband", "uverbs1");
	for (size_t i = 0; i < COUNT_OF(functions) * COUNT_OF(classes); i++) {
		snprintf(path, sizeof(path), "%s/%s", functions[i / 2], classes[i % 2]);
		view_empty(path);
		rmdir(path);
	}
	if (sysfs->out_of_buffer_fd < 0)
		return;
	/* Whoever kept the counter open gets no number from it, as from a dead sysfs file. */
	must(ftruncate(sysfs->out_of_buffer_fd, 0), "cannot write out_of_buffer");
	close(sysfs->out_of_buffer_fd);
	sysfs->out_of_buffer_fd = -1;
}

/* In place, since a reader of sysfs may keep the file open. */
void sysfs_show_out_of_buffer(const struct sysfs *sysfs, uint32_t count)
{
	char text[16] = "";
	int length = snprintf(text, sizeof(text), "%u\n", count);

	if (sysfs->out_of_buffer_fd < 0)
		return;
	must(pwrite(sysfs->out_of_buffer_fd, text, length, 0), "cannot write out_of_buffer");
	must(ftruncate(sysfs->out_of_buffer_fd, length), "cannot write out_of_buffer");
}
