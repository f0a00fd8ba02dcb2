/*
 * The formats of the tunnels. Each step takes its header off the front of `tunnel->inner`. Most
 * code wants tunnel.h; this is inline for those that run for each packet, as headers_walk.h is.
 */
#ifndef RCAP_BASE_NET_TUNNEL_OPEN_H
#define RCAP_BASE_NET_TUNNEL_OPEN_H

#include "base/net/headers_walk.h"
#include "base/net/tunnel.h"

enum { VXLAN_BYTES = 8, VXLAN_HAS_VNI = 0x08 };			   /* RFC 7348, 5 */
enum { GENEVE_BYTES = 8, GENEVE_IS_CONTROL = 0x80 };		   /* RFC 8926, 3.4 */
enum { TZSP_BYTES = 4, TZSP_SENT = 1, TZSP_ETHERNET = 1 };	   /* then come tags */
enum { TZSP_TAG_PAD = 0, TZSP_TAG_END = 1, TZSP_TAG_LENGTH = 41 }; /* the frame's, on the wire */

/* RFC 2784 and RFC 2890. Each flag adds a word to the header. */
enum {
	GRE_BYTES = 4,
	GRE_HAS_CHECKSUM = 0x8000,
	GRE_HAS_ROUTING = 0x4000,
	GRE_HAS_KEY = 0x2000,
	GRE_HAS_SEQUENCE = 0x1000,
	GRE_VERSION_BITS = 0x0007,
	GRE_TYPE_WCCP = 0x883e,
	GRE_TYPE_CISCO_METADATA = 0x8909,
};

/* draft-foschiano-erspan-03, 4 */
enum {
	ERSPAN_2_BYTES = 8,
	ERSPAN_3_BYTES = 12,
	ERSPAN_SUBHEADER_BYTES = 8,
	ERSPAN_SESSION_BITS = 0x3ff,
	ERSPAN_FRAME_ETHERNET = 0,
	ERSPAN_FRAME_IP = 2,
};

/* Removes a header and returns it, or NULL if it was not captured whole. */
static ALWAYS_INLINE const uint8_t *tunnel_take(struct tunnel *tunnel, uint32_t bytes)
{
	struct slice *rest = &tunnel->inner;
	const uint8_t *header = rest->data;

	if (bytes > rest->captured)
		return NULL;
	*rest = (struct slice){ header + bytes, rest->captured - bytes, rest->length - bytes };
	return header;
}

static ALWAYS_INLINE void tunnel_name(struct tunnel *tunnel, uint32_t id)
{
	tunnel->has_id = true;
	tunnel->id = id;
}

/* The last step: what is left must begin as its EtherType says. */
static ALWAYS_INLINE enum tunnel_result tunnel_carries(struct tunnel *tunnel, uint16_t ethertype)
{
	const struct slice *inner = &tunnel->inner;
	bool is_sound;

	tunnel->linktype = ethertype == ETH_P_TEB ? LINK_ETHERNET : LINK_RAW;
	if (ethertype == ETH_P_TEB)
		is_sound = inner->captured >= ETH_HLEN;
	else if (ethertype == ETH_P_IP)
		is_sound = inner->captured >= IPV4_BYTES && *inner->data >> 4 == 4;
	else if (ethertype == ETH_P_IPV6)
		is_sound = inner->captured >= IPV6_BYTES && *inner->data >> 4 == 6;
	else
		return TUNNEL_NONE;
	return is_sound ? TUNNEL_FOUND : TUNNEL_MALFORMED;
}

static ALWAYS_INLINE enum tunnel_result tunnel_carries_ip(struct tunnel *tunnel)
{
	bool is_ipv6 = tunnel->inner.captured && *tunnel->inner.data >> 4 == 6;

	return tunnel_carries(tunnel, is_ipv6 ? ETH_P_IPV6 : ETH_P_IP);
}

