#include "steer/offload/trap.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/layout.h"
#include "base/net/protocols.h"
#include "steer/offload/flow_rules.h"

enum { ETHERTYPES_LISTED_MAX = 8, PIECES_MAX = 4 * PLAN_RULES_MAX };

enum { BY_TAGS, BY_ARP, BY_PORTS, BY_ETHERTYPES, BY_OTHER_TESTS, BY_NOTHING };

static const struct obstacle obstacles[OBSTACLES_MAX] = {
	[BY_TAGS] = { "VLAN tags",
		      "leave out `vlan` and --literal-vlan: flow rules match tagged and untagged "
		      "frames alike" },
	[BY_ARP] = { "the addresses in ARP and RARP",
		     "write `ip host` or `ip net`, or put `(ip or ip6) and` in front" },
	[BY_PORTS] = { "the ports of SCTP and other protocols than TCP and UDP",
		       "write `tcp port` or `udp port`" },
	[BY_ETHERTYPES] = { "ranges of EtherTypes", "put `(ip or ip6) and` in front" },
	[BY_OTHER_TESTS] = { "excluded addresses, lengths, flags, payload or very long lists",
			     "use only addresses, protocols and ports, and fewer of them" },
};

/* Whether the cube holds any packet for which a trap must be exact. */
static bool is_judged(const struct cube *cube)
{
	return !cube_holds_only_fragments_or_extensions(cube) &&
	       cube->ranges[FIELD_TAGS].low < TAGS_DEEP;
}

static bool holds_extensions(const struct cube *cube)
{
	struct range range = cube->ranges[FIELD_PROTOCOL];

	for (unsigned at = range.low; cube->family == FAMILY_IPV6 && at <= range.high; at++)
		if (is_ipv6_extension(at))
			return true;
	return false;
}

/*
 * Whether flow rules can express a cube of frames that are not IP. A few EtherTypes can be listed.
 * A rule with no EtherType matches IP as well, so the cover must then hold that too.
 */
static bool ethertypes_fit(const struct cover *cover, const struct cube *cube)
{
	struct range range = cube->ranges[FIELD_ETHERTYPE];
	struct cube ip = *cube;

	if (cube_limits(cube, FIELD_ETHERTYPE))
		return range.low >= ETH_P_802_3_MIN &&
		       range.high - range.low < ETHERTYPES_LISTED_MAX;
	for (ip.family = FAMILY_IPV4; ip.family <= FAMILY_IPV6; ip.family++)
		if (!cover_absorbs(cover, &ip))
			return false;
	return true;
}

static unsigned obstacle_of(const struct cover *cover, const struct cube *cube)
{
	struct range type = cube->ranges[FIELD_ETHERTYPE];
	bool arp = type.low == type.high && (type.low == ETH_P_ARP || type.low == ETH_P_RARP);

	if (!is_judged(cube))
		return BY_NOTHING;
	if (cube_limits_any(cube, FIELD_TAGS, FIELD_INNER_ID))
		return BY_TAGS;
	if (cube_limits_arp(cube) || (arp && !cube->exact))
		return BY_ARP;
	if (!cube->exact)
		return BY_OTHER_TESTS;
	if (cube_limits_any(cube, FIELD_SRC_PORT, FIELD_DST_PORT) &&
	    !range_is_tcp_or_udp(cube->ranges[FIELD_PROTOCOL]))
		return BY_PORTS;
	if (cube->family == FAMILY_OTHER && !ethertypes_fit(cover, cube))
		return BY_ETHERTYPES;
	return BY_NOTHING;
}

unsigned trap_obstacles(const struct cover *cover, const struct obstacle *found[OBSTACLES_MAX])
{
	unsigned kinds = 0, count = 0;

	for (size_t i = 0; i < cover->count; i++)
		kinds |= 1u << obstacle_of(cover, &cover->cubes[i]);
	for (unsigned kind = 0; kind < OBSTACLES_MAX; kind++)
		if (kinds & 1u << kind)
			found[count++] = &obstacles[kind];
	return count;
}

/* One cube for each protocol or EtherType, since no rule holds a range of them. */
static int append_listed(struct cover *listed, const struct cube *cube)
{
	enum field field = cube->family == FAMILY_OTHER ? FIELD_ETHERTYPE : FIELD_PROTOCOL;
	struct cube part = *cube;

	if (!cube_limits(cube, field))
		return cover_append(listed, cube);
	for (uint32_t at = cube->ranges[field].low; at <= cube->ranges[field].high; at++) {
		part.ranges[field] = (struct range){ at, at };
		if (!is_judged(&part) ||
		    (field == FIELD_ETHERTYPE &&
		     (at == ETH_P_IP || at == ETH_P_IPV6 || tag_kind(at) >= 0)))
			continue;
		if (cover_append(listed, &part))
			return -ENOMEM;
	}
	return 0;
}

