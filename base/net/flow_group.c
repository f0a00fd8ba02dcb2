#include "base/net/flow_group.h"

#include <linux/if_ether.h>
#include <string.h>

#include "base/macros.h"

bool match_is_ip(const struct match *rule)
{
	return rule->value.ethertype == ETH_P_IP || rule->value.ethertype == ETH_P_IPV6;
}

static bool has_addresses(const struct match_fields *mask)
{
	static const uint8_t none[sizeof(mask->src_ip)];

	return memcmp(mask->src_ip, none, sizeof(none)) != 0 ||
	       memcmp(mask->dst_ip, none, sizeof(none)) != 0;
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
	if (!order && has_addresses(&a->mask))
		order = COMPARE(a->value.ethertype, b->value.ethertype);
	if (!order && (a->mask.src_port || a->mask.dst_port))
		order = COMPARE(a->value.protocol, b->value.protocol);
	return order;
}
