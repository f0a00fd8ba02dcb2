#include "capture/netdev/interface.h"

#include <errno.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/net/link.h"
#include "base/net/packet.h"
#include "base/sysfs.h"
#include "capture/mlx5/discover.h"
#include "capture/netdev/netlink.h"

static uint32_t linktype_of(unsigned hardware_type)
{
	switch (hardware_type) {
	case ARPHRD_ETHER:
	case ARPHRD_LOOPBACK:
		return LINK_ETHERNET;
	case ARPHRD_NONE:
	case ARPHRD_SIT:
	case ARPHRD_TUNNEL:
		return LINK_RAW;
	default: /* IPoIB among them: the kernel strips the header, and a cooked one stands in */
		return LINK_SLL;
	}
}

static int read_numa_node(const char *name)
{
	char text[SYSFS_TEXT_MAX];

	/* A sub-function's device lies below its PCI function. */
	if (!sysfs_read(text, "/sys/class/net/%s/device/numa_node", name) &&
	    !sysfs_read(text, "/sys/class/net/%s/device/../numa_node", name))
		return NODE_ANY;
	return (int)strtol(text, NULL, 10);
}

/* Returns 0 or an errno value. */
static int find_by_name(struct interface *interface, const char *name)
{
	struct netlink_link link;
	int code = -netlink_get_link(&link, 0, name);

	/* Before Linux 5.5 there are no long names, and asking for one is invalid. */
	if (code)
		return code == EINVAL ? ENODEV : code;
	*interface = (struct interface){
		.index = link.index,
		.mtu = link.mtu,
		.flags = link.flags,
		.linktype = linktype_of(link.hardware_type),
		.numa_node = read_numa_node(link.name),
	};
	memcpy(interface->name, link.name, sizeof(interface->name));
	return 0;
}

int interface_find(struct interface *interface, const char *name, struct error *err)
{
	size_t before_colon = strcspn(name, ":");
	char other[IF_NAMESIZE] = "";
	int code;

	*interface = (struct interface){ .numa_node = NODE_ANY };
	snprintf(interface->name, sizeof(interface->name), "%s", name);
	if (!strcmp(name, "any")) {
		interface->flags = IFF_UP | IFF_RUNNING;
		interface->linktype = LINK_SLL2;
		return 0;
	}
	if (strlen(name) >= LINK_NAME_MAX)
		return fail(err, 0, "rcap -D lists the interfaces",
			    "%s: No such device exists, or its name is longer than %d bytes", name,
			    LINK_NAME_MAX - 1);
	/*
	 * An interface of just this name wins, then an RDMA port, and then the owner of an alias.
	 */
	code = find_by_name(interface, name);
	if (code == ENODEV && rdma_port_find_interface(name, other, err) < 0)
		return -1;
	if (!*other && name[before_colon] && before_colon < sizeof(other))
		memcpy(other, name, before_colon);
	if (code == ENODEV && *other)
		code = find_by_name(interface, other);
	if (code == ENODEV)
		return fail(err, 0, "rcap -D lists the interfaces", "%s: No such device exists",
			    name);
	if (code)
		return fail(err, code, code == EAFNOSUPPORT ? "allow netlink sockets" : NULL,
			    "%s: cannot query the interface", name);
	return 0;
}

unsigned interface_index_of(const char *name)
{
	struct interface interface;
	struct error ignored;

	return interface_find(&interface, name, &ignored) ? 0 : interface.index;
}

bool interface_names_match(const char *a, const char *b)
{
	unsigned index = interface_index_of(a);

	return !strcmp(a, b) || (index && index == interface_index_of(b));
}

int interface_check_up(const struct interface *interface, struct error *err)
{
	if (interface->flags & IFF_UP)
		return 0;
	return fail(err, 0, "bring it up with: ip link set dev NAME up",
		    "%s: That device is not up", interface->name);
}
