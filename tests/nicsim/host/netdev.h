/* The host's interface: a TAP device, which goes away with this process. */
#ifndef NICSIM_HOST_NETDEV_H
#define NICSIM_HOST_NETDEV_H

#include <linux/if_ether.h>
#include <net/if.h>

#include "tests/nicsim/card/frames.h"

struct netdev {
	int fd;
	int changes_fd; /* readable when netdev_refresh() is due */
	int flags_fd;
	uint64_t lost; /* by the model itself, in either direction */
	bool is_up, is_promiscuous;
	unsigned mtu;
	uint8_t mac[ETH_ALEN];
	struct frames queued;
};

/*
 * Starts listening for changes. There is no interface yet, and `fd` is -1 whenever there is none.
 */
void netdev_init(struct netdev *netdev);

/* With tso, the host leaves segmenting and checksums to the model. Needs this namespace's sysfs. */
void netdev_create(struct netdev *netdev, const char *name, bool tso);
void netdev_destroy(struct netdev *netdev);

/* An interface with no carrier, which lasts as long as this process. */
void netdev_create_idle(const char *name);

void netdev_set_carrier(const struct netdev *netdev, bool has_carrier);
void netdev_refresh(struct netdev *netdev);

/* Adds some of the frames that the host has sent, if there are any. */
void netdev_collect(struct netdev *netdev, struct frames *out);

/* The host gets the queued frames only when they are delivered. */
void netdev_queue(struct netdev *netdev, const struct frame *frame);
void netdev_deliver(struct netdev *netdev);

#endif
