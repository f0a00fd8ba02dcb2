/* One question to the kernel over rtnetlink. Needs no privilege, and any thread may ask. */
#ifndef RCAP_CAPTURE_NETDEV_NETLINK_H
#define RCAP_CAPTURE_NETDEV_NETLINK_H

#include <linux/rtnetlink.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Passes each message of the answer to take(), which returns 0 or -errno as this does. `flags` is
 * NLM_F_DUMP or 0.
 */
int netlink_ask(uint16_t type, uint16_t flags, const void *body, size_t bytes,
		int (*take)(void *context, const struct nlmsghdr *message), void *context);

#endif