static ALWAYS_INLINE enum tunnel_result open_vxlan(struct tunnel *tunnel)
{
	const uint8_t *at = tunnel_take(tunnel, VXLAN_BYTES);

	if (!at || !(*at & VXLAN_HAS_VNI))
		return TUNNEL_MALFORMED;
	tunnel_name(tunnel, load_be32(at + 4) >> 8);
	return tunnel_carries(tunnel, ETH_P_TEB);
}

static ALWAYS_INLINE enum tunnel_result open_geneve(struct tunnel *tunnel)
{
	const uint8_t *at = tunnel_take(tunnel, GENEVE_BYTES);

	/* The first byte holds the version, which is 0, and the words of options. */
	if (!at || *at >> 6 || !tunnel_take(tunnel, *at * 4U))
		return TUNNEL_MALFORMED;
	if (at[1] & GENEVE_IS_CONTROL)
		return TUNNEL_NONE;
	tunnel_name(tunnel, load_be32(at + 4) >> 8);
	return tunnel_carries(tunnel, load_be16(at + 2));
}

static ALWAYS_INLINE enum tunnel_result open_tzsp(struct tunnel *tunnel)
{
	const uint8_t *at = tunnel_take(tunnel, TZSP_BYTES), *tag;
	uint32_t wirelen = 0;

	if (!at || *at != 1)
		return TUNNEL_MALFORMED;
	if (at[1] > TZSP_SENT || load_be16(at + 2) != TZSP_ETHERNET)
		return TUNNEL_NONE;
	while ((tag = tunnel_take(tunnel, 1)) && *tag != TZSP_TAG_END) {
		if (*tag == TZSP_TAG_PAD)
			continue;
		if (!tunnel_take(tunnel, 1) || !tunnel_take(tunnel, tag[1]))
			return TUNNEL_MALFORMED;
		if (*tag == TZSP_TAG_LENGTH && tag[1] == 2)
			wirelen = load_be16(tag + 2);
	}
	tunnel->inner.length = MAX(tunnel->inner.length, wirelen);
	return tunnel_carries(tunnel, ETH_P_TEB);
}

static ALWAYS_INLINE enum tunnel_result open_udp(struct tunnel *tunnel,
						 const struct tunnel_set *set)
{
	const uint8_t *udp = tunnel_take(tunnel, UDP_BYTES);
	uint32_t length;

	if (!udp || (tunnel->kind = tunnel_set_kind_at(set, load_be16(udp + 2))) == TUNNEL_KINDS)
		return TUNNEL_NONE;
	length = load_be16(udp + 4);
	if (length) { /* BIG TCP leaves it zero */
		if (length < UDP_BYTES)
			return TUNNEL_MALFORMED;
		tunnel->inner.length = MIN(tunnel->inner.length, length - UDP_BYTES);
		tunnel->inner.captured = MIN(tunnel->inner.captured, length - UDP_BYTES);
	}
	tunnel->header = tunnel->inner.data;
	if (tunnel->kind == TUNNEL_VXLAN)
		return open_vxlan(tunnel);
	return tunnel->kind == TUNNEL_GENEVE ? open_geneve(tunnel) : open_tzsp(tunnel);
}

static ALWAYS_INLINE enum tunnel_result open_erspan(struct tunnel *tunnel, uint16_t flags,
						    uint16_t type)
{
	bool is_type_3 = type == ETH_P_ERSPAN2;
	const uint8_t *at;

	/* Type I has no header, and is known by its lack of a sequence number. */
	if (!is_type_3 && !(flags & GRE_HAS_SEQUENCE))
		return tunnel_carries(tunnel, ETH_P_TEB);
	at = tunnel_take(tunnel, is_type_3 ? ERSPAN_3_BYTES : ERSPAN_2_BYTES);
	if (!at || *at >> 4 != (is_type_3 ? 2 : 1))
		return TUNNEL_MALFORMED;
	tunnel_name(tunnel, load_be16(at + 2) & ERSPAN_SESSION_BITS);
	if (!is_type_3)
		return tunnel_carries(tunnel, ETH_P_TEB);
	if (at[11] & 1 && !tunnel_take(tunnel, ERSPAN_SUBHEADER_BYTES))
		return TUNNEL_MALFORMED;
	switch (at[10] >> 2 & 0x1f) {
	case ERSPAN_FRAME_ETHERNET:
		return tunnel_carries(tunnel, ETH_P_TEB);
	case ERSPAN_FRAME_IP:
		return tunnel_carries_ip(tunnel);
	default:
		return TUNNEL_NONE;
	}
}

