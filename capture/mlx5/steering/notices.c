#include "capture/mlx5/steering/notices.h"

#include <linux/if_ether.h>

#include "base/net/flow_group.h"

static bool any_has_ports(const struct steering *steering)
{
	for (size_t i = 0; i < steering->rule_count; i++)
		if (match_has_ports(&steering->rules[i]))
			return true;
	return false;
}

void notices_tell_of_rules(struct steering_notices *notices, const struct live_config *config,
			   const struct steering *steering, const struct flow_rules *flow_rules)
{
	size_t groups = flow_rules_count_groups(flow_rules, TABLES_TRAP);
	const char *name = config->interface.name;

	/*
	 * A rule with ports misses every IP fragment (DPDK's mlx5 guide), so those come by the
	 * socket. That gets other hosts' frames only in promiscuous mode.
	 */
	if (!config->promiscuous && !notices->told_of_fragments && any_has_ports(steering)) {
		notices->told_of_fragments = true;
		notify(config->notifier,
		       "%s: without promiscuous mode, a port filter cannot see the IP fragments of "
		       "other hosts",
		       name);
	}
	if (!flow_rules_can_split(flow_rules) && !notices->told_of_whole_rules) {
		notices->told_of_whole_rules = true;
		notify(config->notifier,
		       "%s: the adapter cannot split a flow rule by protocol, so UDP is spread by "
		       "ports, and IPv6 at all, only where a flow rule names it (see rcap explain)",
		       name);
	}
	if (flow_rules_inner_rss(flow_rules) == INNER_RSS_REFUSED && !notices->told_of_tunnels) {
		notices->told_of_tunnels = true;
		notify(config->notifier,
		       "%s: the adapter has no inner RSS, so tunnels are spread only by their "
		       "outer "
		       "addresses and ports",
		       name);
	}
	if (flow_rules_inner_rss(flow_rules) == INNER_RSS_LATE)
		notify(config->notifier,
		       "%s: the new tunnels may not be spread by the flows inside them until rcap "
		       "is restarted",
		       name);
	if (groups > FLOW_GROUPS_BUDGET && groups != notices->trap_groups)
		notify(config->notifier,
		       "warning: %s: taking and dropping needs %zu flow groups; more than %d may "
		       "slow all of the port's traffic. Use fewer prefix lengths and port ranges",
		       name, groups, FLOW_GROUPS_BUDGET);
	notices->trap_groups = groups;
}

/*
 * A sniffer has one QP, since a second would get a second copy. Nor can it change its QP without
 * losing or doubling frames, so the class that it starts with stays.
 */
void notices_tell_of_sniffer(struct steering_notices *notices, const struct live_config *config,
			     const struct steering *steering)
{
	const struct rss_traffic *spread;

	if (config->workers == 1 ||
	    (notices->told_of_sniffer && steering->main_class == notices->wanted))
		return;
	if (!notices->told_of_sniffer)
		notices->sniffed = steering->main_class;
	notices->told_of_sniffer = true;
	notices->wanted = steering->main_class;
	spread = &rss_classes[notices->sniffed];
	notify(config->notifier,
	       "%s: the sniff tap spreads only %s by ports, and puts all IPv%d on one queue; the "
	       "mirror tap spreads every kind",
	       config->interface.name, spread->name, spread->ethertype == ETH_P_IP ? 6 : 4);
}
