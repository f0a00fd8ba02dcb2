/* Sizes and numbers of the protocols that several layers look into. */
#ifndef RCAP_BASE_NET_PROTOCOLS_H
#define RCAP_BASE_NET_PROTOCOLS_H

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAC_PAIR_BYTES = 2 * ETH_ALEN, SLL_BYTES = 16, SLL2_BYTES = 20 };

/* Without options or extension headers. */
enum { IPV4_BYTES = 20, IPV6_BYTES = 40, TCP_BYTES = 20, UDP_BYTES = 8, PORTS_BYTES = 4 };

enum {
	IPV4_FRAGMENT_BITS = 0x3fff, /* more fragments, and the offset */
	TCP_CHECKSUM_OFFSET = 16,
};

enum { ROCE_V1_TYPE = 0x8915, ROCE_V2_UDP_PORT = 4791 };

/* The tags that adapters and the kernel know. Filters know one more: see tag_kind(). */
static inline bool is_standard_tag(uint16_t ethertype)
{
	return ethertype == ETH_P_8021Q || ethertype == ETH_P_8021AD;
}

/* IPv6's Fragment header, or one of those that may come before it (RFC 8200, 4.5). */
static inline bool leads_to_fragment_header(uint8_t protocol)
{
	const uint64_t headers = UINT64_C(1) << IPPROTO_HOPOPTS | UINT64_C(1) << IPPROTO_ROUTING |
				 UINT64_C(1) << IPPROTO_FRAGMENT | UINT64_C(1) << IPPROTO_DSTOPTS;

	return protocol < 64 && headers >> protocol & 1;
}

/* True of every fragment, and of hardly anything else. Reads one byte past the fixed header. */
static inline bool ipv6_may_be_fragment(const uint8_t *ip)
{
	return leads_to_fragment_header(ip[6]) &&
	       (ip[6] == IPPROTO_FRAGMENT || leads_to_fragment_header(ip[IPV6_BYTES]));
}

#endif