/*
 * Collects what the filter wants but the trap may miss, so that copying rules can bring it in. An
 * adapter matches the protocol after IPv6's extension headers, so the protocol is released there.
 */
static int append_leftover(struct cover *leftover, const struct cube *cube)
{
	struct cube part = *cube;

	if (!is_judged(cube))
		return cover_append(leftover, cube);
	if (!cube_limits(cube, FIELD_PROTOCOL) || !holds_extensions(cube))
		return 0;
	cube_release(&part, FIELD_PROTOCOL);
	return cover_append(leftover, &part);
}

static int fill(struct trap *trap, const struct cover *cover)
{
	struct match rules[PLAN_RULES_MAX];
	struct cover listed = { 0 };
	int result = 0;

	for (size_t i = 0; i < cover->count && !result; i++) {
		result = append_leftover(&trap->leftover, &cover->cubes[i]);
		if (!result && is_judged(&cover->cubes[i]))
			result = append_listed(&listed, &cover->cubes[i]);
	}
	if (!result)
		result = flow_rules_expand(rules, &listed, PLAN_RULES_MAX);
	cover_free(&listed);
	if (result <= 0)
		return result;
	if (flow_rules_count_masks(rules, result) > PLAN_TRAP_MASKS_MAX)
		return -ENOSPC;
	trap->rules = reallocarray(NULL, result, sizeof(*rules));
	if (!trap->rules)
		return -ENOMEM;
	trap->count = result;
	memcpy(trap->rules, rules, trap->count * sizeof(*rules));
	cover_forget_arp(&trap->leftover);
	return 0;
}

bool trap_has_work(const struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++)
		if (is_judged(&cover->cubes[i]))
			return true;
	return false;
}

int trap_build(struct trap *trap, const struct cover *cover, enum match_action action,
	       struct error *err)
{
	const struct obstacle *found[OBSTACLES_MAX];
	int result;

	*trap = (struct trap){ 0 };
	if (trap_obstacles(cover, found))
		return fail(err, 0, found[0]->remedy, "flow rules cannot test %s", found[0]->what);
	if (cover->count && !trap_has_work(cover))
		return fail(err, 0, "name the packets by address, protocol and port",
			    "flow rules cannot single out fragments, IPv6 extension headers or "
			    "frames with three tags");
	result = fill(trap, cover);
	for (size_t i = 0; i < trap->count; i++)
		trap->rules[i].action = action;
	if (!result)
		return 0;
	trap_free(trap);
	if (result == -ENOMEM)
		return fail(err, ENOMEM, NULL, "no room for the flow rules");
	return fail(err, 0, "use fewer addresses, and port ranges that are powers of two",
		    "it needs more than the adapter's %d flow rules or %d masks", PLAN_RULES_MAX,
		    PLAN_TRAP_MASKS_MAX);
}

void trap_free(struct trap *trap)
{
	free(trap->rules);
	cover_free(&trap->leftover);
	*trap = (struct trap){ 0 };
}

/*
 * Subtracting a cube from a cube. Each field is taken in turn: what lies outside the hole in that
 * field goes to `pieces`, and `rest` is narrowed to the hole there. A range gives up to two pieces,
 * and an address gives one for each bit that only the hole fixes. In the end `rest` is the hole.
 */
static int cut_range(struct cover *pieces, struct cube *rest, const struct cube *hole,
		     enum field field)
{
	struct range *range = &rest->ranges[field], inside = hole->ranges[field];
	struct cube below = *rest, above = *rest;

	below.ranges[field].high = inside.low - 1;
	above.ranges[field].low = inside.high + 1;
	if ((range->low < inside.low && cover_append(pieces, &below)) ||
	    (range->high > inside.high && cover_append(pieces, &above)))
		return -ENOMEM;
	*range = inside;
	return 0;
}

static int cut_addresses(struct cover *pieces, struct cube *rest, const struct cube *hole)
{
	for (unsigned at = 0; at < ADDRESS_BYTES * 8; at++) {
		unsigned byte = at / 8, bit = 0x80 >> at % 8;

		if (!(hole->mask.bytes[byte] & ~rest->mask.bytes[byte] & bit))
			continue;
		rest->mask.bytes[byte] |= bit;
		rest->value.bytes[byte] |= ~hole->value.bytes[byte] & bit;
		if (cover_append(pieces, rest))
			return -ENOMEM;
		rest->value.bytes[byte] ^= bit;
	}
	return 0;
}

