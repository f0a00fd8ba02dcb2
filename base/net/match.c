#include "base/net/match.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <string.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "base/net/protocols.h"

enum { TAGS_SEEN_THROUGH = 2, EXTENSION_BYTES = 8 };

static void parse_transport(struct match *frame, uint8_t protocol, const uint8_t *header,
			    size_t bytes)
{
	frame->value.protocol = protocol;
	frame->mask.protocol = UINT8_MAX;
	if ((protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) || bytes < PORTS_BYTES)
		return;
	frame->value.src_port = load_be16(header);
	frame->value.dst_port = load_be16(header + 2);
	frame->mask.src_port = frame->mask.dst_port = UINT16_MAX;
}

static void parse_addresses(struct match *frame, const uint8_t *pair, size_t bytes)
{
	memcpy(frame->value.src_ip, pair, bytes);
	memcpy(frame->value.dst_ip, pair + bytes, bytes);
	memset(frame->mask.src_ip, 0xff, bytes);
	memset(frame->mask.dst_ip, 0xff, bytes);
}

static void parse_ipv4(struct match *frame, const uint8_t *ip, size_t bytes)
{
	size_t header;
	bool fragment;

	if (bytes < IPV4_BYTES)
		return;
	header = MIN((size_t)(ip[0] & 0xf) * 4, bytes);
	fragment = load_be16(ip + 6) & IPV4_FRAGMENT_BITS;
	parse_addresses(frame, ip + 12, 4);
	parse_transport(frame, ip[9], ip + header, fragment ? 0 : bytes - header);
}

static bool is_extension(uint8_t protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS;
}

static void parse_ipv6(struct match *frame, const uint8_t *ip, size_t bytes)
{
	size_t at = IPV6_BYTES;
	bool fragment = false;
	uint8_t protocol;

	if (bytes < IPV6_BYTES)
		return;
	parse_addresses(frame, ip + 8, 16);
	for (protocol = ip[6]; is_extension(protocol) && at + EXTENSION_BYTES <= bytes;) {
		const uint8_t *extension = ip + at;
		bool fragments = protocol == IPPROTO_FRAGMENT;

		protocol = extension[0];
		fragment |= fragments;
		if (fragments && load_be16(extension + 2) >> 3)
			break; /* a later fragment has no more headers */
		at = MIN(at + (size_t)(fragments ? 1 : extension[1] + 1) * EXTENSION_BYTES, bytes);
	}
	parse_transport(frame, protocol, ip + at, fragment ? 0 : bytes - at);
}

static void parse_frame(struct match *frame, const uint8_t *data, size_t bytes)
{
	size_t at = ETH_HLEN;
	uint16_t type;

	if (bytes < ETH_HLEN)
		return;
	memcpy(frame->value.dst_mac, data, ETH_ALEN);
	memcpy(frame->value.src_mac, data + ETH_ALEN, ETH_ALEN);
	memset(frame->mask.dst_mac, 0xff, ETH_ALEN);
	memset(frame->mask.src_mac, 0xff, ETH_ALEN);

	type = load_be16(data + at - 2);
	for (int tags = 0; tags < TAGS_SEEN_THROUGH && at + 4 <= bytes; tags++) {
		if (!is_standard_tag(type))
			break;
		at += 4;
		type = load_be16(data + at - 2);
	}
	frame->value.ethertype = type;
	frame->mask.ethertype = UINT16_MAX;
	if (type == ETH_P_IP)
		parse_ipv4(frame, data + at, bytes - at);
	else if (type == ETH_P_IPV6)
		parse_ipv6(frame, data + at, bytes - at);
}

bool match_any_traps(const struct match *rules, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].action != MATCH_COPY)
			return true;
	return false;
}

bool match_contains(const struct match *outer, const struct match *inner)
{
	const uint8_t *value = (const uint8_t *)&outer->value;
	const uint8_t *mask = (const uint8_t *)&outer->mask;
	const uint8_t *inner_value = (const uint8_t *)&inner->value;
	const uint8_t *inner_mask = (const uint8_t *)&inner->mask;
	uint8_t differs = 0;

	for (size_t i = 0; i < sizeof(struct match_fields); i++)
		differs |= mask[i] & (~inner_mask[i] | (value[i] ^ inner_value[i]));
	return !differs;
}

struct match match_of_frame(const struct packet *packet)
{
	struct match frame = { 0 };

	parse_frame(&frame, packet->data, packet->caplen);
	return frame;
}

bool match_any_delivers(const struct match *rules, size_t count, const struct packet *packet)
{
	struct match frame = match_of_frame(packet);

	for (size_t i = 0; i < count; i++)
		if (match_contains(&rules[i], &frame))
			return true;
	return false;
}
