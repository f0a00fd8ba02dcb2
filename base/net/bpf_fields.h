/*
 * Finds a packet's fields where libpcap's programs read them, however malformed the packet is.
 *
 * A filter program validates nothing. It trusts the EtherType, ignores the IP version and the total
 * length, and takes the four bytes after the IP header for the ports. Code that predicts a filter's
 * verdict (the fast match, the classifier's keys, the sidecar index) must read those same bytes, or
 * it would miss packets that the filter accepts. To learn what a packet really holds, use
 * base/net/headers.h.
 *
 * Nothing here checks the captured length: each caller does, or relies on PACKET_SLACK. All of it
 * is inlined, so the fields that a caller does not use cost nothing. Any thread may call.
 */
#ifndef RCAP_BASE_NET_BPF_FIELDS_H
#define RCAP_BASE_NET_BPF_FIELDS_H

#include "base/bytes.h"
#include "base/macros.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"

/* A position in a frame, between the link header and the network header. */
struct frame_cursor {
	size_t offset; /* of a tag's ID if `type` is a tag's, or else of the network header */
	uint16_t type; /* the EtherType of what starts there */
};

/* Just past the link header. Raw IP gets the type that its version implies, or else 0. */
static ALWAYS_INLINE struct frame_cursor frame_start(const struct layout *layout,
						     const uint8_t *frame)
{
	struct frame_cursor cursor = { .offset = layout->header_bytes };

	if (layout->has_type)
		cursor.type = load_be16(frame + layout->type_offset);
	else if (layout->known)
		cursor.type = *frame >> 4 == 4 ? ETH_P_IP : *frame >> 4 == 6 ? ETH_P_IPV6 : 0;
	return cursor;
}

static ALWAYS_INLINE bool frame_at_tag(struct frame_cursor cursor)
{
	return tag_kind(cursor.type) >= 0;
}

/* Moves past a VLAN tag, and returns its ID. */
static ALWAYS_INLINE uint16_t frame_pass_tag(struct frame_cursor *cursor, const uint8_t *frame)
{
	const uint8_t *tag = frame + cursor->offset;

	cursor->offset += TAG_BYTES;
	cursor->type = load_be16(tag + 2);
	return load_be16(tag) & VLAN_ID_MASK;
}

struct ip_fields {
	uint32_t header_bytes;	  /* the ports follow. IPv4 may claim fewer than IPV4_BYTES */
	uint16_t fragment;	  /* IPv4's flags and fragment offset; 0 for IPv6 */
	uint8_t protocol;	  /* IPv6's first Next Header, which may be an extension header */
	const uint8_t *addresses; /* the source, and then the destination */
};

/* The offsets are those of RFC 791, 3.1 and RFC 8200, 3. */
static ALWAYS_INLINE struct ip_fields ipv4_fields(const uint8_t *ip)
{
	return (struct ip_fields){ ipv4_header_bytes(ip), load_be16(ip + 6), ip[9], ip + 12 };
}

static ALWAYS_INLINE struct ip_fields ipv6_fields(const uint8_t *ip)
{
	return (struct ip_fields){ IPV6_BYTES, 0, ip[6], ip + 8 };
}

#endif
