#include "base/net/flow_group.h"

#include <linux/if_ether.h>
#include <string.h>

#include "base/macros.h"

bool match_is_ip(const struct match *rule)
{
	return rule->value.ethertype == ETH_P_IP || rule->value.ethertype == ETH_P_IPV6;
}

bool match_has_addresses(const struct match *rule)
{
	static const uint8_t none[sizeof(rule->mask.src_ip)];

	return memcmp(rule->mask.src_ip, none, sizeof(none)) != 0 ||
	       memcmp(rule->mask.dst_ip, none, sizeof(none)) != 0;
}

bool match_has_ports(const struct match *rule)
{
	return rule->mask.src_port || rule->mask.dst_port;
}

/*
 * The adapter has separate fields for the addresses of each IP version and for each kind of port.
 * A rule for IP masks the version as well.
 */
int flow_group_compare(const struct match *a, const struct match *b)
{
	int order = memcmp(&a->mask, &b->mask, sizeof(a->mask));

	if (!order)
		order = COMPARE(match_is_ip(a), match_is_ip(b));
	if (!order && match_has_addresses(a))
		order = COMPARE(a->value.ethertype, b->value.ethertype);
	if (!order && match_has_ports(a))
		order = COMPARE(a->value.protocol, b->value.protocol);
	return order;
}
