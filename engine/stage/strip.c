#include "engine/stage/strip.h"

#include <net/if_arp.h>

#include "base/net/checksum.h"
#include "base/net/tunnel_open.h"
#include "format/pcap/options.h"

enum { PREFETCH_PACKETS = 8 };
enum { SLL_LLC = 4, FAMILY_BYTES = 4, BSD_AF_INET6 = 24 };
enum { EPB_HASH = 3, EPB_FCS_LENGTH_BITS = 0x1e0 };

static uint32_t link_header_bytes(uint32_t linktype)
{
	if (linktype == LINK_NULL || linktype == LINK_LOOP)
		return FAMILY_BYTES;
	return linktype == LINK_IPOIB ? IPOIB_BYTES : layout_of(linktype).header_bytes;
}

/* A cooked header has room for the source address alone. */
static void name_sender(uint8_t *header, uint32_t linktype, const uint8_t *macs)
{
	uint8_t *address = header + (linktype == LINK_SLL ? 6 : 12);

	store_be16(header + (linktype == LINK_SLL ? 2 : 8), ARPHRD_ETHER);
	address[-1] = ETH_ALEN;
	memset(mempcpy(address, macs + ETH_ALEN, ETH_ALEN), 0, 2);
}

/* Makes a copy of the outer link header announce this EtherType. False if it cannot. */
static bool retype(uint8_t *header, uint32_t linktype, uint16_t type, const uint8_t *macs)
{
	bool is_ip = type == ETH_P_IP || type == ETH_P_IPV6;

	switch (linktype) {
	case LINK_ETHERNET:
		memcpy(header, macs, MAC_PAIR_BYTES);
		store_be16(header + MAC_PAIR_BYTES, type);
		return true;
	case LINK_SLL:
	case LINK_SLL2:
		if (macs)
			name_sender(header, linktype, macs);
		store_be16(header + layout_of(linktype).type_offset,
			   type < ETH_P_802_3_MIN ? SLL_LLC : type);
		return true;
	case LINK_IPOIB:
		store_be16(header + IPOIB_BYTES - 4, type);
		return type >= ETH_P_802_3_MIN;
	case LINK_NULL:
	case LINK_LOOP:
		if (ethertype_of_family(header) != type)
			header[*header ? 0 : 3] = type == ETH_P_IP ? AF_INET : BSD_AF_INET6;
		return is_ip;
	default:
		return is_ip && linktype != (type == ETH_P_IP ? LINK_IPV6 : LINK_IPV4);
	}
}

/*
 * Gives the inner packet a link header of the outer one's type. The outer IP header, at least, lies
 * between the two, so there is room. `macs` are the innermost Ethernet addresses, or NULL.
 */
static bool reframe(struct packet *inner, uint32_t inner_linktype, const struct packet *outer,
		    uint32_t linktype, const uint8_t *macs)
{
	struct headers link = { .rest = { inner->data, inner->caplen, inner->wirelen } };
	uint32_t bytes = link_header_bytes(linktype);
	uint8_t header[IPOIB_BYTES];

	walk_link(&link, inner_linktype);
	if (!layout_of(linktype).has_type)
		walk_tags(&link, VIEW_HOST);
	memcpy(header, outer->data, bytes);
	if (link.flaw || !retype(header, linktype, link.ethertype, macs))
		return false;
	inner->data = memcpy((uint8_t *)link.rest.data - bytes, header, bytes);
	inner->caplen = link.rest.captured + bytes;
	inner->wirelen = link.rest.length + bytes;
	return true;
}

/*
 * pcapng options must follow the padded data, so both move to where the outer packet began. A hash
 * and an FCS length were true only of that one.
 */
static void keep_options(struct packet *inner, const struct packet *outer)
{
	const uint8_t *from = outer->data + ROUND_UP(outer->caplen, 4);
	const uint8_t *end = from + 4 * (size_t)outer->option_words;
	uint8_t *first = (uint8_t *)outer->data + ROUND_UP(inner->caplen, 4), *to = first;

	inner->data = memmove((uint8_t *)outer->data, inner->data, inner->caplen);
	for (size_t bytes; from < end; from += bytes) {
		bytes = option_size(from);
		if (load16(from) == EPB_HASH)
			continue;
		memmove(to, from, bytes);
		if (option_is(to, EPB_FLAGS, 4))
			store32(to + OPTION_HEAD, load32(to + OPTION_HEAD) & ~EPB_FCS_LENGTH_BITS);
		to += bytes;
	}
	inner->option_words = (uint16_t)((to - first) / 4);
}

