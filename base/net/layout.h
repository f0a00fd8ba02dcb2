/*
 * Where a link type keeps the EtherType, the VLAN tags and the network header. For code that reads
 * at fixed offsets, as filters and the index do. Plain data.
 */
#ifndef RCAP_BASE_NET_LAYOUT_H
#define RCAP_BASE_NET_LAYOUT_H

#include <linux/if_ether.h>
#include <stdbool.h>
#include <stdint.h>

enum { TAG_BYTES = 4, VLAN_ID_MASK = 0xfff };

/* Tags start at header_bytes and push the network header back. Each ends in the next EtherType. */
struct layout {
	bool known;    /* if not, the rest is zero */
	bool has_macs; /* at offset 0 */
	bool has_type; /* if not, there are no tags, and the IP version tells the family */
	uint8_t type_offset, header_bytes;
};

struct layout layout_of(uint32_t linktype);

/* Which of the three kinds of tag an EtherType announces, or -1. */
static inline int tag_kind(uint32_t type)
{
	switch (type) {
	case ETH_P_8021Q:
		return 0;
	case ETH_P_8021AD:
		return 1;
	case ETH_P_QINQ1:
		return 2;
	default:
		return -1;
	}
}

/* The offset of the EtherType that follows this many tags. */
static inline uint32_t layout_type_offset(const struct layout *layout, uint32_t tags)
{
	return tags ? layout->header_bytes + tags * TAG_BYTES - 2 : layout->type_offset;
}

#endif
