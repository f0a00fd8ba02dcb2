/*
 * The one walk over a packet's link and IP headers. Each step takes its header off the front of
 * `rest`. Most code wants headers_parse(); this is for those that need another view, or the speed.
 *
 * It is all inline, so that a caller pays only for its own view and for the fields that it reads.
 * That matters to match_keys_read(), which runs for each packet.
 */
#ifndef RCAP_BASE_NET_HEADERS_WALK_H
#define RCAP_BASE_NET_HEADERS_WALK_H

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <netinet/ip.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "base/net/headers.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"
#include "base/vector/clear.h"

enum {
	IPOIB_BYTES = 44, /* 40 of addresses, then the type */
	MPLS_LABEL_BYTES = 4,
	ADAPTER_TAGS_MAX = 2,
};

enum headers_view {
	/* As a receiving host parses. */
	VIEW_HOST,
	/*
	 * As an adapter is assumed to. It looks past two 802.1Q or 802.1ad tags and the headers
	 * marked EXTENSION_ADAPTER_SKIPS. It goes by the EtherType alone, and checks neither the IP
	 * version nor any length.
	 */
	VIEW_ADAPTER,
	/*
	 * To find a checksum that an offload left unfinished. It looks past any number of tags and
	 * MPLS labels. It stops at a Fragment header and at AH, behind which nothing may be
	 * changed.
	 */
	VIEW_CHECKSUM,
};

static inline struct slice packet_slice(const struct packet *packet)
{
	return (struct slice){ packet->data, packet->caplen, MAX(packet->wirelen, packet->caplen) };
}

/* Removes a header from the rest and returns it, or notes the flaw and returns NULL. */
static ALWAYS_INLINE const uint8_t *walk_take(struct headers *headers, uint32_t bytes)
{
	struct slice *rest = &headers->rest;
	const uint8_t *header = rest->data;

	if ((headers->flaw = slice_check(rest, bytes)))
		return NULL;
	*rest = (struct slice){ header + bytes, rest->captured - bytes, rest->length - bytes };
	return header;
}

/* Ends the rest where the IP packet ends, before the link's padding and FCS. */
static inline void limit_rest(struct headers *headers, uint32_t length)
{
	headers->rest.length = MIN(headers->rest.length, length);
	headers->rest.captured = MIN(headers->rest.captured, length);
}

static inline enum direction cooked_direction(unsigned packet_type)
{
	return packet_type == PACKET_OUTGOING ? DIRECTION_OUT : DIRECTION_IN;
}

/* The family is in the byte order of whoever captured it, and each system numbers IPv6 anew. */
static inline uint16_t ethertype_of_family(const uint8_t *header)
{
	switch (header[1] || header[2] ? 0 : header[0] | header[3]) {
	case 2:
		return ETH_P_IP;
	case 10: /* Linux */
	case 24: /* NetBSD and OpenBSD */
	case 28: /* FreeBSD */
	case 30: /* macOS */
		return ETH_P_IPV6;
	default:
		return 0;
	}
}

/* Where no EtherType says which IP follows, the version field does. */
static inline void set_type_by_version(struct headers *headers)
{
	if (!(headers->flaw = slice_check(&headers->rest, 1)))
		headers->ethertype = *headers->rest.data >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP;
}

static ALWAYS_INLINE void walk_link(struct headers *headers, uint32_t linktype)
{
	const uint8_t *at;

	headers->link_is_known = true;
	switch (linktype) {
	case LINK_ETHERNET:
		if ((headers->macs = walk_take(headers, ETH_HLEN)))
			headers->ethertype = load_be16(headers->macs + 12);
		break;
	case LINK_SLL:
		if (!(at = walk_take(headers, SLL_BYTES)))
			break;
		headers->direction = cooked_direction(load_be16(at));
		headers->ethertype = load_be16(at + 14);
		break;
	case LINK_SLL2:
		if (!(at = walk_take(headers, SLL2_BYTES)))
			break;
		headers->ethertype = load_be16(at);
		headers->interface_index = load_be32(at + 4);
		headers->direction = cooked_direction(at[10]);
		break;
	case LINK_IPOIB:
		if ((at = walk_take(headers, IPOIB_BYTES)))
			headers->ethertype = load_be16(at + 40);
		break;
	case LINK_NULL:
	case LINK_LOOP:
		if ((at = walk_take(headers, 4)))
			headers->ethertype = ethertype_of_family(at);
		break;
	case LINK_RAW:
	case LINK_IPV4:
	case LINK_IPV6:
		set_type_by_version(headers);
		break;
	default:
		headers->link_is_known = false;
	}
}

static ALWAYS_INLINE bool looks_past_tag(const struct headers *headers, enum headers_view view)
{
	if (view == VIEW_ADAPTER)
		return is_standard_tag(headers->ethertype) && headers->tag_count < ADAPTER_TAGS_MAX;
	return tag_kind(headers->ethertype) >= 0 &&
	       (view == VIEW_CHECKSUM || headers->tag_count < HEADERS_TAGS_MAX);
}

