#include "base/net/headers.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <netinet/ip.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"

enum { IPOIB_BYTES = 44 }; /* 40 of addresses, then the type */

/* Removes a header from the rest and returns it, or notes the flaw and returns NULL. */
static const uint8_t *take(struct headers *headers, uint32_t bytes)
{
	struct slice *rest = &headers->rest;
	const uint8_t *header = rest->data;

	if ((headers->flaw = slice_check(rest, bytes)))
		return NULL;
	*rest = (struct slice){ header + bytes, rest->captured - bytes, rest->length - bytes };
	return header;
}

/* Drops the link's padding and checksum. */
static void limit_rest(struct headers *headers, uint32_t length)
{
	headers->rest.length = MIN(headers->rest.length, length);
	headers->rest.captured = MIN(headers->rest.captured, length);
}

static enum direction cooked_direction(unsigned packet_type)
{
	return packet_type == PACKET_OUTGOING ? DIRECTION_OUT : DIRECTION_IN;
}

/* The family is in the byte order of whoever captured it, and each system numbers IPv6 anew. */
static uint16_t ethertype_of_family(const uint8_t *header)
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

static void parse_link(struct headers *headers, uint32_t linktype)
{
	const uint8_t *at;

	headers->link_is_known = true;
	switch (linktype) {
	case LINK_ETHERNET:
		if ((headers->macs = take(headers, ETH_HLEN)))
			headers->ethertype = load_be16(headers->macs + 12);
		break;
	case LINK_SLL:
		if (!(at = take(headers, SLL_BYTES)))
			break;
		headers->direction = cooked_direction(load_be16(at));
		headers->ethertype = load_be16(at + 14);
		break;
	case LINK_SLL2:
		if (!(at = take(headers, SLL2_BYTES)))
			break;
		headers->ethertype = load_be16(at);
		headers->interface_index = load_be32(at + 4);
		headers->direction = cooked_direction(at[10]);
		break;
	case LINK_IPOIB:
		if ((at = take(headers, IPOIB_BYTES)))
			headers->ethertype = load_be16(at + 40);
		break;
	case LINK_NULL:
	case LINK_LOOP:
		if ((at = take(headers, 4)))
			headers->ethertype = ethertype_of_family(at);
		break;
	case LINK_RAW:
	case LINK_IPV4:
	case LINK_IPV6:
		if (!(headers->flaw = slice_check(&headers->rest, 1)))
			headers->ethertype = *headers->rest.data >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP;
		break;
	default:
		headers->link_is_known = false;
	}
}

static void parse_tags(struct headers *headers)
{
	const uint8_t *tag;

	while (tag_kind(headers->ethertype) >= 0 && headers->tag_count < HEADERS_TAGS_MAX &&
	       (tag = take(headers, TAG_BYTES))) {
		headers->vlans[headers->tag_count++] = load_be16(tag) & 0xfff;
		headers->ethertype = load_be16(tag + 2);
	}
}

static void parse_ipv4(struct headers *headers)
{
	const uint8_t *ip = take(headers, IPV4_BYTES);
	uint32_t header_bytes, total_bytes;

	if (!ip)
		return;
	header_bytes = (*ip & 0xfU) * 4;
	total_bytes = load_be16(ip + 2);
	if (*ip >> 4 != 4 || header_bytes < IPV4_BYTES ||
	    (total_bytes && total_bytes < header_bytes)) {
		headers->flaw = FLAW_MALFORMED;
		return;
	}
	headers->ip_version = 4;
	headers->source = ip + 12;
	headers->destination = ip + 16;
	headers->protocol = ip[9];
	headers->ecn = ip[1] & 3;
	headers->fragment_id = load_be16(ip + 4);
	headers->fragment_offset = (load_be16(ip + 6) & IP_OFFMASK) * 8U;
	headers->more_fragments = load_be16(ip + 6) & IP_MF;
	if (total_bytes) /* segmentation offload and BIG TCP leave it zero */
		limit_rest(headers, total_bytes - IPV4_BYTES);
	take(headers, header_bytes - IPV4_BYTES);
}

static bool is_extension(uint8_t protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS ||
	       protocol == IPPROTO_AH;
}

static void parse_extensions(struct headers *headers)
{
	const uint8_t *at;

	while (is_extension(headers->protocol) && !headers->fragment_offset &&
	       (at = take(headers, EXTENSION_MIN_BYTES))) {
		if (headers->protocol == IPPROTO_FRAGMENT) {
			headers->fragment_offset = load_be16(at + 2) & ~7U;
			headers->more_fragments = at[3] & 1;
			headers->fragment_id = load_be32(at + 4);
		} else if (!take(headers, at[1] * (headers->protocol == IPPROTO_AH ? 4U : 8U))) {
			return;
		}
		headers->protocol = at[0];
	}
}

static void parse_ipv6(struct headers *headers)
{
	const uint8_t *ip = take(headers, IPV6_BYTES);

	if (!ip)
		return;
	if (*ip >> 4 != 6) {
		headers->flaw = FLAW_MALFORMED;
		return;
	}
	headers->ip_version = 6;
	headers->source = ip + 8;
	headers->destination = ip + 24;
	headers->protocol = ip[6];
	headers->ecn = ip[1] >> 4 & 3;
	/* Jumbograms and BIG TCP leave the length zero. */
	if (load_be16(ip + 4) || headers->protocol == IPPROTO_NONE)
		limit_rest(headers, load_be16(ip + 4));
	parse_extensions(headers);
}

void headers_parse(struct headers *headers, uint32_t linktype, const struct packet *packet)
{
	*headers = (struct headers){
		.rest = { packet->data, packet->caplen, MAX(packet->wirelen, packet->caplen) },
		.direction = packet->direction,
	};
	parse_link(headers, linktype);
	parse_tags(headers);
	if (headers->ethertype == ETH_P_IP)
		parse_ipv4(headers);
	else if (headers->ethertype == ETH_P_IPV6)
		parse_ipv6(headers);
}