/* Linux leaves one checksum to the adapter. If it is the tunnel's, those inside are finished. */
static bool outer_awaits_adapter(const uint8_t *ip, uint8_t protocol, struct slice udp)
{
	return protocol == IPPROTO_UDP &&
	       load_be16(udp.data + 6) == checksum_of_pseudo_header(ip, protocol, udp.length);
}

/* In IPv6, a later fragment names only the first of the headers that were cut up. */
static bool may_be_tunnel(const struct tunnel_set *set, uint8_t protocol, unsigned ip_version)
{
	return tunnel_set_uses_protocol(set, protocol) ||
	       (ip_version == 6 && is_ipv6_extension(protocol));
}

static ALWAYS_INLINE enum strip_end strip_packet(const struct tunnel_set *set, uint32_t linktype,
						 struct packet *packet, struct stripped *stripped)
{
	unsigned depth = stripped->depth, id_count = stripped->id_count;
	uint32_t inner_linktype = linktype;
	struct packet inner = *packet;
	enum strip_end end = STRIP_DONE;
	const uint8_t *macs = NULL;

	for (;; depth++) {
		enum tunnel_result result;
		struct headers headers;
		struct tunnel tunnel;

		headers_walk(&headers, inner_linktype, &inner, VIEW_HOST);
		inner.wirelen = tunnel_wirelen(&inner, &headers);
		macs = headers.macs ?: macs;
		if (UNLIKELY(headers.more_fragments || headers.fragment_offset)) {
			if (!headers.flaw && headers.ip_bytes &&
			    may_be_tunnel(set, headers.protocol, headers.ip_version))
				end = STRIP_FRAGMENT;
			break;
		}
		if ((result = tunnel_open(&tunnel, set, &headers)) != TUNNEL_FOUND) {
			end = result == TUNNEL_NONE ? STRIP_DONE : STRIP_MALFORMED;
			break;
		}
		if (UNLIKELY(depth == TUNNEL_DEPTH_MAX))
			return STRIP_TOO_DEEP;
		if (UNLIKELY(inner.checksum == CHECKSUM_UNFINISHED) &&
		    outer_awaits_adapter(headers.ip, headers.protocol, headers.rest))
			inner.checksum = CHECKSUM_AS_ON_WIRE;
		if (tunnel.has_id)
			stripped->ids[id_count++] = tunnel.id;
		tunnel_enter(&inner, &tunnel);
		inner_linktype = tunnel.linktype;
	}
	if (depth == stripped->depth)
		return end;
	if (UNLIKELY(inner_linktype != linktype || packet->option_words)) {
		struct packet moved = inner; /* so that `inner` can live in registers */

		if (inner_linktype != linktype &&
		    !reframe(&moved, inner_linktype, packet, linktype, macs))
			return STRIP_UNFIT;
		if (packet->option_words)
			keep_options(&moved, packet);
		*packet = moved;
	} else {
		packet->data = inner.data;
		packet->caplen = inner.caplen;
		packet->wirelen = inner.wirelen;
		packet->checksum = inner.checksum;
	}
	stripped->depth = (uint8_t)depth;
	stripped->id_count = (uint8_t)id_count;
	return end;
}

enum strip_end strip(const struct tunnel_set *set, uint32_t linktype, struct packet *packet,
		     struct stripped *stripped)
{
	return strip_packet(set, linktype, packet, stripped);
}

static inline void prefetch_headers(const struct packet *packet)
{
	__builtin_prefetch(packet->data);
	__builtin_prefetch(packet->data + CACHE_LINE);
}

uint64_t strip_batch(const struct tunnel_set *set, struct batch *batch, uint8_t ends[BATCH_MAX])
{
	unsigned count = batch->count;
	uint64_t unusual = 0;

	for (unsigned i = 0; i < MIN(count, PREFETCH_PACKETS); i++)
		prefetch_headers(&batch->packets[i]);
	for (unsigned i = 0; i < count; i++) {
		struct stripped *stripped = &batch->stripped[i];

		if (i + PREFETCH_PACKETS < count)
			prefetch_headers(&batch->packets[i + PREFETCH_PACKETS]);
		stripped->depth = stripped->id_count = 0;
		ends[i] = strip_packet(set, batch->linktype, &batch->packets[i], stripped);
		unusual |= (uint64_t)(ends[i] != STRIP_DONE) << i;
	}
	return unusual;
}
