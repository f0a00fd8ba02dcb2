#include "tests/nicsim/card/tunnels.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <rdma/mlx5-abi.h>

#include "tests/nicsim/support.h"

enum { VXLAN_PORT = 4789, GENEVE_PORT = 6081, UDP_BYTES = 8, VXLAN_BYTES = 8, GENEVE_BYTES = 8 };
enum { GRE_CHECKSUM_KEY_SEQUENCE = 0xb000, WORD_BYTES = 4 };

/* Both move `at` past the tunnel's header, and return the EtherType of what it carries, or 0. */
static unsigned gre_parse(const uint8_t *frame, unsigned length, unsigned *at)
{
	const uint8_t *gre = frame + *at;

	if (*at + WORD_BYTES > length || load_be16(gre) & ~GRE_CHECKSUM_KEY_SEQUENCE)
		return 0;
	*at += WORD_BYTES * (1 + __builtin_popcount(load_be16(gre)));
	return load_be16(gre + 2);
}

/* The driver tells the card of the host's own VXLAN ports (Linux lib/vxlan.c). */
static unsigned udp_parse(const int64_t switches[SWITCHES], const uint8_t *frame, unsigned length,
			  unsigned *at)
{
	const uint8_t *udp = frame + *at, *header = udp + UDP_BYTES;
	int64_t caps = switches[SW_TUNNEL_OFFLOADS];
	unsigned port;

	if (*at + UDP_BYTES + VXLAN_BYTES > length || !(port = load_be16(udp + 2)))
		return 0;
	if (caps & MLX5_IB_TUNNELED_OFFLOADS_VXLAN &&
	    (port == VXLAN_PORT || port == switches[SW_HOST_VXLAN_PORT])) {
		*at += UDP_BYTES + VXLAN_BYTES;
		return ETH_P_TEB;
	}
	if (!(caps & MLX5_IB_TUNNELED_OFFLOADS_GENEVE) || port != GENEVE_PORT)
		return 0;
	*at += UDP_BYTES + GENEVE_BYTES + WORD_BYTES * (*header & 0x3f);
	return load_be16(header + 2);
}

void tunnels_parse(const int64_t switches[SWITCHES], struct headers *headers, const uint8_t *frame,
		   unsigned length)
{
	struct fields *fields = &headers->fields;
	unsigned at = headers->l4_offset, type = 0;
	struct headers inner = { 0 };

	if (headers->is_continuation ||
	    (headers->is_fragment && !switches[SW_FRAGMENTS_MATCH_PORTS]))
		return;
	if (fields->protocol == IPPROTO_UDP && fields->has_ports)
		type = udp_parse(switches, frame, length, &at);
	else if (fields->protocol == IPPROTO_GRE &&
		 switches[SW_TUNNEL_OFFLOADS] & MLX5_IB_TUNNELED_OFFLOADS_GRE)
		type = gre_parse(frame, length, &at);
	if (at + ETH_HLEN > length)
		return;
	if (type == ETH_P_TEB)
		headers_parse(&inner, frame + at, length - at);
	else
		headers_read_ip(&inner, frame + at, length - at, type);
	fields_set_inner(fields, &inner.fields);
}
