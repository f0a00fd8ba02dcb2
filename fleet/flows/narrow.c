/*
 * The filter judges the frame that record_filter.c makes of a record, and this follows that frame.
 */
#include "fleet/flows/narrow.h"

#include <errno.h>

/* A cube gives up to two boxes, and all share one for what is not IP. */
enum { CUBES_MAX = (FLOW_BOXES_MAX - 1) / 2 };

/* Whether it may hold a frame that has nothing but an EtherType. */
static bool may_hold_filler(const struct cube *cube)
{
	for (unsigned i = 0; i < ADDRESS_DST_MAC; i++)
		if ((RECORD_FILLER & cube->mask.bytes[i]) != cube->value.bytes[i])
			return false;
	return cube->family == FAMILY_OTHER ||
	       range_holds(cube->ranges[FIELD_PROTOCOL], RECORD_FILLER);
}

/* Behind other EtherTypes, such as that of MPLS, a record may have addresses. */
static bool holds_only_arp(const struct cube *cube)
{
	struct range types = cube->ranges[FIELD_ETHERTYPE];

	return types.low == types.high && (types.low == ETH_P_ARP || types.low == ETH_P_RARP);
}

static void set_end(struct flow_box_end *end, const struct cube *cube, unsigned from)
{
	unsigned at = from == FLOW_SRC ? ADDRESS_SRC_IP : ADDRESS_DST_IP;
	enum field port = from == FLOW_SRC ? FIELD_SRC_PORT : FIELD_DST_PORT;
	unsigned bytes = cube->family == FAMILY_IPV4 ? 4 : 16;

	end->has_addresses = cube_limits_addresses(cube, at, bytes);
	for (unsigned i = 0; end->has_addresses && i < bytes; i++) {
		end->first_address[i] = cube->value.bytes[at + i];
		end->last_address[i] =
			cube->value.bytes[at + i] | (uint8_t)~cube->mask.bytes[at + i];
	}
	if ((end->has_ports = cube_limits(cube, port))) {
		end->first_port = cube->ranges[port].low;
		end->last_port = cube->ranges[port].high;
	}
}

/* Below 0 for the end with fewer addresses. Ties fall so that both directions give one box. */
static int compare_ends(const struct flow_box_end *a, const struct flow_box_end *b)
{
	int order = b->has_addresses - a->has_addresses;

	for (size_t i = 0; !order && i < sizeof(a->first_address); i++)
		order = (a->first_address[i] ^ a->last_address[i]) -
			(b->first_address[i] ^ b->last_address[i]);
	order = order ?: memcmp(a->first_address, b->first_address, sizeof(a->first_address));
	order = order ?: b->has_ports - a->has_ports;
	order = order ?: a->first_port - b->first_port;
	return order ?: a->last_port - b->last_port;
}

static bool boxes_are_equal(const struct flow_box *a, const struct flow_box *b)
{
	return a->ip_version == b->ip_version && a->only_not_ip == b->only_not_ip &&
	       a->only_lacks_ports == b->only_lacks_ports && a->has_protocols == b->has_protocols &&
	       a->first_protocol == b->first_protocol && a->last_protocol == b->last_protocol &&
	       !compare_ends(&a->ends[0], &b->ends[0]) && !compare_ends(&a->ends[1], &b->ends[1]);
}

static void add_box(struct flow_boxes *boxes, struct flow_box box)
{
	if (compare_ends(&box.ends[0], &box.ends[1]) > 0) {
		struct flow_box_end first = box.ends[0];

		box.ends[0] = box.ends[1];
		box.ends[1] = first;
	}
	for (size_t i = 0; i < boxes->count; i++)
		if (boxes_are_equal(&boxes->all[i], &box))
			return;
	boxes->all[boxes->count++] = box;
}

static void add_ip_cube(struct flow_boxes *boxes, const struct cube *cube)
{
	struct flow_box box = { .ip_version = cube->family == FAMILY_IPV4 ? 4 : 6 }, fragments;
	struct range protocols = cube->ranges[FIELD_PROTOCOL];

	for (unsigned end = 0; end < 2; end++)
		set_end(&box.ends[end], cube, end);
	fragments = box;
	if ((box.has_protocols = cube_limits(cube, FIELD_PROTOCOL))) {
		box.first_protocol = (uint8_t)protocols.low;
		box.last_protocol = (uint8_t)protocols.high;
	}
	box.only_lacks_ports = box.ip_version == 4 && cube->ranges[FIELD_FRAGMENT].low;
	add_box(boxes, box);

	/* With no ports, an IPv6 record's own protocol lies behind a fragment header. */
	if (box.ip_version == 4 || !range_holds(protocols, IPPROTO_FRAGMENT) ||
	    !cube_limits_any(cube, FIELD_SRC_PORT, FIELD_PROTOCOL))
		return;
	fragments.only_lacks_ports = true;
	for (unsigned end = 0; end < 2; end++) {
		fragments.ends[end].has_ports = false;
		fragments.ends[end].first_port = fragments.ends[end].last_port = 0;
	}
	add_box(boxes, fragments);
}

/* False if it may hold any record. */
static bool add_cube(struct flow_boxes *boxes, const struct cube *cube)
{
	if (cube->family != FAMILY_OTHER)
		add_ip_cube(boxes, cube);
	if (!may_hold_filler(cube))
		return true;
	add_box(boxes, (struct flow_box){ .only_not_ip = true });
	return cube->family != FAMILY_OTHER || holds_only_arp(cube);
}

int flow_boxes_derive(struct flow_boxes *boxes, const struct record_filter *filter,
		      struct error *err)
{
	struct cover cover = { 0 };
	bool narrows = true;

	boxes->count = 0;
	if (!filter->filter)
		return 0;
	if (cover_union(&cover, &filter->cover) || cover_shrink(&cover, CUBES_MAX)) {
		cover_free(&cover);
		return fail(err, ENOMEM, NULL, "cannot analyse the filter");
	}
	for (size_t i = 0; narrows && i < cover.count; i++)
		narrows = add_cube(boxes, &cover.cubes[i]);
	cover_free(&cover);
	if (!narrows)
		boxes->count = 0;
	else if (!boxes->count) /* no record can pass, and this box holds few */
		add_box(boxes, (struct flow_box){ .only_not_ip = true });
	return 0;
}

bool flow_boxes_name_hosts(const struct flow_boxes *boxes)
{
	for (const struct flow_box *box = boxes->all; box < boxes->all + boxes->count; box++)
		if (!box->ends[0].has_addresses ||
		    memcmp(box->ends[0].first_address, box->ends[0].last_address,
			   sizeof(box->ends[0].first_address)) != 0)
			return false;
	return boxes->count;
}
