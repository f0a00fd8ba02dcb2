/* The route headers are as Wireshark's packet-infiniband.c reads them. */
#include "decode/rdma/input/infiniband.h"

#include "base/bytes.h"

enum { LRH = 8, LRH_DLID_AT = 2, LRH_WORDS_AT = 4, LRH_SLID_AT = 6, LRH_WORDS_BITS = 0x7ff };
enum { NEXT_IS_BTH = 2, NEXT_IS_GRH = 3 };
enum { GRH = 40, GRH_SOURCE_AT = 8, GRH_DESTINATION_AT = 24, SUBNET_PREFIX_BYTES = 8 };
enum { BTH_FECN_AT = 4, VCRC = 2, MULTICAST = 0xff };

/* In 100::/64, which no packet may come from (RFC 6666). */
static const uint8_t lid_prefix[14] = { 1, [11] = 'L', 'I', 'D' };

static const uint8_t *lid_address(uint8_t address[16], const uint8_t *lid)
{
	memcpy(mempcpy(address, lid_prefix, sizeof(lid_prefix)), lid, 2);
	return address;
}

int infiniband_lid(const uint8_t address[16])
{
	return memcmp(address, lid_prefix, sizeof(lid_prefix)) ? -1 : load_be16(address + 14);
}

/* Between subnets one LID is a router's, so only the GIDs name the hosts. */
static void parse_grh(struct roce *roce, const uint8_t *grh)
{
	const uint8_t *source = grh + GRH_SOURCE_AT, *destination = grh + GRH_DESTINATION_AT;

	if (*destination == MULTICAST || !memcmp(source, destination, SUBNET_PREFIX_BYTES))
		return;
	roce->source = source;
	roce->destination = destination;
}

bool infiniband_parse(struct roce *roce, struct infiniband *link, struct slice packet,
		      uint32_t *wirelen)
{
	const uint8_t *lrh = packet.data;
	uint32_t route_bytes;

	*roce = (struct roce){ .version = INFINIBAND_VERSION, .address_bytes = 16 };
	if ((roce->flaw = slice_check(&packet, LRH)))
		return true;
	if ((lrh[1] & 3) < NEXT_IS_BTH)
		return false;
	route_bytes = LRH + ((lrh[1] & 3) == NEXT_IS_GRH ? GRH : 0);
	packet.length = 4U * (load_be16(lrh + LRH_WORDS_AT) & LRH_WORDS_BITS);
	packet.captured = MIN(packet.captured, packet.length);
	if (*wirelen < packet.length)
		*wirelen = packet.length + VCRC;
	if ((roce->flaw = slice_check(&packet, route_bytes)))
		return true;
	roce->source = lid_address(link->source, lrh + LRH_SLID_AT);
	roce->destination = lid_address(link->destination, lrh + LRH_DLID_AT);
	if (route_bytes > LRH)
		parse_grh(roce, lrh + LRH);
	packet = slice_after(packet, route_bytes);
	if ((roce->flaw = roce_parse_transport(roce, packet)))
		return true;
	link->fecn = packet.data + BTH_FECN_AT;
	roce->congested = *link->fecn & FECN_BIT;
	return true;
}