/* The hole lies within the cube. Ports are cut after the protocol, which they need. */
static int cut(struct cover *pieces, struct cube rest, const struct cube *hole)
{
	static const enum field order[] = { FIELD_ETHERTYPE, FIELD_PROTOCOL,   FIELD_SRC_PORT,
					    FIELD_DST_PORT,  FIELD_FRAGMENT,   FIELD_TAGS,
					    FIELD_OUTER_ID,  FIELD_OUTER_KIND, FIELD_INNER_ID,
					    FIELD_INNER_KIND };

	if (cut_addresses(pieces, &rest, hole))
		return -ENOMEM;
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		if (cut_range(pieces, &rest, hole, order[i]))
			return -ENOMEM;
	return 0;
}

/* Returns 1 if the cube met the cover, 0 if not, or an error as from trap_subtract(). */
static int subtract_cube(struct cover *cover, const struct cube *kept)
{
	int met = 0;

	/* Pieces are added at the end, and none of them meets the cube. */
	for (size_t i = cover->count; i--;) {
		struct cube cube = cover->cubes[i], hole = cube;

		if (!cube_intersect(&hole, kept) || !is_judged(&hole))
			continue;
		if (!kept->exact)
			return -EDOM;
		cover->cubes[i] = cover->cubes[--cover->count];
		if (cut(cover, cube, &hole))
			return -ENOMEM;
		if (cover->count > PIECES_MAX)
			return -E2BIG;
		met = 1;
	}
	return met;
}

int trap_subtract(struct cover *cover, const struct cover *kept)
{
	int met = 0;

	/* Exact cubes go first, since they may leave nothing for the others to meet. */
	for (int exact = 1; exact >= 0; exact--) {
		for (size_t i = 0; i < kept->count; i++) {
			int result = (int)kept->cubes[i].exact == exact
					     ? subtract_cube(cover, &kept->cubes[i])
					     : 0;

			if (result < 0)
				return result;
			met |= result;
		}
	}
	return met;
}

static bool addresses_meet(const uint8_t *value, const uint8_t *mask, const struct cube *cube,
			   unsigned first, unsigned bytes)
{
	for (unsigned i = 0; i < bytes; i++)
		if ((value[i] ^ cube->value.bytes[first + i]) & mask[i] &
		    cube->mask.bytes[first + i])
			return false;
	return true;
}

/* Whether the block of numbers that a value and a prefix mask match overlaps the range. */
static bool block_meets(uint16_t value, uint16_t mask, struct range range)
{
	return value <= range.high && (uint16_t)(value | ~mask) >= range.low;
}

static bool transport_meets(const struct match *rule, const struct cube *cube)
{
	struct range protocol = cube->ranges[FIELD_PROTOCOL];
	bool ports = rule->mask.src_port || rule->mask.dst_port;

	if (!rule->mask.protocol)
		return true;
	/* The adapter looks past extension headers, though not for the ports of a fragment. */
	if (holds_extensions(cube))
		return !ports || protocol.low != IPPROTO_FRAGMENT || protocol.high != protocol.low;
	return block_meets(rule->value.protocol, UINT16_MAX, protocol) &&
	       !(ports && cube->ranges[FIELD_FRAGMENT].low) &&
	       block_meets(rule->value.src_port, rule->mask.src_port,
			   cube->ranges[FIELD_SRC_PORT]) &&
	       block_meets(rule->value.dst_port, rule->mask.dst_port, cube->ranges[FIELD_DST_PORT]);
}

bool trap_may_catch(const struct match *rule, const struct cube *cube)
{
	const struct match_fields *value = &rule->value, *mask = &rule->mask;
	enum family family = family_of_ethertype(value->ethertype);

	if (!addresses_meet(value->dst_mac, mask->dst_mac, cube, ADDRESS_DST_MAC, ETH_ALEN) ||
	    !addresses_meet(value->src_mac, mask->src_mac, cube, ADDRESS_SRC_MAC, ETH_ALEN))
		return false;
	if (!mask->ethertype)
		return true;
	if (family != cube->family || cube->ranges[FIELD_TAGS].low == TAGS_DEEP)
		return false;
	if (family == FAMILY_OTHER)
		return block_meets(value->ethertype, UINT16_MAX, cube->ranges[FIELD_ETHERTYPE]);
	return addresses_meet(value->src_ip, mask->src_ip, cube, ADDRESS_SRC_IP, 16) &&
	       addresses_meet(value->dst_ip, mask->dst_ip, cube, ADDRESS_DST_IP, 16) &&
	       transport_meets(rule, cube);
}
