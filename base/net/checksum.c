#include "base/net/checksum.h"

#include <netinet/in.h>

#include "base/bytes.h"
#include "base/net/headers_walk.h"
#include "base/net/protocols.h"

enum {
	UDP_CHECKSUM_OFFSET = 6,
	SCTP_CHECKSUM_OFFSET = 8,
	SCTP_BYTES = 12,
	TUNNEL_BYTES = 8, /* VXLAN's header, and the fixed part of Geneve's */
	VXLAN_HAS_ID = 0x08,
	GENEVE_PORT = 6081,
	GRE_BYTES = 4,
	GRE_OPTIONS = 0xb0, /* checksum, key and sequence number: four bytes each */
};

#define CRC32C_POLYNOMIAL 0x82f63b78

/* What an IP header leads to. */
struct checksum_payload {
	const uint8_t *ip;
	uint8_t *data;
	uint32_t bytes;
	uint8_t protocol;
};

static uint16_t fold(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)sum;
}

/* The sum is the same in either byte order (RFC 1071), so words are added as they lie. */
uint16_t checksum_add(uint32_t start, const uint8_t *data, size_t bytes)
{
	uint64_t sum = 0, tail = 0;

	for (; bytes >= sizeof(tail); bytes -= sizeof(tail), data += sizeof(tail))
		sum += (uint64_t)load32(data) + load32(data + 4);
	memcpy(&tail, data, bytes);
	return fold((uint64_t)start + be16toh(fold(sum + fold(tail))));
}

uint16_t checksum_of_pseudo_header(const uint8_t *ip, uint8_t protocol, uint32_t bytes)
{
	bool six = *ip >> 4 == 6;

	return checksum_add(protocol + bytes, ip + (six ? 8 : 12), six ? 32 : 8);
}

/* SCTP's checksum (RFC 3309). */
static uint32_t crc32c(const uint8_t *data, size_t bytes)
{
	uint32_t crc = UINT32_MAX;

	while (bytes--) {
		crc ^= *data++;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (CRC32C_POLYNOMIAL & -(crc & 1));
	}
	return ~crc;
}

/*
 * Parses the frame that starts `skip` bytes into the data. False unless all its payload is there.
 */
static bool parse_frame(const uint8_t *data, uint32_t bytes, uint32_t skip, uint32_t linktype,
			struct checksum_payload *payload)
{
	struct packet frame = { .data = data + MIN(skip, bytes),
				.caplen = bytes - MIN(skip, bytes) };
	struct headers headers;

	headers_walk(&headers, linktype, &frame, VIEW_CHECKSUM);
	*payload = (struct checksum_payload){ headers.ip, (uint8_t *)headers.rest.data,
					      headers.rest.captured, headers.protocol };
	return headers.ip && !headers.flaw && !headers.is_fragment &&
	       headers.ip_bytes <= (size_t)(data + bytes - headers.ip);
}

/* Steps into IP in IP, GRE, Geneve, or VXLAN on any port. */
static bool parse_tunnel(const struct checksum_payload *outer, struct checksum_payload *inner)
{
	const uint8_t *head = outer->data + UDP_BYTES;
	uint16_t type = ETH_P_TEB;
	uint32_t skip = UDP_BYTES + TUNNEL_BYTES;

	if (outer->bytes < IPV4_BYTES)
		return false;
	if (outer->protocol == IPPROTO_IPIP || outer->protocol == IPPROTO_IPV6) {
		skip = 0;
		type = ETH_P_IP;
	} else if (outer->protocol == IPPROTO_GRE) {
		skip = GRE_BYTES + 4 * (uint32_t)__builtin_popcount(*outer->data & GRE_OPTIONS);
		type = load_be16(outer->data + 2);
	} else if (outer->protocol == IPPROTO_UDP && load_be16(outer->data + 2) == GENEVE_PORT) {
		skip += (*head & 63) * 4U;
		type = load_be16(head + 2);
	} else if (outer->protocol != IPPROTO_UDP || !(*head & VXLAN_HAS_ID)) {
		return false;
	}
	return parse_frame(outer->data, outer->bytes, skip,
			   type == ETH_P_TEB ? LINK_ETHERNET : LINK_RAW, inner);
}

/* The TCP or UDP checksum field. NULL for other protocols, and for UDP's 0, which means none. */
static uint8_t *field_of(const struct checksum_payload *payload)
{
	if (payload->protocol == IPPROTO_TCP && payload->bytes >= TCP_BYTES)
		return payload->data + TCP_CHECKSUM_OFFSET;
	if (payload->protocol == IPPROTO_UDP && payload->bytes >= UDP_BYTES &&
	    load16(payload->data + UDP_CHECKSUM_OFFSET))
		return payload->data + UDP_CHECKSUM_OFFSET;
	return NULL;
}

static uint16_t pseudo_sum_of(const struct checksum_payload *payload)
{
	return checksum_of_pseudo_header(payload->ip, payload->protocol, payload->bytes);
}

/* Linux leaves the pseudo-header's sum in a field that the adapter is to finish. */
static bool awaits_adapter(const struct checksum_payload *payload)
{
	const uint8_t *field = field_of(payload);

	return field && load_be16(field) == pseudo_sum_of(payload);
}

static void remember(struct checksum_undo *undo, uint8_t *field)
{
	undo->words[undo->count].at = field;
	undo->words[undo->count++].value = load16(field);
}

/*
 * Does what an adapter does, and so expects the pseudo-header's sum in the field. With `afresh` the
 * field holds something else, and that sum is put there first.
 */
static void finish_payload(const struct checksum_payload *payload, bool afresh,
			   struct checksum_undo *undo)
{
	uint8_t *field = field_of(payload);
	uint16_t checksum;

	if (payload->protocol == IPPROTO_SCTP && payload->bytes >= SCTP_BYTES) {
		field = payload->data + SCTP_CHECKSUM_OFFSET;
		remember(undo, field);
		remember(undo, field + 2);
		store32(field, 0);
		store32(field, htole32(crc32c(payload->data, payload->bytes)));
	} else if (field) {
		remember(undo, field);
		if (afresh)
			store_be16(field, pseudo_sum_of(payload));
		checksum = (uint16_t)~checksum_add(0, payload->data, payload->bytes);
		/* UDP sends a checksum of 0 as all ones (RFC 768). */
		store_be16(field, checksum || payload->protocol == IPPROTO_TCP ? checksum : 0xffff);
	}
}

/*
 * Only one checksum is ever left to the adapter: in a tunnel, usually the inner one. Linux computes
 * the outer one as if the inner were already finished
 * (Documentation/networking/checksum-offloads.rst). The exception is a frame that stands for
 * several segments, where both need finishing.
 */
void checksum_finish(const struct packet *packet, uint32_t linktype, struct checksum_undo *undo)
{
	bool merged = packet->checksum != CHECKSUM_UNFINISHED;
	bool stale = packet->checksum == CHECKSUM_STALE;
	struct checksum_payload outer, inner;

	undo->count = 0;
	if (packet->checksum == CHECKSUM_AS_ON_WIRE || packet->caplen < packet->wirelen ||
	    !parse_frame(packet->data, packet->caplen, 0, linktype, &outer))
		return;
	if ((!merged && awaits_adapter(&outer)) || !parse_tunnel(&outer, &inner)) {
		finish_payload(&outer, stale, undo);
		return;
	}
	finish_payload(&inner, stale, undo);
	if (merged)
		finish_payload(&outer, true, undo);
}

void checksum_restore(const struct checksum_undo *undo)
{
	for (unsigned i = 0; i < undo->count; i++)
		store16(undo->words[i].at, undo->words[i].value);
}
