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
	size_t first_open; /* the sockets before it take no more groups */
};

/* Addresses are in network order; `source` may be NULL. Needs no privilege. */
int memberships_join(struct memberships *memberships, unsigned interface_index, int family,
		     const uint8_t *group, const uint8_t *source, struct error *err);
/* Later joins get new sockets, as they must in another network namespace. */
void memberships_seal(struct memberships *memberships);
/* Leaves every group. */
void memberships_clear(struct memberships *memberships);

#endif
