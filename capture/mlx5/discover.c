#include "capture/mlx5/discover.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sysfs.h"
#include "capture/mlx5/vlan.h"

#define SYSFS "/sys"
#define NO_DEVICE MLX5_USE_KERNEL ", or for a ConnectX load the mlx5_ib module"

/* A function is the parent of both its interface and its RDMA device. Returns 1, 0 or -errno. */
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
	port->is_virtual = sysfs_exists("%s/class/net/%s/device/physfn", root, name);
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
		!sysfs_exists("%s/class/infiniband/%s/ports/2", root, port->device) &&
		stands_for_its_bond(root, name));
}

static int find_under_bond(const char *root, struct rdma_port *port, const char *name,
			   struct error *err)
{
	DIR *directory = sysfs_list("%s/class/net/%s", root, name);
	const char *member;
	bool found = false;

	while (!found && (member = sysfs_next(directory, "lower_")))
		found = find_on_function(root, port, member) > 0 && is_lag(root, port, member);
	sysfs_end(directory);
	if (found)
		return 0;
	if (!*port->device)
		return fail(err, 0, NO_DEVICE, "no member of %s has an RDMA device", name);
	return fail(err, 0, "to use the adapters, name each member with an -i of its own",
		    "%s is a bond without hardware LAG, so no one RDMA device sees all of it",
		    name);
}

/* In switchdev mode, such an interface shares the uplink's function but not its frames. */
static bool is_representor(const char *root, const char *name)
{
	char text[SYSFS_TEXT_MAX];

	return sysfs_read(text, "%s/class/net/%s/phys_port_name", root, name) && strstr(text, "pf");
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
			    "%s is a representor, whose port on %s rcap cannot find", name,
			    port->device);
	if (is_lag(root, port, name) && sysfs_exists("%s/class/net/%s/master", root, name))
		return fail(
			err, 0, "to use the adapter, capture on the bond",
			"%s cannot tell the frames of %s from those of the bond's other members",
			port->device, name);
	return 0;
}

int rdma_port_find(struct rdma_port *port, const struct interface *interface, struct error *err)
{
	struct vlan_device vlan;

	if (!vlan_device_find(&vlan, interface->index))
		return rdma_port_find_under(SYSFS, port, interface->name, err);
	if (rdma_port_find_under(SYSFS, port, vlan.lower, err))
		return *port->device ? -1 : rdma_port_find_under(SYSFS, port, interface->name, err);
	if (!vlan.is_plain)
		return fail(err, 0, "to use the adapter, capture on the interface under it",
			    "flow rules can pick only an 802.1Q VLAN with an id, which %s is not",
			    interface->name);
	port->vlan_id = vlan.id;
	return 0;
}

/* Receive queues count on the first port, or in switchdev mode on the device. */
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
