/*
 * Each function returns the end of the last header that it can vouch for. A header that the capture
 * has cut short is kept as far as it goes. One that is longer than its packet, or whose options do
 * not add up to its length, is not believed.
 */
#include "decode/payload.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "base/net/headers_walk.h"
#include "base/net/tunnel.h"
#include "decode/roce.h"

enum {
	LLC_BYTES = 3,
	SNAP_BYTES = 8,
	ARP_BYTES = 8,	       /* without the addresses */
	ARP_HARDWARE_MAX = 20, /* InfiniBand's */
	PAUSE_BYTES = 4,
	PFC_BYTES = 20,
	ICMP_BYTES = 8,
	SCTP_BYTES = 12,
	ESP_BYTES = 8,
	IGMP_BYTES = 8,
	GRE_FIXED_BYTES = 4,
};

static const uint8_t *end_of_fixed(const struct slice *rest, uint32_t bytes)
{
	return rest->data + (bytes > rest->length ? 0 : MIN(bytes, rest->captured));
}

/* IPv4 and TCP have one format of options. They lie from byte 20 to `bytes`. */
static bool options_add_up(const struct slice *header, uint32_t bytes)
{
	const uint8_t *data = header->data;
	uint32_t at = TCP_BYTES, end = MIN(bytes, header->captured);

	if (bytes < at || bytes > header->length)
		return false;
	while (at < end && data[at] != IPOPT_EOL) {
		if (data[at] == IPOPT_NOP || at + 1 == header->captured)
			at++;
		else if (at + 1 == bytes || data[at + 1] < 2)
			return false;
		else
			at += data[at + 1];
	}
	while (at < end && !data[at])
		at++;
	return at >= end && at <= bytes;
}

/* Of a Hop-by-Hop or Destination Options header, all captured (RFC 8200, 4.2). */
static bool ipv6_options_add_up(const uint8_t *header, uint32_t bytes)
{
	uint32_t at = 2;

	while (at < bytes && (!header[at] || at + 1 < bytes))
		at += header[at] ? 2U + header[at + 1] : 1;
	return at == bytes;
}

/* Where an IP header with its options or extensions goes wrong, or NULL if it does not. */
static const uint8_t *ip_goes_wrong(const struct headers *headers, const struct slice *ip)
{
	const uint8_t *at = ip->data + IPV6_BYTES, *end = headers->rest.data;

	if (!headers->ip)
		return headers->flaw == FLAW_TRUNCATED ? ip->data + ip->captured : ip->data;
	if (headers->ip_version == 4)
		return headers->flaw || !options_add_up(ip, ipv4_header_bytes(ip->data))
			       ? ip->data + IPV4_BYTES
			       : NULL;
	for (uint8_t protocol = ip->data[6]; at < end;) {
		uint32_t bytes = ipv6_extension_bytes(protocol, at);

		if (bytes > (size_t)(end - at) ||
		    ((protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_DSTOPTS) &&
		     !ipv6_options_add_up(at, bytes)))
			return at;
		protocol = *at;
		at += bytes;
	}
	return headers->flaw ? end : NULL;
}

static const uint8_t *walk_ip(struct headers *headers)
{
	const struct slice ip = headers->rest;

	if (headers->ethertype == ETH_P_IP)
		walk_ipv4(headers, VIEW_HOST);
	else
		walk_ipv6(headers, VIEW_HOST);
	return ip_goes_wrong(headers, &ip) ?: headers->fragment_offset ? headers->rest.data : NULL;
}

static const uint8_t *end_of_tcp(const struct slice *rest)
{
	uint32_t bytes = rest->captured > TCP_BYTES ? (rest->data[12] >> 4) * 4U : TCP_BYTES;

	return end_of_fixed(rest, options_add_up(rest, bytes) ? bytes : TCP_BYTES);
}

