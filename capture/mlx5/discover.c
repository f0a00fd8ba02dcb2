#include "capture/mlx5/discover.h"

#include <ctype.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sysfs.h"
#include "base/units.h"
#include "capture/netdev/netlink.h"

#define SYSFS "/sys"
#define NO_DEVICE MLX5_USE_KERNEL ", or for a ConnectX load the mlx5_ib module"

enum { MELLANOX = 0x15b3 };

/* A guest's virtual function has no physfn, so only its id tells (Linux mlx5_core_pci_table). */
static bool has_virtual_id(const char *root, const char *name)
{
	static const unsigned long ids[] = { 0x1012, 0x1014, 0x1016, 0x1018,
					     0x101a, 0x101c, 0x101e, 0xa2d3 };
	char vendor[SYSFS_TEXT_MAX], device[SYSFS_TEXT_MAX];

	if (!sysfs_read(vendor, "%s/class/net/%s/device/vendor", root, name) ||
	    !sysfs_read(device, "%s/class/net/%s/device/device", root, name) ||
	    strtoul(vendor, NULL, 16) != MELLANOX)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (strtoul(device, NULL, 16) == ids[i])
			return true;
	return false;
}

static bool is_sub_function(const char *root, const char *name)
{
	return sysfs_exists("%s/class/net/%s/device/sfnum", root, name);
}

static bool is_virtual(const char *root, const char *name)
{
	return sysfs_exists("%s/class/net/%s/device/physfn", root, name) ||
	       is_sub_function(root, name) || has_virtual_id(root, name);
}

bool netdev_is_virtual_function(const char *interface_name)
{
	return is_virtual(SYSFS, interface_name);
}

/*
 * In switchdev mode a device has a port for each vport, and since Linux 5.14 it counts for them all
 * (hw/mlx5/counters.c:mlx5_ib_counters_init). Otherwise it has one port, or two.
 */
static bool is_switchdev(const char *root, const char *device)
{
	return sysfs_exists("%s/class/infiniband/%s/hw_counters/out_of_buffer", root, device) ||
	       sysfs_exists("%s/class/infiniband/%s/ports/3", root, device);
}

/*
 * A PCI function is the parent of both its interface and its RDMA device (Linux
 * hw/mlx5/main.c:mlx5_netdev_event). Returns 1 if it has such a device, 0 if not, or -errno.
 */
static int find_on_function(const char *root, struct rdma_port *port, const char *name)
{
	DIR *directory = sysfs_list("%s/class/net/%s/device/infiniband", root, name);
	char text[SYSFS_TEXT_MAX];
	const char *device;
	bool found = false;

	if (!directory)
		return errno == ENOENT || errno == ENOTDIR ? 0 : -errno;
	/* Some kernels hang a software device here too. Only those have a `parent` file. */
	while (!found && (device = sysfs_next(directory, "")))
		found = !sysfs_exists("%s/class/infiniband/%s/parent", root, device) &&
			snprintf(port->device, sizeof(port->device), "%s", device) > 0;
	sysfs_end(directory);
	if (!found)
		return 0;
	port->is_virtual = is_virtual(root, name);
	port->is_sub_function = is_sub_function(root, name);
	port->is_switchdev = is_switchdev(root, port->device);
	snprintf(port->netdev, sizeof(port->netdev), "%s", name);
	port->number = 1;
	if (sysfs_read(text, "%s/class/net/%s/dev_port", root, name))
		port->number += (uint8_t)strtoul(text, NULL, 10);
	/* A card that gives each port a function and a device may still number them on. */
	if (!sysfs_exists("%s/class/infiniband/%s/ports/%u", root, port->device, port->number))
		port->number = 1;
	return 1;
}

/* SoftiWARP names no interface in sysfs, but its GID is the interface's address and then zeros. */
static bool has_address_as_gid(const char *root, const char *device, const char *name)
{
	char mac[SYSFS_TEXT_MAX], gid[SYSFS_TEXT_MAX], wanted[SYSFS_TEXT_MAX];

	if (sysfs_exists("%s/class/infiniband/%s/device", root, device) ||
	    !sysfs_read(gid, "%s/class/infiniband/%s/ports/1/gids/0", root, device) ||
	    !sysfs_read(mac, "%s/class/net/%s/address", root, name) ||
	    strlen(mac) != strlen("00:00:00:00:00:00"))
		return false;
	snprintf(wanted, sizeof(wanted), "%.2s%.5s%.5s%.2s:0000:0000:0000:0000:0000", mac, mac + 3,
		 mac + 9, mac + 15);
	return !strcmp(gid, wanted);
}

