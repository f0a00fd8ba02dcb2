#include "capture/netdev/outages.h"

#include <errno.h>

#include "base/clock.h"
#include "capture/netdev/netlink.h"

/* IFF_LOWER_UP, which only linux/if.h has. Unlike IFF_RUNNING, it follows the carrier at once. */
enum { HAS_CARRIER = 1 << 16 };

/* The kernel's events bear no time, so after such a pause nothing says when they happened. */
#define LATE_NS (500 * NS_PER_MS)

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

static void note_link(struct link_monitor *monitor, struct outages *outages, bool is_down)
{
	if (is_down != monitor->is_down)
		notify(monitor->notifier, "%s: the link is %s", monitor->interface->name,
		       is_down ? "down; waiting for it" : "up");
	monitor->is_down = is_down;
	outages_note(outages, is_down);
}

struct link_poll {
	struct link_monitor *monitor;
	struct outages *outages;
};

static int take_change(void *context, const struct netlink_link *link)
{
	const unsigned working = IFF_UP | HAS_CARRIER;
	const struct link_poll *poll = context;
	struct link_monitor *monitor = poll->monitor;

	if (link->index != monitor->interface->index)
		return 0;
	/* A short bounce may show only in the kernel's count of carrier losses. */
	if (monitor->knows_carrier_losses && link->carrier_losses != monitor->carrier_losses)
		note_link(monitor, poll->outages, true);
	monitor->carrier_losses = link->carrier_losses;
	monitor->knows_carrier_losses = true;
	note_link(monitor, poll->outages, (link->flags & working) != working);
	return 0;
}

static void read_changes(struct link_monitor *monitor, struct outages *outages)
{
	if (!netlink_take_changes(monitor->subscription, take_change,
				  &(struct link_poll){ monitor, outages }))
		monitor->asked_ns = 0;
}

/* The kernel may hold a change back for a second (net/core/link_watch.c), so we also ask. */
static void ask(struct link_monitor *monitor)
{
	if (!netlink_request_link(monitor->subscription, monitor->interface->index))
		monitor->asked_ns = clock_steady_ns();
}

int link_monitor_open(struct link_monitor *monitor, const struct interface *interface,
		      const struct notifier *notifier, struct error *err)
{
	*monitor = (struct link_monitor){ .interface = interface, .notifier = notifier };
	if (!interface->index)
		return 0;
	monitor->subscription = netlink_subscribe();
	if (!monitor->subscription)
		return fail(err, errno, "allow netlink sockets", "%s: cannot monitor the link",
			    interface->name);
	ask(monitor);
	return 0;
}

void link_monitor_close(struct link_monitor *monitor)
{
	netlink_unsubscribe(monitor->subscription);
	monitor->subscription = NULL;
}

void link_monitor_poll(struct link_monitor *monitor, struct outages *outages, bool final)
{
	const struct outages before = *outages;
	uint64_t now_ns = clock_steady_ns();
	bool late = is_late(outages, now_ns);

	/*
	 * After a long pause, its length is charged to an outage only if the link was down
	 * throughout. If anything changed in it, nothing says when.
	 */
	if (late)
		outages->noted_ns = now_ns;
	if (monitor->subscription) {
		read_changes(monitor, outages);
		if (final || monitor->is_down ||
		    clock_steady_ns() - monitor->asked_ns >= NS_PER_S) {
			ask(monitor);
			read_changes(monitor, outages);
		}
	}
	outages_note(outages, monitor->is_down);
	if (late && (outages->count != before.count || outages->is_out != before.is_out))
		outages->untimed++;
	else if (late && outages->is_out)
		outages->total_ns += now_ns - before.noted_ns;
}
