#include "tests/unit/support/wrapping.h"

#include <netinet/in.h>
#include <string.h>

#include "base/bytes.h"
#include "base/net/protocols.h"
#include "base/net/tunnel.h"

/* Headers are written from the inside out, before `start`. */
struct wrapper {
	struct wrapping *wrapping;
	struct random *random;
	uint8_t headers[FRAME_BYTES_MAX];
	uint32_t start, inner_bytes;
};

uint32_t random_tunnel_id(struct random *random)
{
	static const uint32_t ids[] = { 0, 1, 100, 101, 200, 1023, 0xffffff, 0xffffffff };

	return RANDOM_PICK(random, ids);
}

static uint8_t *prepend(struct wrapper *wrapper, uint32_t bytes)
{
	return wrapper->headers + (wrapper->start -= bytes);
}

static uint16_t length_so_far(const struct wrapper *wrapper)
{
	return (uint16_t)(FRAME_BYTES_MAX - wrapper->start + wrapper->inner_bytes);
}

static uint32_t add_id(struct wrapper *wrapper, uint32_t bits)
{
	struct wrapping *wrapping = wrapper->wrapping;

	return wrapping->ids[wrapping->id_count++] = random_tunnel_id(wrapper->random) & bits;
}

static uint8_t add_udp(struct wrapper *wrapper, uint16_t port)
{
	uint8_t *udp = prepend(wrapper, UDP_BYTES);

	store_be16(udp, 49152);
	store_be16(udp + 2, port);
	store_be16(udp + 4, length_so_far(wrapper));
	return IPPROTO_UDP;
}

/* Returns the IP protocol. `type` is the EtherType of what the tunnel carries. */
static uint8_t add_tunnel(struct wrapper *wrapper, uint16_t type)
{
	uint8_t *at;

	/* The first kind carries only IP, and the last three only Ethernet. */
	switch (type == ETH_P_TEB ? 1 + random_below(wrapper->random, 5)
				  : random_below(wrapper->random, 3)) {
	case 0:
		return type == ETH_P_IP ? IPPROTO_IPIP : IPPROTO_IPV6;
	case 1: /* GENEVE, with a word of options */
		at = prepend(wrapper, 12);
		store_be32(at, 1U << 24 | type);
		store_be32(at + 4, add_id(wrapper, 0xffffff) << 8);
		return add_udp(wrapper, 6081);
	case 2: /* GRE with a key */
		at = prepend(wrapper, 8);
		store_be32(at, 0x20000000U | type);
		store_be32(at + 4, add_id(wrapper, UINT32_MAX));
		return IPPROTO_GRE;
	case 3: /* VXLAN */
		at = prepend(wrapper, 8);
		*at = 0x08;
		store_be32(at + 4, add_id(wrapper, 0xffffff) << 8);
		return add_udp(wrapper, random_one_in(wrapper->random, 2) ? 4789 : 8472);
	case 4: /* ERSPAN II */
		at = prepend(wrapper, 16);
		store_be32(at, 0x100088be);
		store_be32(at + 8, 0x10000000 | add_id(wrapper, 0x3ff));
		return IPPROTO_GRE;
	default: /* TZSP */
		memcpy(prepend(wrapper, 5), (uint8_t[]){ 1, 0, 0, 1, 1 }, 5);
		return add_udp(wrapper, 37008);
	}
}

/* Returns the EtherType. */
static uint16_t add_ip(struct wrapper *wrapper, uint8_t protocol)
{
	struct wrapping *wrapping = wrapper->wrapping;
	uint8_t *ip;

	wrapping->is_ipv6 = random_one_in(wrapper->random, 4);
	wrapping->from_first = random_one_in(wrapper->random, 2);
	if (!wrapping->is_ipv6) {
		ip = prepend(wrapper, IPV4_BYTES);
		store_be32(ip, 0x45000000U | length_so_far(wrapper));
		ip[9] = protocol;
		store_be32(ip + 12, 0x0a000002U - wrapping->from_first);
		store_be32(ip + 16, 0x0a000009);
		return ETH_P_IP;
	}
	if (random_one_in(wrapper->random, 3)) {
		*prepend(wrapper, EXTENSION_MIN_BYTES) = protocol;
		protocol = IPPROTO_DSTOPTS;
	}
	ip = prepend(wrapper, IPV6_BYTES);
	*ip = 0x60;
	store_be16(ip + 4, length_so_far(wrapper) - IPV6_BYTES);
	ip[6] = protocol;
	ip[8] = ip[24] = 0xfd;
	ip[23] = 2 - wrapping->from_first;
	return ETH_P_IPV6;
}

