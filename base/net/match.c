#include "base/net/match.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <string.h>

#include "base/bytes.h"
#include "base/net/headers_walk.h"
#include "base/net/protocols.h"

bool match_any_traps(const struct match *rules, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].action != MATCH_COPY)
			return true;
	return false;
}

/*
 * Every bit that `outer` tests, `inner` must test too, for the same value. The loop has no early
 * exit, so that the compiler can vectorize it.
 */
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

static ALWAYS_INLINE void set_addresses(struct match *frame, const struct headers *headers,
					size_t bytes)
{
	memcpy(frame->value.src_ip, headers->source, bytes);
	memcpy(frame->value.dst_ip, headers->destination, bytes);
	memset(frame->mask.src_ip, 0xff, bytes);
	memset(frame->mask.dst_ip, 0xff, bytes);
}

static bool has_ports(const struct headers *headers)
{
	return (headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP) &&
	       !headers->flaw && !headers->is_fragment && headers->rest.captured >= PORTS_BYTES;
}

struct match match_of_frame(const struct packet *packet)
{
	struct match frame = { 0 };
	struct headers headers;

	headers_walk(&headers, LINK_ETHERNET, packet, VIEW_ADAPTER);
	if (!headers.macs)
		return frame;
	memcpy(frame.value.dst_mac, headers.macs, ETH_ALEN);
	memcpy(frame.value.src_mac, headers.macs + ETH_ALEN, ETH_ALEN);
	memset(frame.mask.dst_mac, 0xff, ETH_ALEN);
	memset(frame.mask.src_mac, 0xff, ETH_ALEN);
	frame.value.ethertype = headers.ethertype;
	frame.mask.ethertype = UINT16_MAX;
	if (headers.ip_version == 4)
		set_addresses(&frame, &headers, sizeof(struct in_addr));
	else if (headers.ip_version == 6)
		set_addresses(&frame, &headers, sizeof(struct in6_addr));
	else
		return frame;
	frame.value.protocol = headers.protocol;
	frame.mask.protocol = UINT8_MAX;
	if (has_ports(&headers)) {
		frame.value.src_port = load_be16(headers.rest.data);
		frame.value.dst_port = load_be16(headers.rest.data + 2);
		frame.mask.src_port = frame.mask.dst_port = UINT16_MAX;
	}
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