static ALWAYS_INLINE enum tunnel_result open_gre_payload(struct tunnel *tunnel, uint16_t type)
{
	const uint8_t *at;

	if (type == GRE_TYPE_WCCP) { /* version 2 puts a word before the IP header */
		if (tunnel->inner.captured && *tunnel->inner.data >> 4 != 4)
			tunnel_take(tunnel, 4);
		return tunnel_carries_ip(tunnel);
	}
	if (type != GRE_TYPE_CISCO_METADATA)
		return tunnel_carries(tunnel, type);
	/* The real type, and a security group tag. */
	at = tunnel_take(tunnel, 8);
	return at ? tunnel_carries(tunnel, load_be16(at)) : TUNNEL_MALFORMED;
}

static ALWAYS_INLINE enum tunnel_result open_gre(struct tunnel *tunnel,
						 const struct tunnel_set *set)
{
	const uint8_t *at = tunnel_take(tunnel, GRE_BYTES), *key = NULL;
	uint16_t flags, type;

	tunnel->kind = TUNNEL_GRE;
	if (!at)
		return TUNNEL_MALFORMED;
	flags = load_be16(at);
	type = load_be16(at + 2);
	if (type == ETH_P_ERSPAN || type == ETH_P_ERSPAN2)
		tunnel->kind = TUNNEL_ERSPAN;
	/* Version 1 is PPTP. */
	if (!tunnel_set_has(set, tunnel->kind) || flags & (GRE_HAS_ROUTING | GRE_VERSION_BITS))
		return TUNNEL_NONE;
	if ((flags & GRE_HAS_CHECKSUM && !tunnel_take(tunnel, 4)) ||
	    (flags & GRE_HAS_KEY && !(key = tunnel_take(tunnel, 4))) ||
	    (flags & GRE_HAS_SEQUENCE && !tunnel_take(tunnel, 4)))
		return TUNNEL_MALFORMED;
	if (key)
		tunnel_name(tunnel, load_be32(key));
	return tunnel->kind == TUNNEL_ERSPAN ? open_erspan(tunnel, flags, type)
					     : open_gre_payload(tunnel, type);
}

/* tunnel_find(), inline. */
static ALWAYS_INLINE enum tunnel_result
tunnel_open(struct tunnel *tunnel, const struct tunnel_set *set, const struct headers *outer)
{
	*tunnel = (struct tunnel){ .kind = TUNNEL_IPIP,
				   .is_partial = outer->more_fragments,
				   .header = outer->rest.data,
				   .inner = outer->rest };
	if (!outer->ip_version || outer->flaw || outer->fragment_offset)
		return TUNNEL_NONE;
	if (outer->protocol == IPPROTO_UDP)
		return open_udp(tunnel, set);
	if (outer->protocol == IPPROTO_GRE && set->kinds & TUNNEL_GRE_KINDS)
		return open_gre(tunnel, set);
	if (outer->protocol == IPPROTO_IPIP && tunnel_set_has(set, TUNNEL_IPIP))
		return tunnel_carries(tunnel, ETH_P_IP);
	if (outer->protocol == IPPROTO_IPV6 && tunnel_set_has(set, TUNNEL_IPIP))
		return tunnel_carries(tunnel, ETH_P_IPV6);
	return TUNNEL_NONE;
}

/* Makes `packet` the one inside the tunnel. Its pcapng options are left behind. */
static ALWAYS_INLINE void tunnel_enter(struct packet *packet, const struct tunnel *tunnel)
{
	packet->data = tunnel->inner.data;
	packet->caplen = tunnel->inner.captured;
	packet->wirelen = tunnel->inner.length;
	packet->option_words = 0;
}

#endif
