/*
 * libnl frames the messages and finds their attributes, which rtnetlink(7) and linux/if_link.h
 * describe. Its own error codes lose the cause, so failures are taken from errno, and from the
 * kernel's answer itself.
 */
#include "capture/netdev/netlink.h"

#include <errno.h>
#include <linux/if_vlan.h>
#include <linux/pkt_sched.h>
#include <netlink/msg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"

enum {
	LARGEST_MTU = 51,      /* IFLA_MAX_MTU, of Linux 4.19 */
	ALTERNATIVE_NAME = 53, /* IFLA_ALT_IFNAME, which headers before Linux 5.5 lack */
	/* libnl asks for 32 KiB, which a short burst of link changes would overflow. */
	SUBSCRIPTION_BYTES = 128 * 1024,
};

/* Where the messages of an answer go. The one that suits the request is set. */
struct netlink_reader {
	netlink_take_link *take_link;
	netlink_take_qdisc *take_qdisc;
	struct rtnl_link_stats64 *stats;
	void *context;
};

/* These three accept an attribute that is missing, as nla_memcpy() does. */

static struct nlattr *nested(struct nlattr *parent, int type)
{
	return parent ? nla_find(nla_data(parent), nla_len(parent), type) : NULL;
}

static uint32_t number_of(struct nlattr *attribute)
{
	if (!attribute)
		return 0;
	return nla_len(attribute) < 4 ? nla_get_u16(attribute) : nla_get_u32(attribute);
}

static bool says(struct nlattr *attribute, const char *text)
{
	return attribute && !nla_strcmp(attribute, text);
}

static int read_link(const struct netlink_reader *reader, struct nlmsghdr *message)
{
	const struct ifinfomsg *head = nlmsg_data(message);
	struct nlattr *found[IFLA_MAX + 1], *vlan;
	struct rtnl_link_stats stats = { 0 };
	struct netlink_link link;

	/* A bridge also reports on its ports, under a family of its own. */
	if (nlmsg_parse(message, sizeof(*head), found, IFLA_MAX, NULL) || head->ifi_family)
		return 0;
	nla_memcpy(&stats, found[IFLA_STATS], sizeof(stats));
	link = (struct netlink_link){
		.index = (unsigned)head->ifi_index,
		.mtu = number_of(found[IFLA_MTU]),
		.max_mtu = number_of(nlmsg_find_attr(message, sizeof(*head), LARGEST_MTU)),
		.flags = head->ifi_flags,
		.hardware_type = head->ifi_type,
		.master = number_of(found[IFLA_MASTER]),
		.lower = found[IFLA_LINK_NETNSID] ? 0 : number_of(found[IFLA_LINK]),
		.is_in_vrf = says(nested(found[IFLA_LINKINFO], IFLA_INFO_SLAVE_KIND), "vrf"),
		.is_vlan = says(nested(found[IFLA_LINKINFO], IFLA_INFO_KIND), "vlan"),
		.carrier_changes = number_of(found[IFLA_CARRIER_CHANGES]),
		.carrier_losses = number_of(found[IFLA_CARRIER_DOWN_COUNT]),
		.tx_dropped = stats.tx_dropped,
	};
	nla_memcpy(link.name, found[IFLA_IFNAME], sizeof(link.name) - 1);
	vlan = link.is_vlan ? nested(found[IFLA_LINKINFO], IFLA_INFO_DATA) : NULL;
	link.vlan_id = (uint16_t)number_of(nested(vlan, IFLA_VLAN_ID));
	link.vlan_protocol = be16toh((uint16_t)number_of(nested(vlan, IFLA_VLAN_PROTOCOL)));
	link.strips_tag = number_of(nested(vlan, IFLA_VLAN_FLAGS)) & VLAN_FLAG_REORDER_HDR;
	return reader->take_link(reader->context, &link);
}

static int read_qdisc(const struct netlink_reader *reader, struct nlmsghdr *message)
{
	const struct tcmsg *head = nlmsg_data(message);
	struct tc_stats stats = { 0 };

	nla_memcpy(&stats, nlmsg_find_attr(message, sizeof(*head), TCA_STATS), sizeof(stats));
	return reader->take_qdisc(reader->context,
				  &(struct netlink_qdisc){ (unsigned)head->tcm_ifindex,
							   head->tcm_handle, head->tcm_parent,
							   stats.drops, stats.qlen });
}

/* The structure grows with the kernel, so theirs may be longer or shorter than ours. */
static int read_stats(const struct netlink_reader *reader, struct nlmsghdr *message)
{
	struct nlattr *stats =
		nlmsg_find_attr(message, sizeof(struct if_stats_msg), IFLA_STATS_LINK_64);

	return nla_memcpy(reader->stats, stats, sizeof(*reader->stats)) ? 0 : -EPROTO;
}

enum { ANSWER_GOES_ON = 1 };

