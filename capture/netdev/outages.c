#include "capture/netdev/outages.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/macros.h"

/* IFF_LOWER_UP, which only linux/if.h has. Unlike IFF_RUNNING, it follows the carrier at once. */
enum { HAS_CARRIER = 1 << 16 };

/* The kernel's events bear no time, so after such a pause nothing says when they happened. */
#define LATE_NS (500 * NS_PER_MS)

struct link_message {
	struct nlmsghdr head;
	struct ifinfomsg link;
	uint8_t attributes[1024]; /* the later ones are cut off */
};

static bool is_late(const struct outages *outages, uint64_t now_ns)
{
	return outages->noted_ns && now_ns - outages->noted_ns > LATE_NS;
}

void outages_note(struct outages *outages, bool is_out)
{
	uint64_t now_ns = clock_steady_ns();

	if (outages->is_out)
		outages->total_ns += now_ns - outages->noted_ns;
	outages->untimed += is_out && !outages->is_out && is_late(outages, now_ns);
	outages->count += is_out && !outages->is_out;
	outages->is_out = is_out;
	outages->noted_ns = now_ns;
}

static void note_link(struct link_watch *watch, struct outages *outages, bool is_down)
{
	if (is_down != watch->is_down)
		notify(watch->notifier, "%s: the link is %s", watch->interface->name,
		       is_down ? "down; waiting for it" : "up");
	watch->is_down = is_down;
	outages_note(outages, is_down);
}

/* Whether the kernel has counted a loss of carrier since the last message. */
static bool lost_carrier(struct link_watch *watch, const struct link_message *message, int bytes)
{
	bool lost = false;

	for (const struct rtattr *attribute = (const void *)message->attributes;
	     RTA_OK(attribute, bytes); attribute = RTA_NEXT(attribute, bytes)) {
		if (attribute->rta_type != IFLA_CARRIER_DOWN_COUNT)
			continue;
		lost = watch->knows_carrier_losses &&
		       load32(RTA_DATA(attribute)) != watch->carrier_losses;
		watch->carrier_losses = load32(RTA_DATA(attribute));
		watch->knows_carrier_losses = true;
	}
	return lost;
}

static void read_messages(struct link_watch *watch, struct outages *outages)
{
	const int head_bytes = offsetof(struct link_message, attributes);
	const unsigned working = IFF_UP | HAS_CARRIER;
	struct link_message message;
	ssize_t bytes;

	while ((bytes = recv(watch->fd, &message, sizeof(message), 0)) > 0 ||
	       (bytes < 0 && errno == ENOBUFS)) {
		if (bytes < 0)
			watch->asked_ns = 0; /* too many came at once */
		if (bytes < head_bytes || message.head.nlmsg_type != RTM_NEWLINK ||
		    message.link.ifi_family != AF_UNSPEC ||
		    message.link.ifi_index != (int)watch->interface->index)
			continue;
		if (lost_carrier(watch, &message, (int)bytes - head_bytes))
			note_link(watch, outages, true);
		note_link(watch, outages, (message.link.ifi_flags & working) != working);
	}
}

/* The kernel may hold an event back for a second (link_watch.c). The answer comes as one. */
static void ask(struct link_watch *watch)
{
	struct link_message message = {
		.head = { NLMSG_LENGTH(sizeof(message.link)), RTM_GETLINK, NLM_F_REQUEST, 0, 0 },
		.link.ifi_index = (int)watch->interface->index,
	};

	if (send(watch->fd, &message, message.head.nlmsg_len, 0) > 0)
		watch->asked_ns = clock_steady_ns();
}

int link_watch_open(struct link_watch *watch, const struct interface *interface,
		    const struct notifier *notifier, struct error *err)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	*watch = (struct link_watch){ .interface = interface, .notifier = notifier, .fd = -1 };
	if (!interface->index)
		return 0;
	watch->fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
	if (watch->fd < 0 || bind(watch->fd, (struct sockaddr *)&groups, sizeof(groups))) {
		fail(err, errno, "allow netlink sockets", "%s: cannot watch the link",
		     interface->name);
		link_watch_close(watch);
		return -1;
	}
	ask(watch);
	return 0;
}

void link_watch_close(struct link_watch *watch)
{
	if (watch->fd >= 0)
		close(watch->fd);
	watch->fd = -1;
}

void link_watch_look(struct link_watch *watch, struct outages *outages, bool final)
{
	const struct outages before = *outages;
	uint64_t now_ns = clock_steady_ns();
	bool late = is_late(outages, now_ns);

	if (late)
		outages->noted_ns = now_ns;
	if (watch->fd >= 0) {
		read_messages(watch, outages);
		if (final || watch->is_down || clock_steady_ns() - watch->asked_ns >= NS_PER_S) {
			ask(watch);
			read_messages(watch, outages);
		}
	}
	outages_note(outages, watch->is_down);
	if (late && (outages->count != before.count || outages->is_out != before.is_out))
		outages->untimed++;
	else if (late && outages->is_out)
		outages->total_ns += now_ns - before.noted_ns;
}