/* Finds a Soft-RoCE or SoftiWARP device on the interface, only to explain why it is of no use. */
static bool find_in_software(const char *root, struct rdma_port *port, const char *name)
{
	DIR *directory = sysfs_list("%s/class/infiniband", root);
	char text[SYSFS_TEXT_MAX];
	const char *device;
	bool found = false;

	while (!found && (device = sysfs_next(directory, ""))) {
		if (sysfs_read(text, "%s/class/infiniband/%s/parent", root, device) ||
		    sysfs_read(text, "%s/class/infiniband/%s/ports/1/gid_attrs/ndevs/0", root,
			       device))
			found = !strcmp(text, name);
		else
			found = has_address_as_gid(root, device, name);
		if (found)
			snprintf(port->device, sizeof(port->device), "%s", device);
	}
	sysfs_end(directory);
	return found;
}

/* The PCI addresses of one card's functions differ in their last digit. */
static bool is_same_card(const char *root, const char *one, const char *other)
{
	char a[SYSFS_TEXT_MAX], b[SYSFS_TEXT_MAX];

	return sysfs_read_link(a, "%s/class/net/%s/device", root, one) &&
	       sysfs_read_link(b, "%s/class/net/%s/device", root, other) &&
	       !strncmp(a, b, strlen(a) - 1);
}

/* Whether the bond's other members are all functions of this one's card, with no RDMA device. */
static bool stands_for_its_bond(const char *root, const char *name)
{
	DIR *directory = sysfs_list("%s/class/net/%s/master", root, name);
	unsigned others = 0, bare = 0;
	struct rdma_port ignored;
	const char *member;

	while ((member = sysfs_next(directory, "lower_"))) {
		if (!strcmp(member, name))
			continue;
		others++;
		bare += is_same_card(root, name, member) &&
			!find_on_function(root, &ignored, member);
	}
	sysfs_end(directory);
	return others && bare == others;
}

/*
 * Hardware LAG bonds all of a card's ports, and leaves one device, on the first function (Linux
 * lag/lag.c:mlx5_do_bond). Linux names it mlx5_bond_N, but rdma-core's udev rule renames it like
 * any other (kernel-boot/rdma_rename.c). A device with a port for each function is no LAG.
 */
static bool is_lag(const char *root, const struct rdma_port *port, const char *name)
{
	return strstr(port->device, "bond") ||
	       (sysfs_exists("%s/class/net/%s/master/bonding", root, name) &&
		(port->is_switchdev ||
		 !sysfs_exists("%s/class/infiniband/%s/ports/2", root, port->device)) &&
		stands_for_its_bond(root, name));
}

/*
 * In switchdev mode a representor shares the uplink's PCI function, but not its frames. Its port is
 * named like "pf0vf1" or "c1pf0", or by older kernels "1". The uplink's is "p0".
 */
static bool is_representor(const char *root, const char *name)
{
	char text[SYSFS_TEXT_MAX];

	return sysfs_read(text, "%s/class/net/%s/phys_port_name", root, name) &&
	       (strstr(text, "pf") || isdigit((unsigned char)*text));
}

bool netdev_is_representor(const char *interface_name)
{
	return is_representor(SYSFS, interface_name);
}

static int find_under_bond(const char *root, struct rdma_port *port, const char *name,
			   struct error *err)
{
	DIR *directory = sysfs_list("%s/class/net/%s", root, name);
	const char *member;
	bool found = false;

	while (!found && (member = sysfs_next(directory, "lower_")))
		found = find_on_function(root, port, member) > 0 && is_lag(root, port, member) &&
			!is_representor(root, member);
	sysfs_end(directory);
	if (found)
		return 0;
	if (!*port->device)
		return fail(err, 0, NO_DEVICE, "no member of %s has an RDMA device", name);
	return fail(err, 0, "to use the adapters, name each member with an -i of its own",
		    "%s is a bond without hardware LAG, so no one RDMA device sees all of it",
		    name);
}

int rdma_port_find_under(const char *root, struct rdma_port *port, const char *name,
			 struct error *err)
{
	int found;

	*port = (struct rdma_port){ 0 };
	if (sysfs_exists("%s/class/net/%s/bonding", root, name))
		return find_under_bond(root, port, name, err);
	found = find_on_function(root, port, name);
	if (found < 0)
		return fail(err, -found, NULL, "cannot look for the RDMA device of %s", name);
	if (!found) {
		if (find_in_software(root, port, name))
			return fail(err, 0, NULL,
				    "%s on %s does RDMA in software and has no raw packet queues",
				    port->device, name);
		return fail(err, 0, NO_DEVICE, "%s has no RDMA device", name);
	}
	if (is_representor(root, name))
		return fail(err, 0,
			    "to use the adapter, capture on the function that it stands for",
			    "%s is a representor, and rcap uses only the uplink of %s", name,
			    port->device);
	if (is_lag(root, port, name) && sysfs_exists("%s/class/net/%s/master", root, name))
		return fail(
			err, 0, "to use the adapter, capture on the bond",
			"%s cannot tell the frames of %s from those of the bond's other members",
			port->device, name);
	return 0;
}

