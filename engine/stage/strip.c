#include "engine/stage/strip.h"

#include <net/if_arp.h>

#include "base/net/checksum.h"
#include "base/net/tunnel_open.h"
#include "base/vector/prefetch.h"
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

/* In the byte order that it had. A damaged one may have had both. */
static void set_family(uint8_t *header, uint8_t family)
{
	unsigned at = *header ? 0 : FAMILY_BYTES - 1;

	memset(header, 0, FAMILY_BYTES);
	header[at] = family;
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
			set_family(header, type == ETH_P_IP ? AF_INET : BSD_AF_INET6);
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
	/* An empty record could not be told from a hole in a file. */
	if (link.flaw || !(link.rest.captured + bytes) ||
	    !retype(header, linktype, link.ethertype, macs))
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

enum strip_end strip(const struct tunnel_set *set, uint32_t linktype, struct packet *packet,
		     struct stripped *stripped)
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
	if (inner_linktype != linktype && !reframe(&inner, inner_linktype, packet, linktype, macs))
		return STRIP_UNFIT;
	if (packet->option_words)
		keep_options(&inner, packet);
	*packet = inner;
	stripped->depth = (uint8_t)depth;
	stripped->id_count = (uint8_t)id_count;
	return end;
}

/*
 * Most packets are IP with no options, behind one tag at most. For those it fills in the fields
 * that tunnel_open() reads, several times faster than headers_walk() does. Of the rest, only the
 * ports are sure to have been captured: see is_whole().
 */
static ALWAYS_INLINE bool parse_usual(struct headers *headers, uint32_t linktype,
				      struct slice frame)
{
	const uint8_t *ip = frame.data;
	uint32_t at, end;
	uint16_t type;

	if (frame.captured < ETH_HLEN + TAG_BYTES + IPV4_BYTES)
		return false;
	if (linktype == LINK_ETHERNET) {
		ip += ETH_HLEN;
		if (load_be16(ip - 2) == ETH_P_8021Q)
			ip += TAG_BYTES;
		type = load_be16(ip - 2);
	} else {
		type = *ip >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP;
	}
	if (type == ETH_P_IP && *ip == 0x45 && !(load_be16(ip + 6) & IPV4_FRAGMENT_BITS)) {
		*headers = (struct headers){ .ip_version = 4, .protocol = ip[9] };
		at = IPV4_BYTES;
		end = load_be16(ip + 2);
	} else if (type == ETH_P_IPV6 && *ip >> 4 == 6 && !is_ipv6_extension(ip[6])) {
		*headers = (struct headers){ .ip_version = 6, .protocol = ip[6] };
		at = IPV6_BYTES;
		end = at + load_be16(ip + 4);
	} else {
		return false;
	}
	headers->ethertype = type;
	headers->rest = (struct slice){ ip + at, end - at, end - at };
	return at + PORTS_BYTES <= MIN(end, frame.captured - (uint32_t)(ip - frame.data));
}

static ALWAYS_INLINE bool is_whole(const struct headers *usual, const uint8_t *data,
				   uint32_t captured)
{
	return (uint32_t)(usual->rest.data - data) + usual->rest.length <= captured;
}

/* `ports` has a bit for the low six bits of each of the set's. */
static ALWAYS_INLINE bool is_surely_no_tunnel(const struct headers *headers, uint64_t ports)
{
	return headers->protocol == IPPROTO_TCP ||
	       (headers->protocol == IPPROTO_UDP && !(ports >> headers->rest.data[3] % 64 & 1));
}

/*
 * Does what strip() would, for a usual Ethernet frame that is no tunnel, or is one around such a
 * packet. For any other it returns false, and has changed nothing.
 */
static ALWAYS_INLINE bool strip_usual(const struct tunnel_set *set, uint64_t ports,
				      struct packet *packet, struct stripped *stripped)
{
	struct headers headers;
	struct tunnel tunnel;

	if (!parse_usual(&headers, LINK_ETHERNET,
			 (struct slice){ packet->data, packet->caplen, packet->caplen }))
		return false;
	if (is_surely_no_tunnel(&headers, ports))
		return true;
	if (packet->option_words || packet->checksum ||
	    !is_whole(&headers, packet->data, packet->caplen) ||
	    tunnel_open(&tunnel, set, &headers) != TUNNEL_FOUND ||
	    !parse_usual(&headers, tunnel.linktype, tunnel.inner) ||
	    !is_whole(&headers, tunnel.inner.data, tunnel.inner.captured) ||
	    !is_surely_no_tunnel(&headers, ports))
		return false;
	if (tunnel.linktype == LINK_RAW) {
		uint8_t *header = (uint8_t *)tunnel.inner.data - ETH_HLEN;

		store_be16(mempcpy(header, packet->data, MAC_PAIR_BYTES), headers.ethertype);
		tunnel.inner = (struct slice){ header, tunnel.inner.captured + ETH_HLEN,
					       tunnel.inner.length + ETH_HLEN };
	}
	tunnel_enter(packet, &tunnel);
	stripped->depth = 1;
	stripped->id_count = tunnel.has_id;
	stripped->ids[0] = tunnel.id;
	return true;
}

static inline void prefetch_headers(const struct packet *packet)
{
	__builtin_prefetch(packet->data);
	__builtin_prefetch(packet->data + CACHE_LINE);
}

uint64_t strip_batch(const struct tunnel_set *set, struct batch *batch, uint8_t ends[BATCH_MAX])
{
	const bool is_ethernet = batch->linktype == LINK_ETHERNET, has_backlog = batch->has_backlog;
	const unsigned count = batch->count;
	struct stripped *stripped = batch->stripped;
	uint64_t ports = 0, left = 0, unusual = 0;

	for (unsigned i = 0; i < set->port_count; i++)
		ports |= UINT64_C(1) << set->ports[i].number % 64;
	for (unsigned i = 0; i < MIN(count, PREFETCH_PACKETS); i++)
		prefetch_headers(&batch->packets[i]);
	for (unsigned i = 0; i < count; i++) {
		struct packet *packet = &batch->packets[i];

		if (i + PREFETCH_PACKETS < count)
			prefetch_headers(packet + PREFETCH_PACKETS);
		/* The copy does this for the inner frame's lines, which are one fewer. */
		if (has_backlog)
			prefetch_ahead_of(packet->data + CACHE_LINE);
		stripped[i].depth = stripped[i].id_count = 0;
		if (!is_ethernet || !strip_usual(set, ports, packet, &stripped[i]))
			left |= UINT64_C(1) << i;
	}
	memset(ends, STRIP_DONE, BATCH_MAX);
	for (; left; left &= left - 1) {
		unsigned i = (unsigned)__builtin_ctzll(left);

		ends[i] = strip(set, batch->linktype, &batch->packets[i], &stripped[i]);
		unusual |= (uint64_t)(ends[i] != STRIP_DONE) << i;
	}
	return unusual;
}
