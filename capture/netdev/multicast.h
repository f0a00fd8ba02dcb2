/*
 * Multicast memberships, which make switches send a group's traffic to this port. Each is held by a
 * socket, so they end with the process at the latest.
 */
#ifndef RCAP_CAPTURE_NETDEV_MULTICAST_H
#define RCAP_CAPTURE_NETDEV_MULTICAST_H

#include <stdint.h>

#include "base/error.h"

/* All zeroes holds none. For one thread. */
struct memberships {
	struct membership_socket {
		int fd, family;
	} * sockets;
	size_t socket_count, capacity;
};

/* Addresses are in network order; `source` may be NULL. Needs no privilege. */
int memberships_join(struct memberships *memberships, unsigned interface_index, int family,
		     const uint8_t *group, const uint8_t *source, struct error *err);
/* Leaves every group. */
void memberships_clear(struct memberships *memberships);

#endif
