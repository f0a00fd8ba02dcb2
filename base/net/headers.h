/*
 * Finds a packet's link and IP headers. It never reads past the captured bytes, keeps
 * no state and allocates nothing, so any thread may call it.
 *
 * Filters do not use it: they must read where libpcap reads, even in a malformed packet.
 */
#ifndef RCAP_BASE_NET_HEADERS_H
#define RCAP_BASE_NET_HEADERS_H

#include <stdbool.h>

#include "base/net/packet.h"

enum { LINK_NULL = 0, LINK_LOOP = 108, LINK_IPV4 = 228, LINK_IPV6 = 229, LINK_IPOIB = 242 };

enum { HEADERS_TAGS_MAX = 4, ECN_CE = 3 };

/* The part of a packet from some header on. */
struct slice {
	const uint8_t *data;
	uint32_t captured; /* readable, and never more than the length */
	uint32_t length;   /* on the wire */
};

enum flaw {
	FLAW_NONE,
	FLAW_TRUNCATED, /* the capture ends inside a header */
	FLAW_MALFORMED, /* the header is impossible, or the packet itself ends inside it */
};

/* It points into the packet. Parsing stops at a flaw, and what lies past it stays zero. */
struct headers {
	enum flaw flaw;
	struct slice rest; /* after the last header that was understood */

	bool link_is_known;
	const uint8_t *macs;	  /* Ethernet: the destination, then the source */
	uint32_t interface_index; /* SLL2 */
	enum direction direction; /* SLL and SLL2, or else the packet's own */
	unsigned tag_count;	  /* any further tag is left in the rest */
	uint16_t vlans[HEADERS_TAGS_MAX];
	uint16_t ethertype; /* after the tags; below 0x600 it is none */

	const uint8_t *ip;   /* the IP header, once there are addresses */
	uint32_t ip_bytes;   /* the packet's length, as that header gives it; 0 if it gives none */
	unsigned ip_version; /* 4 or 6, once there are addresses */
	const uint8_t *source, *destination;
	uint8_t protocol; /* after any extension headers */
	uint8_t ecn;
	bool is_fragment; /* in IPv6, it has a Fragment header, even if it is the only fragment */
	bool more_fragments;
	uint32_t fragment_id, fragment_offset; /* with an offset, the rest has no header */
};

/* Parses as a receiving host does. */
void headers_parse(struct headers *headers, uint32_t linktype, const struct packet *packet);

/* Whether a header of this size can be read at the front of the slice. */
static inline enum flaw slice_check(const struct slice *slice, uint32_t bytes)
{
	if (bytes <= slice->captured)
		return FLAW_NONE;
	return bytes <= slice->length ? FLAW_TRUNCATED : FLAW_MALFORMED;
}

#endif
