#include "capture/link_drops.h"

#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <stddef.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"

void link_drops_note(struct link_drops *drops, uint64_t reading)
{
	if (drops->known)
		drops->total +=
			reading < drops->last_reading ? reading : reading - drops->last_reading;
	drops->known = true;
	drops->last_reading = reading;
}

/* By netlink, since /sys may belong to another network namespace. */
void link_drops_update(struct link_drops *drops, unsigned interface_index)
{
	enum { MISSED = offsetof(struct rtnl_link_stats64, rx_missed_errors) };
	enum { OVERRUN = offsetof(struct rtnl_link_stats64, rx_fifo_errors) };
	struct {
		struct nlmsghdr head;
		struct if_stats_msg subject;
		struct rtattr attribute;
		uint8_t counters[1024];
	} message = {
		.head = { NLMSG_LENGTH(sizeof(message.subject)), RTM_GETSTATS, NLM_F_REQUEST, 0,
			  0 },
		.subject = { .ifindex = interface_index,
			     .filter_mask = IFLA_STATS_FILTER_BIT(IFLA_STATS_LINK_64) },
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0)
		return;
	if (send(fd, &message, message.head.nlmsg_len, 0) > 0 &&
	    recv(fd, &message, sizeof(message), MSG_DONTWAIT) > 0 &&
	    message.head.nlmsg_type == RTM_NEWSTATS &&
	    message.attribute.rta_type == IFLA_STATS_LINK_64)
		link_drops_note(drops, load64(message.counters + MISSED) +
					       load64(message.counters + OVERRUN));
	close(fd);
}
