/* What netlink says of a VLAN device; sysfs does not give its id. */
#ifndef RCAP_CAPTURE_NETDEV_VLAN_H
#define RCAP_CAPTURE_NETDEV_VLAN_H

#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

struct vlan_device {
	char lower[IF_NAMESIZE];
	uint16_t id;
	bool is_plain; /* 802.1Q, with an id other than 0, and it shows frames without their tag */
};

/* False unless the interface is a VLAN device on another one in this network namespace. */
bool vlan_device_find(struct vlan_device *vlan, unsigned interface_index);

#endif