static const uint8_t *end_of_transport(const struct headers *headers)
{
	static const uint8_t sizes[UINT8_MAX + 1] = {
		[IPPROTO_UDP] = UDP_BYTES,     [IPPROTO_UDPLITE] = UDP_BYTES,
		[IPPROTO_SCTP] = SCTP_BYTES,   [IPPROTO_ICMP] = ICMP_BYTES,
		[IPPROTO_ICMPV6] = ICMP_BYTES, [IPPROTO_IGMP] = IGMP_BYTES,
		[IPPROTO_ESP] = ESP_BYTES,     [IPPROTO_GRE] = GRE_FIXED_BYTES,
	};

	return headers->protocol == IPPROTO_TCP
		       ? end_of_tcp(&headers->rest)
		       : end_of_fixed(&headers->rest, sizes[headers->protocol]);
}

static bool quotes_a_packet(const struct headers *headers)
{
	uint8_t type;

	if (headers->rest.captured <= ICMP_BYTES)
		return false;
	type = *headers->rest.data;
	if (headers->protocol == IPPROTO_ICMPV6)
		return type >= ICMP6_DST_UNREACH && type <= ICMP6_PARAM_PROB;
	return headers->protocol == IPPROTO_ICMP &&
	       (type == ICMP_DEST_UNREACH || type == ICMP_SOURCE_QUENCH || type == ICMP_REDIRECT ||
		type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETERPROB);
}

/* A quote is a packet cut short, often after eight bytes of its transport header. */
static const uint8_t *end_of_quote(const struct headers *icmp)
{
	struct headers quote = {
		.rest = { icmp->rest.data + ICMP_BYTES, icmp->rest.captured - ICMP_BYTES,
			  UINT16_MAX + IPV6_BYTES },
		.ethertype = icmp->protocol == IPPROTO_ICMP ? ETH_P_IP : ETH_P_IPV6,
	};

	quote.rest.length = MAX(quote.rest.length, quote.rest.captured);
	if (quote.rest.captured < (quote.ethertype == ETH_P_IP ? IPV4_BYTES : IPV6_BYTES))
		return quote.rest.data;
	return walk_ip(&quote) ?: end_of_transport(&quote);
}

/* NULL unless it is sound RoCE: any UDP flow may happen on RoCE's port. */
static const uint8_t *end_of_roce(const struct headers *headers)
{
	enum { RESERVED_AT = UDP_BYTES + 4, RESERVED_BITS = 0x3f };
	struct roce roce;

	if (!roce_parse(&roce, headers) || roce.flaw || !roce.kind ||
	    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a packet has data */
	    (roce.version == 2 && headers->rest.data[RESERVED_AT] & RESERVED_BITS))
		return NULL;
	return roce.payload;
}

static const uint8_t *end_of_arp(const struct slice *rest)
{
	const uint8_t *arp = rest->data;
	uint32_t bytes = ARP_BYTES;

	if (rest->captured >= ARP_BYTES && load_be16(arp + 2) == ETH_P_IP && arp[5] == 4 &&
	    arp[4] <= (load_be16(arp) == 1 ? ETH_ALEN : ARP_HARDWARE_MAX))
		bytes += 2 * (arp[4] + 4U);
	return end_of_fixed(rest, bytes);
}

static const uint8_t *end_of_other(const struct headers *headers)
{
	const struct slice *rest = &headers->rest;
	struct pause pause;

	if (headers->ethertype == ETH_P_ARP || headers->ethertype == ETH_P_RARP)
		return end_of_arp(rest);
	if (pause_parse(&pause, headers))
		return end_of_fixed(rest, pause.per_priority ? PFC_BYTES : PAUSE_BYTES);
	return end_of_roce(headers) ?: rest->data;
}

/* Nothing says what MPLS carries, so the IP header must give the length of the rest. */
static uint16_t type_after_labels(const struct slice *rest)
{
	const uint8_t *ip = rest->data;
	bool is_padded = rest->length <= ETH_ZLEN;

	if (rest->captured < IPV4_BYTES)
		return 0;
	if (*ip == 0x45 && (is_padded || load_be16(ip + 2) == rest->length))
		return ETH_P_IP;
	return *ip >> 4 == 6 && load_be16(ip + 4) == rest->length - IPV6_BYTES ? ETH_P_IPV6 : 0;
}

