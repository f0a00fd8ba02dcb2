#include "base/flow/record.h"

#include "base/macros.h"

/* The pairs of the Community ID's specification. */
static const struct {
	uint8_t protocol, request, reply;
} icmp_pairs[] = {
	{ IPPROTO_ICMP, 8, 0 },	      { IPPROTO_ICMP, 13, 14 },	    { IPPROTO_ICMP, 15, 16 },
	{ IPPROTO_ICMP, 10, 9 },      { IPPROTO_ICMP, 17, 18 },	    { IPPROTO_ICMPV6, 128, 129 },
	{ IPPROTO_ICMPV6, 130, 131 }, { IPPROTO_ICMPV6, 133, 134 }, { IPPROTO_ICMPV6, 135, 136 },
	{ IPPROTO_ICMPV6, 139, 140 }, { IPPROTO_ICMPV6, 144, 145 },
};

int flow_icmp_partner(uint8_t protocol, unsigned type)
{
	for (size_t i = 0; i < ARRAY_SIZE(icmp_pairs); i++) {
		if (icmp_pairs[i].protocol != protocol)
			continue;
		if (icmp_pairs[i].request == type)
			return icmp_pairs[i].reply;
		if (icmp_pairs[i].reply == type)
			return icmp_pairs[i].request;
	}
	return -1;
}