static void add_link(struct wrapper *wrapper, uint32_t linktype, uint16_t type, const uint8_t *macs)
{
	uint8_t *at;
	unsigned tags = linktype != LINK_RAW && random_one_in(wrapper->random, 3)
				? 1 + random_below(wrapper->random, HEADERS_TAGS_MAX)
				: 0;

	while (tags--) {
		store_be32(prepend(wrapper, 4), 7U << 16 | type);
		type = ETH_P_8021Q;
	}
	if (linktype == LINK_ETHERNET) {
		at = prepend(wrapper, ETH_HLEN);
		memcpy(at, macs, MAC_PAIR_BYTES);
		store_be16(at + MAC_PAIR_BYTES, type);
	} else if (linktype == LINK_SLL) {
		store_be16(prepend(wrapper, SLL_BYTES) + 14, type);
	} else if (linktype == LINK_SLL2) {
		store_be16(prepend(wrapper, SLL2_BYTES), type);
	}
}

/* The EtherType, if the frame is no more than an IP packet; or that of bridged Ethernet. */
static uint16_t bare_type(const struct frame *frame)
{
	uint16_t type = load_be16(frame->data + MAC_PAIR_BYTES);
	unsigned version = frame->data[ETH_HLEN] >> 4;

	if (frame->caplen < ETH_HLEN + IPV6_BYTES)
		return ETH_P_TEB;
	return (type == ETH_P_IP && version == 4) || (type == ETH_P_IPV6 && version == 6)
		       ? type
		       : ETH_P_TEB;
}

bool frame_wrap(struct wrapping *wrapping, struct frame *inner, uint32_t linktype,
		struct random *random)
{
	struct wrapper wrapper = { wrapping, random, .start = FRAME_BYTES_MAX };
	uint16_t type = random_one_in(random, 3) ? bare_type(inner) : ETH_P_TEB;
	uint32_t skipped = type == ETH_P_TEB ? 0 : ETH_HLEN, header_bytes;
	struct packet packet = frame_packet(inner);
	struct tunnels tunnels;

	if (inner->caplen < ETH_HLEN || inner->wirelen < inner->caplen || inner->wirelen > 60000 ||
	    tunnels_walk(&tunnels, &tunnel_set_all, LINK_ETHERNET, &packet) ||
	    tunnels.end == TUNNEL_TOO_DEEP)
		return false;
	if (skipped && linktype != LINK_ETHERNET)
		memset(inner->data, 0, MAC_PAIR_BYTES);
	*wrapping = (struct wrapping){ .outer.linktype = linktype };
	wrapper.inner_bytes = inner->wirelen - skipped;
	for (unsigned depth = 1 + random_one_in(random, 4); depth; depth--)
		type = add_ip(&wrapper, add_tunnel(&wrapper, type));
	add_link(&wrapper, linktype, type, inner->data);

	header_bytes = FRAME_BYTES_MAX - wrapper.start;
	inner->caplen = MIN(inner->caplen, wrapper.start + skipped);
	memcpy(wrapping->outer.data, wrapper.headers + wrapper.start, header_bytes);
	memcpy(wrapping->outer.data + header_bytes, inner->data + skipped, inner->caplen - skipped);
	wrapping->outer.caplen = header_bytes + inner->caplen - skipped;
	wrapping->outer.wirelen = length_so_far(&wrapper);
	/* One whose IP header claims more is taken to have been cut by the mirror. */
	packet = frame_packet(inner);
	headers_parse(&tunnels.headers, LINK_ETHERNET, &packet);
	inner->wirelen = tunnel_wirelen(&packet, &tunnels.headers);
	return true;
}