/* LLC, SNAP, MPLS and PPPoE. */
static void walk_shims(struct headers *headers)
{
	const struct slice *rest = &headers->rest;
	const uint8_t *at;

	if (headers->macs && headers->ethertype < ETH_P_802_3_MIN) {
		bool is_snap = rest->captured >= SNAP_BYTES && load_be16(rest->data) == 0xaaaa;

		at = walk_take(headers, is_snap ? SNAP_BYTES : LLC_BYTES);
		if (is_snap && !at[3] && !at[4] && !at[5])
			headers->ethertype = load_be16(at + 6);
	}
	while ((headers->ethertype == ETH_P_MPLS_UC || headers->ethertype == ETH_P_MPLS_MC) &&
	       (at = walk_take(headers, MPLS_LABEL_BYTES)))
		if (at[2] & 1)
			headers->ethertype = type_after_labels(rest);
	if (headers->ethertype == ETH_P_PPP_SES && (at = walk_take(headers, PPPOE_BYTES))) {
		if (load_be16(at + 6) == PPP_IPV4)
			headers->ethertype = ETH_P_IP;
		else if (load_be16(at + 6) == PPP_IPV6)
			headers->ethertype = ETH_P_IPV6;
	}
}

/* `decap` goes by one flag of VXLAN's, which half of all payloads would have. */
static bool is_surely_tunnel(struct tunnel *tunnel, const struct headers *headers)
{
	enum { VXLAN_RESERVED_FLAGS = 0x73 };

	return tunnel_find(tunnel, &tunnel_set_all, headers) == TUNNEL_FOUND &&
	       (tunnel->kind != TUNNEL_VXLAN ||
		!(tunnel->header[0] & VXLAN_RESERVED_FLAGS || tunnel->header[7]));
}

/* NULL if it is a tunnel, which is then filled in. */
static const uint8_t *end_of_level(struct tunnel *tunnel, bool may_be_tunnel)
{
	struct headers headers = { .rest = tunnel->inner };
	const uint8_t *end;

	walk_link(&headers, tunnel->linktype);
	walk_tags(&headers, VIEW_HOST);
	if (!headers.flaw)
		walk_shims(&headers);
	if (headers.flaw)
		return headers.rest.data +
		       (headers.flaw == FLAW_TRUNCATED) * (size_t)headers.rest.captured;
	if (headers.ethertype != ETH_P_IP && headers.ethertype != ETH_P_IPV6)
		return end_of_other(&headers);
	if ((end = walk_ip(&headers)))
		return end;
	if (headers.protocol == IPPROTO_TCP)
		return end_of_tcp(&headers.rest);
	if (may_be_tunnel && is_surely_tunnel(tunnel, &headers))
		return NULL;
	if (quotes_a_packet(&headers))
		return end_of_quote(&headers);
	return end_of_roce(&headers) ?: end_of_transport(&headers);
}

uint32_t payload_offset(uint32_t linktype, const struct packet *packet)
{
	struct tunnel level = {
		.linktype = linktype,
		.inner = { packet->data, packet->caplen, MAX(packet->wirelen, packet->caplen) },
	};
	const uint8_t *end = NULL;

	for (unsigned depth = 0; !end; depth++)
		end = end_of_level(&level, depth < TUNNEL_DEPTH_MAX);
	/* After a crash, an empty record could not be told from a hole in the file. */
	return MAX((uint32_t)(end - packet->data), MIN(packet->caplen, 1U));
}

bool payload_knows_link(uint32_t linktype)
{
	struct headers headers;

	headers_parse(&headers, linktype, &(struct packet){ .data = (const uint8_t *)"" });
	return headers.link_is_known;
}
