/*
 * The one rtnetlink client: what the kernel knows of links, their counters and their queueing
 * disciplines, as plain structures. Nothing here needs a privilege. A question opens a socket of
 * its own, so any thread may ask. The functions return 0 or -errno.
 */
#ifndef RCAP_CAPTURE_NETDEV_NETLINK_H
#define RCAP_CAPTURE_NETDEV_NETLINK_H

#include <linux/if_link.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

/* What the kernel leaves out of its answer is 0. */
struct netlink_link {
	char name[IF_NAMESIZE];
	unsigned index, mtu, max_mtu;
	unsigned flags;		/* IFF_UP and the like */
	unsigned hardware_type; /* ARPHRD_* */
	unsigned master;	/* the index of its bond, bridge or VRF */
	unsigned lower;		/* of the device under it or its veth peer, if in this namespace */
	bool is_in_vrf, is_vlan;
	uint16_t vlan_id, vlan_protocol;
	bool strips_tag; /* a VLAN device shows its frames without their tag */
	uint32_t carrier_changes, carrier_losses, tx_dropped;
};

struct netlink_qdisc {
	unsigned index; /* of the interface */
	uint32_t handle, parent;
	uint32_t drops, queued;
};

/* A callback returns 0 to go on, or -errno, which ends the listing and is its result. */
typedef int netlink_take_link(void *context, const struct netlink_link *link);
typedef int netlink_take_qdisc(void *context, const struct netlink_qdisc *qdisc);

/* By index, or with an index of 0 by name or alternative name. */
int netlink_get_link(struct netlink_link *link, unsigned index, const char *name);
int netlink_get_stats(struct rtnl_link_stats64 *stats, unsigned index);
int netlink_list_links(netlink_take_link *take, void *context);
int netlink_list_qdiscs(netlink_take_qdisc *take, void *context);

/* A subscription to the changes of all links, for one thread. It never blocks. */
struct nl_sock;

/* NULL with errno on failure. */
struct nl_sock *netlink_subscribe(void);
/* Accepts NULL. */
void netlink_unsubscribe(struct nl_sock *subscription);
/* Has a link's present state queued behind the changes that are waiting. */
int netlink_request_link(struct nl_sock *subscription, unsigned index);
/* Passes on all that is waiting. False if the socket overflowed, and changes were lost. */
bool netlink_take_changes(struct nl_sock *subscription, netlink_take_link *take, void *context);

#endif
