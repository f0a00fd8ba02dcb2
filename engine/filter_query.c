#include "engine/filter_query.h"

#include <errno.h>

#include "steer/cover.h"

static struct number_range range_of(const struct cube *cube, enum field field)
{
	return (struct number_range){ cube->ranges[field].low, cube->ranges[field].high };
}

/* Whatever follows the first hole in the mask is left to the filter. */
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

static int add_cover(struct index_query *query, const struct cover *cover, uint32_t linktype)
{
	uint32_t kind = link_kind_bit(linktype);

	query->link_kinds |= kind;
	for (size_t i = 0; kind && i < cover->count; i++) {
		struct query_term term = term_of(&cover->cubes[i]);

		/* Packets with so many tags have no keys, and are candidates anyway. */
		if (term.vlan_count < TAGS_DEEP && index_query_add(query, &term))
			return -ENOMEM;
	}
	return 0;
}

int query_add_filter(struct index_query *query, const struct filter *filter, struct error *err)
{
	if (add_cover(query, filter_cover(filter), filter_linktype(filter)))
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	return 0;
}

int query_add_classifier(struct index_query *query, const struct classifier *classifier,
			 struct error *err)
{
	struct cover cover = { 0 };
	int result = classifier_cover(&cover, classifier);

	if (!result)
		result = add_cover(query, &cover, classifier_linktype(classifier));
	cover_free(&cover);
	return result ? fail(err, ENOMEM, NULL, "cannot compile the filter") : 0;
}