int rdma_port_find(struct rdma_port *port, const char *name, struct error *err)
{
	struct netlink_link link;
	char lower[IF_NAMESIZE];

	/* A VLAN device has no RDMA device of its own, and sysfs does not give its id. */
	if (netlink_get_link(&link, 0, name) || !link.is_vlan || !if_indextoname(link.lower, lower))
		return rdma_port_find_under(SYSFS, port, name, err);
	if (rdma_port_find_under(SYSFS, port, lower, err))
		return *port->device ? -1 : rdma_port_find_under(SYSFS, port, name, err);
	if (!link.vlan_id || link.vlan_protocol != ETH_P_8021Q || !link.strips_tag)
		return fail(err, 0, "to use the adapter, capture on the interface under it",
			    "flow rules can pick only an 802.1Q VLAN with an id, which %s is not",
			    name);
	port->vlan_id = link.vlan_id;
	return 0;
}

/*
 * How well an interface stands for a port: 2 if it carries just that port's frames, 1 if it has a
 * software RDMA device of that name, and 0 if not at all.
 */
static int rank_interface(const char *root, const char *name, const struct rdma_port *wanted)
{
	struct rdma_port port;
	struct error ignored;
	int result = rdma_port_find_under(root, &port, name, &ignored);

	if (strcmp(port.device, wanted->device) != 0)
		return 0;
	return result ? !port.number : 2 * (port.number == wanted->number);
}

static bool parse_port(const char *root, const char *name, struct rdma_port *port)
{
	size_t length = strcspn(name, ":");
	uint64_t number = 1;

	if (!length || length >= sizeof(port->device) || *name == '.' || strchr(name, '/') ||
	    (name[length] && !parse_count(name + length + 1, 0, UINT8_MAX, &number)))
		return false;
	*port = (struct rdma_port){ .number = (uint8_t)number };
	memcpy(port->device, name, length);
	return sysfs_exists("%s/class/infiniband/%s", root, port->device);
}

int rdma_port_find_interface_under(const char *root, const char *name, char found[IF_NAMESIZE],
				   struct error *err)
{
	char layer[SYSFS_TEXT_MAX];
	struct rdma_port port;
	const char *candidate;
	DIR *directory;
	int best = 0;

	if (!parse_port(root, name, &port))
		return 0;
	if (strchr(name, ':') && is_switchdev(root, port.device))
		return fail(err, 0, "name the interface that rdma link shows for that port",
			    "%s is in switchdev mode, where its ports stand for vports",
			    port.device);
	if (!sysfs_read(layer, "%s/class/infiniband/%s/ports/%u/link_layer", root, port.device,
			port.number))
		return fail(err, 0, "rdma link lists the ports", "%s has no port %u", port.device,
			    port.number);
	if (strcmp(layer, "Ethernet") != 0)
		return fail(err, 0, "name its IPoIB interface for IP, or use ibdump",
			    "port %u of %s is native InfiniBand, and rcap records only Ethernet",
			    port.number, port.device);
	directory = sysfs_list("%s/class/net", root);
	while (best < 2 && (candidate = sysfs_next(directory, ""))) {
		int rank = rank_interface(root, candidate, &port);

		if (rank > best && snprintf(found, IF_NAMESIZE, "%s", candidate) < IF_NAMESIZE)
			best = rank;
	}
	sysfs_end(directory);
	if (best)
		return 1;
	return fail(err, 0, "name the interface that rdma link shows, in its network namespace",
		    "no interface here stands for port %u of %s", port.number, port.device);
}

int rdma_port_find_interface(const char *name, char found[IF_NAMESIZE], struct error *err)
{
	return rdma_port_find_interface_under(SYSFS, name, found, err);
}

bool rdma_device_has_port(const char *device, unsigned number)
{
	return sysfs_exists(SYSFS "/class/infiniband/%s/ports/%u", device, number);
}

/*
 * Receive queues count on the first port, or in switchdev mode on the device (Linux
 * hw/mlx5/qp.c:mlx5_ib_modify_wq, counters.c:mlx5_ib_counters_init).
 */
bool rdma_port_read_out_of_buffer(const struct rdma_port *port, uint32_t *count)
{
	char text[SYSFS_TEXT_MAX], *end;

	if (!sysfs_read(text, SYSFS "/class/infiniband/%s/ports/1/hw_counters/out_of_buffer",
			port->device) &&
	    !sysfs_read(text, SYSFS "/class/infiniband/%s/hw_counters/out_of_buffer", port->device))
		return false;
	*count = (uint32_t)strtoull(text, &end, 10);
	return end != text;
}
