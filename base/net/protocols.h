/*
 * Sizes and numbers of the protocols that several layers look into. Constants and pure functions.
 */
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

enum { EXTENSION_MIN_BYTES = 8 };

/* The size includes PPP's protocol field, which has these values. */
enum { PPPOE_BYTES = 8, PPP_IPV4 = 0x21, PPP_IPV6 = 0x57 };

enum { ROCE_V1_TYPE = 0x8915, ROCE_V2_UDP_PORT = 4791 };

/* The tags that adapters and the kernel know. libpcap knows a third: see tag_kind(). */
static inline bool is_standard_tag(uint16_t ethertype)
{
	return ethertype == ETH_P_8021Q || ethertype == ETH_P_8021AD;
}

/* The columns of ipv6_extensions[]. */
enum {
	EXTENSION_KNOWN = 1 << 0,	      /* an adapter may, for all we know, look past it */
	EXTENSION_PARSED = 1 << 1,	      /* headers_parse() looks past it */
	EXTENSION_ADAPTER_SKIPS = 1 << 2,     /* an adapter is assumed to look past it */
	EXTENSION_LEADS_TO_FRAGMENT = 1 << 3, /* is or may precede Fragment (RFC 8200, 4.5) */
	EXTENSION_ALL = (1 << 4) - 1,
};

/* IPv6's extension headers, by protocol number. ESP is left out: what follows it is encrypted. */
static const uint8_t ipv6_extensions[UINT8_MAX + 1] = {
	[IPPROTO_HOPOPTS] = EXTENSION_ALL,
	[IPPROTO_ROUTING] = EXTENSION_ALL,
	[IPPROTO_FRAGMENT] = EXTENSION_ALL,
	[IPPROTO_DSTOPTS] = EXTENSION_ALL,
	[IPPROTO_AH] = EXTENSION_KNOWN | EXTENSION_PARSED,
	[IPPROTO_MH] = EXTENSION_KNOWN,
	[139] = EXTENSION_KNOWN, /* HIP */
	[140] = EXTENSION_KNOWN, /* Shim6 */
};

static inline bool is_ipv6_extension(uint8_t protocol)
{
	return ipv6_extensions[protocol] & EXTENSION_KNOWN;
}

static inline bool leads_to_fragment_header(uint8_t protocol)
{
	return ipv6_extensions[protocol] & EXTENSION_LEADS_TO_FRAGMENT;
}

/* The size of an EXTENSION_PARSED header, from its first two bytes (RFC 8200, 4; RFC 4302, 2.2). */
static inline uint32_t ipv6_extension_bytes(uint8_t protocol, const uint8_t *header)
{
	if (protocol == IPPROTO_FRAGMENT)
		return EXTENSION_MIN_BYTES;
	return EXTENSION_MIN_BYTES + header[1] * (protocol == IPPROTO_AH ? 4U : 8U);
}

/* With its options, as its IHL field says. In a malformed packet that is under IPV4_BYTES. */
static inline uint32_t ipv4_header_bytes(const uint8_t *ip)
{
	return (*ip & 0xfU) * 4;
}

/*
 * A quick test that is true of every fragment. It is also true of the rare packet with two other
 * such extension headers. It reads one byte past the fixed header.
 */
static inline bool ipv6_may_be_fragment(const uint8_t *ip)
{
	return leads_to_fragment_header(ip[6]) &&
	       (ip[6] == IPPROTO_FRAGMENT || leads_to_fragment_header(ip[IPV6_BYTES]));
}

#endif
