#include "capture/packet/egress.h"

#include <errno.h>
#include <linux/pkt_sched.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "capture/netdev/netlink.h"

struct egress_question {
	unsigned index;
	struct egress_reading reading;
};

static int take_link(void *context, const struct nlmsghdr *message)
{
	struct egress_reading *reading = &((struct egress_question *)context)->reading;
	int left = (int)IFLA_PAYLOAD(message);

	for (const struct rtattr *at = IFLA_RTA(NLMSG_DATA(message)); RTA_OK(at, left);
	     at = RTA_NEXT(at, left)) {
		if (at->rta_type == IFLA_STATS)
			reading->drops +=
				((const struct rtnl_link_stats *)RTA_DATA(at))->tx_dropped;
		else if (at->rta_type == IFLA_CARRIER_CHANGES)
			reading->carrier_changes = load32(RTA_DATA(at));
	}
	return 0;
}

/* The root's counts take in those of the queues below it. */
static int take_queue(void *context, const struct nlmsghdr *message)
{
	const struct tcmsg *queue = NLMSG_DATA(message);
	struct egress_question *question = context;
	int left = (int)TCA_PAYLOAD(message);

	if (queue->tcm_ifindex != (int)question->index || queue->tcm_parent != TC_H_ROOT)
		return 0;
	question->reading.queue_handle = queue->tcm_handle;
	for (const struct rtattr *at = TCA_RTA(queue); RTA_OK(at, left); at = RTA_NEXT(at, left)) {
		struct tc_stats stats;

		if (at->rta_type != TCA_STATS ||
		    RTA_PAYLOAD(at) < offsetof(struct tc_stats, backlog))
			continue;
		memcpy(&stats, RTA_DATA(at), offsetof(struct tc_stats, backlog));
		question->reading.drops += stats.drops;
		question->reading.queued = stats.qlen;
	}
	return 0;
}

struct egress_reading egress_read(unsigned interface_index)
{
	struct ifinfomsg link = { .ifi_index = (int)interface_index };
	struct tcmsg queues = { .tcm_ifindex = (int)interface_index };
	struct egress_question question = { .index = interface_index };
	int result = netlink_ask(RTM_GETQDISC, NLM_F_DUMP, &queues, sizeof(queues), take_queue,
				 &question);

	/* A kernel without traffic control has no queue that drops later. */
	if (!result || result == -EOPNOTSUPP)
		result = netlink_ask(RTM_GETLINK, 0, &link, sizeof(link), take_link, &question);
	question.reading.known = !result;
	return question.reading;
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

	if (may_have_been_emptied(egress->last, now))
		outcome.lost = egress->may_be_queued ? pending : 0;
	else
		outcome.lost = MIN(pending, drops - MIN(drops, egress->refused));
	egress->pending = MIN(pending - outcome.lost, now.queued);
	outcome.sent = pending - outcome.lost - egress->pending;
	egress->may_be_queued = egress->pending;
	egress->refused = 0;
	egress->last = now;
	return outcome;
}
