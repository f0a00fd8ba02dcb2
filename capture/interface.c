#include "capture/interface.h"

#include <errno.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/packet.h"
#include "base/sysfs.h"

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

	if (!sysfs_read(text, "/sys/class/net/%s/device/numa_node", name))
		return NODE_ANY;
	return (int)strtol(text, NULL, 10);
}

static int query(struct interface *interface, int fd)
{
	struct ifreq request = { 0 };

	memcpy(request.ifr_name, interface->name, sizeof(request.ifr_name));
	if (ioctl(fd, SIOCGIFINDEX, &request))
		return -1;
	interface->index = (unsigned)request.ifr_ifindex;
	if (ioctl(fd, SIOCGIFMTU, &request))
		return -1;
	interface->mtu = (unsigned)request.ifr_mtu;
	if (ioctl(fd, SIOCGIFFLAGS, &request))
		return -1;
	interface->flags = (unsigned short)request.ifr_flags;
	if (ioctl(fd, SIOCGIFHWADDR, &request))
		return -1;
	interface->linktype = linktype_of(request.ifr_hwaddr.sa_family);
	interface->numa_node = read_numa_node(interface->name);
	return 0;
}

int interface_find(struct interface *interface, const char *name, struct error *err)
{
	int fd, code = ENODEV;

	*interface = (struct interface){ .numa_node = NODE_ANY };
	snprintf(interface->name, sizeof(interface->name), "%s", name);
	if (!strcmp(name, "any")) {
		interface->flags = IFF_UP | IFF_RUNNING;
		interface->linktype = LINK_SLL2;
		return 0;
	}
	/* The kernel would cut the name short, or at a colon, and find another interface. */
	if (strlen(name) < IF_NAMESIZE && !strchr(name, ':')) {
		fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
		code = fd < 0 || query(interface, fd) ? errno : 0;
		if (fd >= 0)
			close(fd);
	}
	if (code == ENODEV)
		return fail(err, 0, "rcap -D lists the interfaces", "%s: No such device exists",
			    name);
	return code ? fail(err, code, NULL, "%s: cannot query the interface", name) : 0;
}

int interface_check_up(const struct interface *interface, struct error *err)
{
	if (interface->flags & IFF_UP)
		return 0;
	return fail(err, 0, "bring it up with: ip link set dev NAME up",
		    "%s: That device is not up", interface->name);
}
