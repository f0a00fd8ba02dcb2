#include "fleet/fetch/boxes.h"

#include <netinet/in.h>

/* False if there is no room. */
static bool add_box(struct flow_boxes *boxes, const struct flow_box *box)
{
	if (boxes->count == FLOW_BOXES_MAX)
		return false;
	boxes->all[boxes->count++] = *box;
	return true;
}

/* Returns how many leading bits the mask fixes. */
static unsigned set_addresses(struct flow_box_end *end, const uint8_t *value, const uint8_t *mask,
			      unsigned bytes)
{
	unsigned bits = 0;

	while (bits < 8 * bytes && mask[bits / 8] & 0x80 >> bits % 8)
		bits++;
	end->has_addresses = bits;
	for (unsigned i = 0; bits && i < bytes; i++) {
		end->first_address[i] = value[i] & mask[i];
		end->last_address[i] = value[i] | (uint8_t)~mask[i];
	}
	return bits;
}

/* The narrower end comes first, since the table is sorted by that one. */
static bool add_addresses(struct flow_boxes *boxes, unsigned ip_version, const uint8_t *values,
			  const uint8_t *masks)
{
	struct flow_box box = { .ip_version = (uint8_t)ip_version };
	struct flow_box_end ends[2] = { 0 };
	unsigned bits[2];

	for (size_t i = 0; i < 2; i++)
		bits[i] = set_addresses(&ends[i], values + 16 * i, masks + 16 * i,
					ip_version == 4 ? 4 : 16);
	box.ends[0] = ends[bits[1] > bits[0]];
	box.ends[1] = ends[bits[1] <= bits[0]];
	for (const struct flow_box *it = boxes->all; it < boxes->all + boxes->count; it++)
		if (it->ip_version == ip_version && !memcmp(it->ends, box.ends, sizeof(box.ends)))
			return true;
	return box.ends[0].has_addresses && add_box(boxes, &box);
}

static bool add_not_ip(struct flow_boxes *boxes, uint16_t first, uint16_t last)
{
	struct flow_box box = { .only_not_ip = true,
				.has_ethertypes = true,
				.first_ethertype = first,
				.last_ethertype = last };

	for (const struct flow_box *it = boxes->all; it < boxes->all + boxes->count; it++)
		if (it->only_not_ip && it->first_ethertype == first && it->last_ethertype == last)
			return true;
	return add_box(boxes, &box);
}

/*
 * libpcap finds addresses where the flow meter does not, as in an unsound header or on an unusual
 * link. So any record without addresses may hold a match, but for these, which are on most links.
 */
static bool add_unparsed(struct flow_boxes *boxes)
{
	static const uint16_t never_ip[] = { ETH_P_ARP, ETH_P_SLOW, 0x88cc /* LLDP */ };
	uint16_t first = 0;

	for (size_t i = 0; i < ARRAY_SIZE(never_ip); first = never_ip[i++] + 1)
		if (!add_not_ip(boxes, first, never_ip[i] - 1))
			return false;
	return add_not_ip(boxes, first, UINT16_MAX);
}

/* Other frames may carry IP, as MPLS does, and their records then have addresses of any value. */
static bool add_cube(struct flow_boxes *boxes, const struct cube *cube)
{
	struct range types = cube->ranges[FIELD_ETHERTYPE];

	if (cube->family != FAMILY_OTHER)
		return add_addresses(boxes, cube->family == FAMILY_IPV4 ? 4 : 6, cube->value.bytes,
				     cube->mask.bytes);
	return types.low == types.high && (types.low == ETH_P_ARP || types.low == ETH_P_RARP) &&
	       add_not_ip(boxes, types.low, types.low);
}

static bool add_cover(struct flow_boxes *boxes, const struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++)
		if (!add_cube(boxes, &cover->cubes[i]))
			return false;
	return add_unparsed(boxes);
}

static bool add_flows(struct flow_boxes *boxes, const struct flow_ids *ids)
{
	uint8_t whole[2 * 16];

	memset(whole, UINT8_MAX, sizeof(whole));
	for (unsigned i = 0; i < ids->count; i++)
		if (ids->known >> i & 1 &&
		    !add_addresses(boxes, ids->tuples[i].ip_version,
				   (const uint8_t *)ids->tuples[i].addresses, whole))
			return false;
	return true;
}

static struct flow_box of_protocol(uint8_t protocol)
{
	return (struct flow_box){ .has_protocols = true,
				  .first_protocol = protocol,
				  .last_protocol = protocol };
}

/* A tunnel's record does not say what it carried, and a stray fragment may be a tunnel's. */
static bool add_tunnels(struct flow_boxes *boxes, const struct tunnel_set *tunnels)
{
	struct flow_box box;

	for (unsigned protocol = 0; protocol <= UINT8_MAX; protocol++) {
		box = of_protocol((uint8_t)protocol);
		box.only_lacks_ports = protocol == IPPROTO_UDP;
		if (tunnel_set_uses_protocol(tunnels, (uint8_t)protocol) && !add_box(boxes, &box))
			return false;
	}
	for (unsigned i = 0; i < tunnels->port_count; i++) {
		box = of_protocol(IPPROTO_UDP);
		box.ends[0].has_ports = true;
		box.ends[0].first_port = box.ends[0].last_port = tunnels->ports[i].number;
		if (!add_box(boxes, &box))
			return false;
	}
	return true;
}

void boxes_for_packets(struct flow_boxes *boxes, const struct sought_packets *sought,
		       const struct daemon_config *config)
{
	struct tunnel_set tunnels = sought_tunnels(config);
	bool holds_all;

	boxes->count = 0;
	if (config->flows.count)
		holds_all = add_flows(boxes, &config->flows) && add_tunnels(boxes, &tunnels);
	else
		holds_all = sought->has_cover && add_cover(boxes, &sought->cover) &&
			    (!sought->opens_tunnels || add_tunnels(boxes, &tunnels));
	if (!holds_all)
		boxes->count = 0;
}
