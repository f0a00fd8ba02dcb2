#include "capture/netdev/interface.h"

#include <errno.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/net/link.h"
#include "base/net/packet.h"
#include "base/sysfs.h"
#include "capture/mlx5/discover.h"
#include "capture/netdev/netlink.h"

enum { ALTERNATIVE_NAME = 53 }; /* IFLA_ALT_IFNAME, which headers before Linux 5.5 lack */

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

static int take_index(void *index, const struct nlmsghdr *message)
{
	*(unsigned *)index = (unsigned)((const struct ifinfomsg *)NLMSG_DATA(message))->ifi_index;
	return 0;
}

/* An alternative name may be longer than an ioctl takes. */
static unsigned index_of_long_name(const char *name)
{
	size_t bytes = strlen(name) + 1;
	struct {
		struct ifinfomsg link;
		struct rtattr attribute;
		char name[LINK_NAME_MAX];
	} request = { .attribute = { (unsigned short)RTA_LENGTH(bytes), ALTERNATIVE_NAME } };
	unsigned index = 0;

	memcpy(request.name, name, bytes);
	netlink_ask(RTM_GETLINK, 0, &request, sizeof(request.link) + RTA_SPACE(bytes), take_index,
		    &index);
	return index;
}

/* These three return 0 or an errno value. */

static int find_own_name(struct interface *interface, int fd, const char *name)
{
	struct ifreq request = { 0 };

	/* The kernel would cut the name short, or at a colon, and find another interface. */
	if (strlen(name) >= IF_NAMESIZE || strchr(name, ':')) {
		request.ifr_ifindex = (int)index_of_long_name(name);
	} else {
		memcpy(request.ifr_name, name, strlen(name));
		if (ioctl(fd, SIOCGIFINDEX, &request))
			return errno;
	}
	if (ioctl(fd, SIOCGIFNAME, &request))
		return errno;
	interface->index = (unsigned)request.ifr_ifindex;
	memcpy(interface->name, request.ifr_name, sizeof(interface->name));
	return 0;
}

static int query(struct interface *interface, int fd)
{
	struct ifreq request = { 0 };

	memcpy(request.ifr_name, interface->name, sizeof(request.ifr_name));
	if (ioctl(fd, SIOCGIFMTU, &request))
		return errno;
	interface->mtu = (unsigned)request.ifr_mtu;
	if (ioctl(fd, SIOCGIFFLAGS, &request))
		return errno;
	interface->flags = (unsigned short)request.ifr_flags;
	if (ioctl(fd, SIOCGIFHWADDR, &request))
		return errno;
	interface->linktype = linktype_of(request.ifr_hwaddr.sa_family);
	interface->numa_node = read_numa_node(interface->name);
	return 0;
}

static int find_by_name(struct interface *interface, const char *name)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), code;

	if (fd < 0)
		return errno;
	code = find_own_name(interface, fd, name) ?: query(interface, fd);
	close(fd);
	return code;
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
	return code ? fail(err, code, NULL, "%s: cannot query the interface", name) : 0;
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
