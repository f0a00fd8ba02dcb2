#include "tests/bench/sets/frames.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "base/macros.h"

static const unsigned tag_counts[] = { 0, 1, 2, 3, 8 };

static const struct frame_kind {
	const char *name;
	uint16_t type;
	uint8_t header_words, protocol;
	uint16_t fragment;
} kinds[] = {
	{ "IPv4", ETH_P_IP, 5, IPPROTO_UDP, 0 },
	{ "TCP", ETH_P_IP, 5, IPPROTO_TCP, 0 },
	{ "IPv4 with options", ETH_P_IP, 15, IPPROTO_UDP, 0 },
	{ "IPv4 with too short a header", ETH_P_IP, 4, IPPROTO_UDP, 0 },
	{ "a first IPv4 fragment", ETH_P_IP, 5, IPPROTO_UDP, 0x2000 },
	{ "a later IPv4 fragment", ETH_P_IP, 5, IPPROTO_UDP, 100 },
	{ "IPv6", ETH_P_IPV6, 0, IPPROTO_UDP, 0 },
	{ "IPv6 with extension headers", ETH_P_IPV6, 0, IPPROTO_DSTOPTS, 0 },
	{ "a first IPv6 fragment", ETH_P_IPV6, 0, IPPROTO_FRAGMENT, 1 },
	{ "a later IPv6 fragment", ETH_P_IPV6, 0, IPPROTO_FRAGMENT, 800 },
	{ "ARP", ETH_P_ARP, 0, 0, 0 },
	{ "MPLS", ETH_P_MPLS_UC, 5, IPPROTO_UDP, 0 },
	{ "LLDP", 0x88cc, 0, 0, 0 },
};

/* Members are even, and these are odd. */
enum { SOURCE = 0x0a001235, DESTINATION = 0x0a002347, PORTS = 0x12352347 };

static void write_ipv4(uint8_t *ip, const struct frame_kind *kind, bool hits)
{
	ip[0] = 0x40 | kind->header_words;
	store_be16(ip + 2, 1001);
	store_be16(ip + 6, kind->fragment);
	ip[8] = 63;
	ip[9] = kind->protocol;
	store_be32(ip + 12, SOURCE);
	store_be32(ip + 16, DESTINATION - hits);
	store_be32(ip + 4 * (size_t)MAX(kind->header_words, 5), PORTS - hits);
}

static void write_ipv6(uint8_t *ip, const struct frame_kind *kind, bool hits)
{
	uint8_t *next = ip + 40;

	ip[0] = 0x60;
	store_be16(ip + 4, 1001);
	ip[6] = kind->protocol;
	store_be32(ip + 8, 0x20010db8);
	store_be32(ip + 20, SOURCE);
	store_be32(ip + 24, 0x20010db8);
	store_be32(ip + 36, DESTINATION - hits);
	for (int i = 0; kind->protocol == IPPROTO_DSTOPTS && i < 3; i++, next += 8)
		next[0] = IPPROTO_DSTOPTS;
	if (kind->protocol != IPPROTO_UDP) {
		next[0] = IPPROTO_UDP;
		store_be16(next + 2, kind->fragment);
		next += 8;
	}
	store_be32(next, PORTS - hits);
}

bool odd_frame_make(struct odd_frame *frame, unsigned number)
{
	const struct frame_kind *kind = &kinds[number % ARRAY_SIZE(kinds)];
	uint8_t *at = frame->data + 2 * (size_t)ETH_ALEN;
	unsigned tags = tag_counts[number / ARRAY_SIZE(kinds) % ARRAY_SIZE(tag_counts)];
	unsigned hits = number / ARRAY_SIZE(kinds) / ARRAY_SIZE(tag_counts);

	if (hits > 1)
		return false;
	*frame = (struct odd_frame){ .bytes = ODD_FRAME_BYTES,
				     .is_fragment = kind->fragment,
				     .data = { 2, [6] = 2 } };
	snprintf(frame->name, sizeof(frame->name), "%s behind %u tags", kind->name, tags);
	store_be32(frame->data + 2, DESTINATION - hits);
	store_be32(frame->data + 8, SOURCE);
	for (; tags; tags--, at += 4)
		store_be32(at, (uint32_t)ETH_P_8021Q << 16 | (101 - hits));
	store_be16(at, kind->type);
	at += 2;
	if (kind->type == ETH_P_MPLS_UC) {
		store_be32(at, (101 - hits) << 12 | 0x100);
		at += 4;
	}
	if (kind->header_words) {
		write_ipv4(at, kind, hits);
	} else if (kind->type == ETH_P_IPV6) {
		write_ipv6(at, kind, hits);
	} else {
		store_be32(at + 14, SOURCE);
		store_be32(at + 24, DESTINATION - hits);
	}
	return true;
}