static ALWAYS_INLINE void walk_tags(struct headers *headers, enum headers_view view)
{
	const uint8_t *at;

	while (looks_past_tag(headers, view) && (at = walk_take(headers, TAG_BYTES))) {
		if (headers->tag_count < HEADERS_TAGS_MAX)
			headers->vlans[headers->tag_count++] = load_be16(at) & VLAN_ID_MASK;
		headers->ethertype = load_be16(at + 2);
	}
	while (view == VIEW_CHECKSUM && headers->ethertype == ETH_P_MPLS_UC &&
	       (at = walk_take(headers, MPLS_LABEL_BYTES)))
		if (at[2] & 1) /* the bottom of the stack (RFC 3032, 2.1) */
			set_type_by_version(headers);
}

static ALWAYS_INLINE void walk_ipv4(struct headers *headers, enum headers_view view)
{
	const struct slice whole = headers->rest;
	const uint8_t *ip = walk_take(headers, IPV4_BYTES);
	uint32_t header_bytes, total_bytes;

	if (!ip)
		return;
	header_bytes = ipv4_header_bytes(ip);
	total_bytes = load_be16(ip + 2);
	if (view != VIEW_ADAPTER && (*ip >> 4 != 4 || header_bytes < IPV4_BYTES ||
				     (total_bytes && total_bytes < header_bytes))) {
		headers->flaw = FLAW_MALFORMED;
		return;
	}
	headers->ip = ip;
	headers->ip_bytes = total_bytes;
	headers->ip_version = 4;
	headers->source = ip + 12;
	headers->destination = ip + 16;
	headers->protocol = ip[9];
	headers->ecn = ip[1] & 3;
	headers->is_fragment = load_be16(ip + 6) & IPV4_FRAGMENT_BITS;
	headers->fragment_id = load_be16(ip + 4);
	headers->fragment_offset = (load_be16(ip + 6) & IP_OFFMASK) * 8U;
	headers->more_fragments = load_be16(ip + 6) & IP_MF;
	if (view == VIEW_ADAPTER) { /* it obeys even a length that ends inside the fixed header */
		headers->rest = whole;
		walk_take(headers, header_bytes);
		return;
	}
	if (total_bytes) /* segmentation offload and BIG TCP leave it zero */
		limit_rest(headers, total_bytes - IPV4_BYTES);
	walk_take(headers, header_bytes - IPV4_BYTES);
}

static ALWAYS_INLINE void walk_extensions(struct headers *headers, enum headers_view view)
{
	static const uint8_t columns[] = { [VIEW_HOST] = EXTENSION_PARSED,
					   [VIEW_ADAPTER] = EXTENSION_ADAPTER_SKIPS,
					   [VIEW_CHECKSUM] = EXTENSION_LEADS_TO_FRAGMENT };
	const uint8_t *at;

	/* Only the first fragment has more headers after its Fragment header. */
	while (ipv6_extensions[headers->protocol] & columns[view] && !headers->fragment_offset &&
	       !(view == VIEW_CHECKSUM && headers->protocol == IPPROTO_FRAGMENT) &&
	       (at = walk_take(headers, EXTENSION_MIN_BYTES))) {
		if (headers->protocol == IPPROTO_FRAGMENT) {
			headers->is_fragment = true;
			headers->fragment_offset = load_be16(at + 2) & ~7U;
			headers->more_fragments = at[3] & 1;
			headers->fragment_id = load_be32(at + 4);
		}
		walk_take(headers,
			  ipv6_extension_bytes(headers->protocol, at) - EXTENSION_MIN_BYTES);
		/* An adapter believes the Next Header field even of a header that is cut short. */
		if (!headers->flaw || view == VIEW_ADAPTER)
			headers->protocol = at[0];
		if (headers->flaw)
			return;
	}
}

static ALWAYS_INLINE void walk_ipv6(struct headers *headers, enum headers_view view)
{
	const uint8_t *ip = walk_take(headers, IPV6_BYTES);
	uint32_t payload_bytes;

	if (!ip)
		return;
	if (view != VIEW_ADAPTER && *ip >> 4 != 6) {
		headers->flaw = FLAW_MALFORMED;
		return;
	}
	payload_bytes = load_be16(ip + 4);
	headers->ip = ip;
	headers->ip_version = 6;
	headers->source = ip + 8;
	headers->destination = ip + 24;
	headers->protocol = ip[6];
	headers->ecn = ip[1] >> 4 & 3;
	/* Jumbograms and BIG TCP leave the length zero. */
	if (payload_bytes || headers->protocol == IPPROTO_NONE)
		headers->ip_bytes = IPV6_BYTES + payload_bytes;
	if (headers->ip_bytes && view != VIEW_ADAPTER)
		limit_rest(headers, payload_bytes);
	walk_extensions(headers, view);
}

static ALWAYS_INLINE void headers_walk(struct headers *headers, uint32_t linktype,
				       const struct packet *packet, enum headers_view view)
{
	clear_two_lines(headers, sizeof(*headers));
	headers->rest = packet_slice(packet);
	headers->direction = packet->direction;
	walk_link(headers, linktype);
	walk_tags(headers, view);
	if (headers->ethertype == ETH_P_IP)
		walk_ipv4(headers, view);
	else if (headers->ethertype == ETH_P_IPV6)
		walk_ipv6(headers, view);
}

#endif
