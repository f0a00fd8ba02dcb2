/* Sizes and numbers of the protocols that several layers look into. */
#ifndef RCAP_BASE_PROTOCOLS_H
#define RCAP_BASE_PROTOCOLS_H

#include <linux/if_ether.h>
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

#endif
