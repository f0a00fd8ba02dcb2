#include "engine/input/filter_query.h"

#include <errno.h>

#include "base/net/protocols.h"
#include "steer/analysis/fragment.h"
#include "steer/analysis/tunnel_cover.h"
#include "steer/analysis/tunnel_ids.h"

static struct number_range range_of(const struct cube *cube, enum field field)
{
	return (struct number_range){ cube->ranges[field].low, cube->ranges[field].high };
}

/*
 * The index knows only prefixes, so whatever follows the mask's first 0 bit is left to the filter.
 */
static struct prefix prefix_of(const struct cube *cube, unsigned first)
{
	const uint8_t *mask = cube->mask.bytes + first;
	struct prefix prefix = { .bits = 0 };

	memcpy(prefix.address, cube->value.bytes + first, sizeof(prefix.address));
	while (prefix.bits < 8 * sizeof(prefix.address) &&
	       mask[prefix.bits / 8] & 0x80 >> prefix.bits % 8)
		prefix.bits++;
	return prefix;
}

static struct query_term term_of(const struct cube *cube)
{
	static const unsigned rows[] = {
		[FAMILY_OTHER] = ROW_NOT_IP, [FAMILY_IPV4] = ROW_IPV4, [FAMILY_IPV6] = ROW_IPV6
	};

	return (struct query_term){
		.family_row = rows[cube->family],
		.prefixes = { prefix_of(cube, ADDRESS_SRC_IP), prefix_of(cube, ADDRESS_DST_IP) },
		.ports = { range_of(cube, FIELD_SRC_PORT), range_of(cube, FIELD_DST_PORT) },
		.protocol = range_of(cube, FIELD_PROTOCOL),
		.ethertype = range_of(cube, FIELD_ETHERTYPE),
		.vlans = { range_of(cube, FIELD_OUTER_ID), range_of(cube, FIELD_INNER_ID) },
		.vlan_count = cube->ranges[FIELD_TAGS].low,
	};
}

/*
 * An index with no row for fragments can find IPv6 ones only by their first next header. So this
 * adds a term for each protocol that may lead to a fragment header.
 */
static int add_ipv6_fragments(struct index_query *query, struct query_term term)
{
	for (uint16_t protocol = 0; protocol <= UINT8_MAX; protocol++) {
		term.protocol = (struct number_range){ protocol, protocol };
		if (leads_to_fragment_header(protocol) && index_query_add(query, &term))
			return -ENOMEM;
	}
	return 0;
}

/* What the cubes of a cover stand for. */
enum sought { SOUGHT_PACKETS, SOUGHT_FRAGMENTS, SOUGHT_INNER };

static int add_cover(struct index_query *query, const struct cover *cover, enum sought sought)
{
	for (size_t i = 0; i < cover->count; i++) {
		struct query_term term = term_of(&cover->cubes[i]);

		/* Packets with so many tags have no keys, and are candidates anyway. */
		if (term.vlan_count >= TAGS_DEEP)
			continue;
		term.fragment = sought == SOUGHT_FRAGMENTS;
		term.inner = sought == SOUGHT_INNER;
		if (term.fragment && term.family_row == ROW_IPV6 ? add_ipv6_fragments(query, term)
								 : index_query_add(query, &term))
			return -ENOMEM;
	}
	return 0;
}

int query_add_covers(struct index_query *query, uint32_t linktype, const struct cover *alone,
		     const struct cover *fragments)
{
	if (!link_kind_bit(linktype))
		return 0;
	query->link_kinds |= link_kind_bit(linktype);
	return add_cover(query, alone, SOUGHT_PACKETS)
		       ?: add_cover(query, fragments, SOUGHT_FRAGMENTS);
}

static int add_tunnel_layers(struct index_query *query, const struct layered_cover *cover)
{
	const struct cover *ids = &cover->of[LAYER_IDS];

	query->opens_tunnels = true;
	for (size_t i = 0; i < ids->count; i++) {
		struct id_range range = tunnel_ids_of(&ids->cubes[i]);

		if (index_query_add_ids(query, range.low, range.high))
			return -ENOMEM;
	}
	return add_cover(query, &cover->of[LAYER_INNER], SOUGHT_INNER);
}

int query_add_classifier(struct index_query *query, const struct classifier *classifier,
			 bool copies, struct error *err)
{
	struct layered_cover alone = { 0 };
	struct cover fragments = { 0 };
	int result = classifier_covers(&alone, &fragments, classifier);

	if (copies) {
		cover_forget_link(&alone.of[LAYER_OUTER]);
		cover_forget_link(&fragments);
	}
	if (!result)
		result = query_add_covers(query, classifier_linktype(classifier),
					  &alone.of[LAYER_OUTER], &fragments);
	if (!result && classifier_tests_tunnels(classifier))
		result = add_tunnel_layers(query, &alone);
	layered_cover_free(&alone);
	cover_free(&fragments);
	return result ? fail(err, ENOMEM, NULL, "cannot compile the filter") : 0;
}

/* The copy that dedup keeps may have come in a tunnel with another ID. */
bool query_can_hold(const struct classifier *classifier, const struct tunnel_set *decap, bool dedup)
{
	return !(dedup && decap->kinds && classifier_tests_tunnels(classifier));
}

int query_add_decap(struct index_query *query, const struct tunnel_set *decap, struct error *err)
{
	struct tunnel_set unkeyed = { 0 };
	struct cover alone = { 0 }, fragments = { 0 };
	int result;

	query->opens_tunnels |= decap->kinds != 0;
	for (const struct tunnel_port *it = decap->ports; it < decap->ports + decap->port_count;
	     it++) {
		if (tunnel_set_kind_at(&tunnel_set_all, it->number) == it->kind)
			continue;
		unkeyed.kinds |= 1 << it->kind;
		unkeyed.ports[unkeyed.port_count++] = *it;
	}
	result = tunnel_cover_add(&alone, &unkeyed) || fragment_cover_add(&fragments, &alone) ||
		 add_cover(query, &alone, SOUGHT_PACKETS) ||
		 add_cover(query, &fragments, SOUGHT_FRAGMENTS);
	cover_free(&alone);
	cover_free(&fragments);
	return result ? fail(err, ENOMEM, NULL, "cannot compile the filter") : 0;
}
