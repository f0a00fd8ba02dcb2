#include "capture/packet/egress.h"

#include <errno.h>
#include <linux/pkt_sched.h>

#include "base/macros.h"
#include "capture/netdev/netlink.h"

/* The root's counts include those of the queues below it. */
static int keep_root(void *context, const struct netlink_qdisc *qdisc)
{
	struct netlink_qdisc *root = context;

	if (qdisc->index == root->index && qdisc->parent == TC_H_ROOT)
		*root = *qdisc;
	return 0;
}

struct egress_reading egress_read(unsigned interface_index)
{
	struct netlink_qdisc root = { .index = interface_index };
	struct netlink_link link = { 0 };
	int result = netlink_list_qdiscs(keep_root, &root);

	/* A kernel without traffic control has no queue that drops later. */
	if (!result || result == -EOPNOTSUPP)
		result = netlink_get_link(&link, interface_index, NULL);
	return (struct egress_reading){
		.known = !result,
		.queue_handle = root.handle,
		.carrier_changes = link.carrier_changes,
		.drops = root.drops + link.tx_dropped,
		.queued = root.queued,
	};
}

/* A queue that is replaced, or whose link goes down, is emptied without a count. */
static bool may_have_been_emptied(struct egress_reading before, struct egress_reading now)
{
	return !before.known || !now.known || before.queue_handle != now.queue_handle ||
	       before.carrier_changes != now.carrier_changes ||
	       (int32_t)(now.drops - before.drops) < 0;
}

struct egress_outcome egress_settle(struct egress *egress, struct egress_reading now)
{
	uint64_t drops = now.drops - egress->last.drops, pending = egress->pending;
	struct egress_outcome outcome;

	/* Drops that the sender was told of at once are in the kernel's count too, and not new. */
	if (may_have_been_emptied(egress->last, now))
		outcome.lost = egress->may_be_queued ? pending : 0;
	else
		outcome.lost = MIN(pending, drops - MIN(drops, egress->refused));
	/* No more of ours can be waiting than the queue holds. The rest have left. */
	egress->pending = MIN(pending - outcome.lost, now.queued);
	outcome.sent = pending - outcome.lost - egress->pending;
	egress->may_be_queued = egress->pending;
	egress->refused = 0;
	egress->last = now;
	return outcome;
}