/* Returns ANSWER_GOES_ON, or the answer's result if it ends in this datagram. */
static int read_datagram(struct nl_sock *sock, const struct netlink_reader *reader)
{
	unsigned char *datagram = NULL;
	int left = nl_recv(sock, &(struct sockaddr_nl){ 0 }, &datagram, NULL);
	int result = left > 0 ? ANSWER_GOES_ON : -(errno ?: EIO);

	for (struct nlmsghdr *message = (void *)datagram;
	     result == ANSWER_GOES_ON && nlmsg_ok(message, left);
	     message = nlmsg_next(message, &left)) {
		/* A dump ends with the first, and any other request with an acknowledgement. */
		if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR)
			result = (int)load32(nlmsg_data(message));
		else if (message->nlmsg_type == RTM_NEWLINK && reader->take_link)
			result = read_link(reader, message) ?: result;
		else if (message->nlmsg_type == RTM_NEWQDISC && reader->take_qdisc)
			result = read_qdisc(reader, message) ?: result;
		else if (message->nlmsg_type == RTM_NEWSTATS && reader->stats)
			result = read_stats(reader, message) ?: result;
	}
	free(datagram);
	return result;
}

static int ask(int type, int flags, void *head, size_t head_bytes, const char *name,
	       const struct netlink_reader *reader)
{
	int name_type = name && strlen(name) >= IF_NAMESIZE ? ALTERNATIVE_NAME : IFLA_IFNAME;
	struct nl_msg *request = nlmsg_alloc_simple(type, flags);
	struct nl_sock *sock = nl_socket_alloc();
	int result = ANSWER_GOES_ON;

	if (!request || !sock || nlmsg_append(request, head, head_bytes, NLMSG_ALIGNTO) ||
	    (name && nla_put_string(request, name_type, name)) || nl_connect(sock, NETLINK_ROUTE) ||
	    nl_send_auto(sock, request) < 0)
		result = -(errno ?: EIO);
	while (result == ANSWER_GOES_ON)
		result = read_datagram(sock, reader);
	nl_socket_free(sock);
	nlmsg_free(request);
	return result;
}

static int keep_link(void *kept, const struct netlink_link *link)
{
	*(struct netlink_link *)kept = *link;
	return 0;
}

int netlink_get_link(struct netlink_link *link, unsigned index, const char *name)
{
	struct ifinfomsg head = { .ifi_index = (int)index };

	*link = (struct netlink_link){ 0 };
	return ask(RTM_GETLINK, 0, &head, sizeof(head), name,
		   &(struct netlink_reader){ .take_link = keep_link, .context = link });
}

int netlink_get_stats(struct rtnl_link_stats64 *stats, unsigned index)
{
	struct if_stats_msg head = { .ifindex = index,
				     .filter_mask = IFLA_STATS_FILTER_BIT(IFLA_STATS_LINK_64) };

	*stats = (struct rtnl_link_stats64){ 0 };
	return ask(RTM_GETSTATS, 0, &head, sizeof(head), NULL,
		   &(struct netlink_reader){ .stats = stats });
}

int netlink_list_links(netlink_take_link *take, void *context)
{
	return ask(RTM_GETLINK, NLM_F_DUMP, &(struct ifinfomsg){ 0 }, sizeof(struct ifinfomsg),
		   NULL, &(struct netlink_reader){ .take_link = take, .context = context });
}

int netlink_list_qdiscs(netlink_take_qdisc *take, void *context)
{
	return ask(RTM_GETQDISC, NLM_F_DUMP, &(struct tcmsg){ 0 }, sizeof(struct tcmsg), NULL,
		   &(struct netlink_reader){ .take_qdisc = take, .context = context });
}

struct nl_sock *netlink_subscribe(void)
{
	struct nl_sock *sock = nl_socket_alloc();

	if (!sock || nl_connect(sock, NETLINK_ROUTE) || nl_socket_set_nonblocking(sock) ||
	    nl_socket_set_buffer_size(sock, SUBSCRIPTION_BYTES, 0) ||
	    nl_socket_add_membership(sock, RTNLGRP_LINK)) {
		nl_socket_free(sock);
		return NULL;
	}
	return sock;
}

void netlink_unsubscribe(struct nl_sock *subscription)
{
	nl_socket_free(subscription);
}

int netlink_request_link(struct nl_sock *subscription, unsigned index)
{
	struct ifinfomsg head = { .ifi_index = (int)index };

	return nl_send_simple(subscription, RTM_GETLINK, 0, &head, sizeof(head)) < 0 ? -errno : 0;
}

bool netlink_take_changes(struct nl_sock *subscription, netlink_take_link *take, void *context)
{
	const struct netlink_reader reader = { .take_link = take, .context = context };
	bool is_complete = true;
	int result;

	/* Reading goes on past the end of an answer, which is ENODEV if its link has gone. */
	do {
		result = read_datagram(subscription, &reader);
		is_complete &= result != -ENOBUFS;
	} while (result >= 0 || result == -ENOBUFS || result == -ENODEV);
	return is_complete;
}
