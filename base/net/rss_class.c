#include "base/net/rss_class.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

const struct rss_traffic rss_classes[RSS_CLASSES] = {
	[RSS_TCP_IPV4] = { "TCP over IPv4", ETH_P_IP, IPPROTO_TCP },
	[RSS_UDP_IPV4] = { "UDP over IPv4", ETH_P_IP, IPPROTO_UDP },
	[RSS_TCP_IPV6] = { "TCP over IPv6", ETH_P_IPV6, IPPROTO_TCP },
	[RSS_UDP_IPV6] = { "UDP over IPv6", ETH_P_IPV6, IPPROTO_UDP },
};

/*
 * One bit of the protocol tells TCP from UDP, and any other protocol is hashed by its addresses on
 * either side. So two parts with one mask do the work of three that overlap and need two.
 *
 * Rules with no EtherType use another bit. Their parts then have a flow group of their own, which
 * is always made just before that of the rule itself, and so comes earlier in the table.
 */
enum { BIT_WITH_ETHERTYPE = 1, BIT_WITHOUT_ETHERTYPE = 2 };

_Static_assert((IPPROTO_TCP ^ IPPROTO_UDP) & BIT_WITH_ETHERTYPE, "it tells them apart");
_Static_assert((IPPROTO_TCP ^ IPPROTO_UDP) & BIT_WITHOUT_ETHERTYPE, "it tells them apart");

static bool may_match(const struct match *rule, const struct rss_traffic *traffic)
{
	return (traffic->ethertype & rule->mask.ethertype) == rule->value.ethertype &&
	       (traffic->protocol & rule->mask.protocol) == rule->value.protocol;
}

enum rss_class rss_class_of(const struct match *rule)
{
	if (rule->mask.inner)
		return rule->value.inner - 1;
	for (enum rss_class i = 0; i < RSS_CLASSES; i++)
		if (may_match(rule, &rss_classes[i]))
			return i;
	return rule->value.ethertype == ETH_P_IPV6 ? RSS_TCP_IPV6 : RSS_TCP_IPV4;
}

unsigned rss_split(struct match parts[RSS_PARTS_MAX], const struct match *rule)
{
	uint8_t bit = rule->mask.ethertype ? BIT_WITH_ETHERTYPE : BIT_WITHOUT_ETHERTYPE;
	bool splits = rule->action != MATCH_DROP && !rule->mask.protocol;
	unsigned count = 0;

	for (size_t i = 0; splits && i < RSS_CLASSES; i++) {
		struct match part = *rule;

		if (!may_match(rule, &rss_classes[i]))
			continue;
		part.value.ethertype = rss_classes[i].ethertype;
		part.mask.ethertype = UINT16_MAX;
		part.value.protocol = rss_classes[i].protocol & bit;
		part.mask.protocol = bit;
		parts[count++] = part;
	}
	if (!count || !rule->mask.ethertype)
		parts[count++] = *rule;
	return count;
}
