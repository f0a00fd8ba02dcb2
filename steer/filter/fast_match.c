/*
 * A cube becomes a few tests of one column each. A test gives a mask of the packets for which it
 * holds, so no branch depends on whether one packet matches.
 *
 * IPv4 and IPv6 each have a table of cubes. A table describes either what the filter accepts or
 * what it rejects, whichever is exact or shorter.
 */
#include "steer/filter/fast_match.h"

#include <limits.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/macros.h"

/* The fields that tend to rule out most packets come first. */
static const struct packed_field {
	enum field field;
	enum column column;
	unsigned shift;
} packed_fields[] = {
	{ FIELD_DST_PORT, COLUMN_DST_PORT, 0 },
	{ FIELD_SRC_PORT, COLUMN_SRC_PORT, 0 },
	{ FIELD_PROTOCOL, COLUMN_PROTOCOL, BYTE_ORDER == BIG_ENDIAN ? 0 : 8 },
	{ FIELD_OUTER_ID, COLUMN_TAGS, TAGS_AT_OUTER_ID },
	{ FIELD_OUTER_KIND, COLUMN_TAGS, TAGS_AT_OUTER_KIND },
	{ FIELD_TAGS, COLUMN_TAGS, TAGS_AT_COUNT },
};

struct packed_cube {
	bool exact;
	uint8_t count;
	struct column_test tests[IPV6_COLUMNS + ARRAY_SIZE(packed_fields)];
};

struct fast_match_table {
	size_t count;
	bool rejects; /* its cubes hold what the filter rejects */
	const struct packed_cube *cubes;
};

struct fast_match {
	struct fast_match_table ipv4, ipv6;
	struct packed_cube cubes[];
};

/* The cubes of one cover that a table needs. */
struct choice {
	const struct cover *cover;
	enum family family;
	bool rejects;
	size_t count, inexact;
};

/* Fragments and packets with three tags are never gathered, so their cubes are left out. */
static bool cube_applies(const struct cube *cube, enum family family)
{
	return cube->family == family && !cube->ranges[FIELD_FRAGMENT].low &&
	       cube->ranges[FIELD_TAGS].low < TAGS_DEEP;
}

/* The columns have no MAC addresses and no inner tag, so a cube that tests those is widened. */
static bool is_exact_when_packed(const struct cube *cube)
{
	return cube->exact && !cube_limits_any(cube, FIELD_INNER_KIND, FIELD_INNER_ID) &&
	       !cube_limits_addresses(cube, ADDRESS_DST_MAC, 2 * ETH_ALEN);
}

static void count_cubes(struct choice *choice)
{
	for (size_t i = 0; i < choice->cover->count; i++) {
		if (!cube_applies(&choice->cover->cubes[i], choice->family))
			continue;
		choice->count++;
		choice->inexact += !is_exact_when_packed(&choice->cover->cubes[i]);
	}
}

/* The rejected cover is usable only if it is wholly exact. Then use it if it is the better one. */
static struct choice choose(const struct cover *accepted, const struct cover *rejected,
			    enum family family)
{
	struct choice yes = { .cover = accepted, .family = family };
	struct choice no = { .cover = rejected, .family = family, .rejects = true };

	count_cubes(&yes);
	count_cubes(&no);
	return !no.inexact && (yes.inexact || no.count < yes.count) ? no : yes;
}

/* From an address's last word, which tells neighbours apart. */
static void pack_addresses(struct packed_cube *packed, const struct cube *cube)
{
	unsigned first = cube->family == FAMILY_IPV4 ? COLUMN_IPV4 : COLUMN_IPV6;
	unsigned words = (cube->family == FAMILY_IPV4 ? IPV4_COLUMNS : IPV6_COLUMNS) / 2;

	for (unsigned i = 2 * words; i--;) {
		unsigned at = (i < words ? ADDRESS_SRC_IP : ADDRESS_DST_IP) + i % words * 2;
		uint16_t mask = load16(cube->mask.bytes + at);

		if (mask)
			packed->tests[packed->count++] =
				(struct column_test){ first + i, mask,
						      load16(cube->value.bytes + at), 0 };
	}
}

static struct packed_cube pack_cube(const struct cube *cube)
{
	struct packed_cube packed = { .exact = is_exact_when_packed(cube) };

	pack_addresses(&packed, cube);
	for (size_t i = 0; i < ARRAY_SIZE(packed_fields); i++) {
		const struct packed_field *field = &packed_fields[i];
		struct range range = cube->ranges[field->field];
		unsigned bits = UINT_MAX >> __builtin_clz(field_max(field->field));

		if (cube_limits(cube, field->field))
			packed.tests[packed.count++] =
				(struct column_test){ field->column, bits << field->shift,
						      range.low << field->shift,
						      (range.high - range.low) << field->shift };
	}
	return packed;
}

static struct fast_match_table table_make(const struct choice *choice, struct packed_cube *cubes)
{
	struct fast_match_table table = { .rejects = choice->rejects, .cubes = cubes };

	for (size_t i = 0; i < choice->cover->count; i++)
		if (cube_applies(&choice->cover->cubes[i], choice->family))
			cubes[table.count++] = pack_cube(&choice->cover->cubes[i]);
	return table;
}

struct fast_match *fast_match_new(const struct cover *accepted, const struct cover *rejected)
{
	struct choice ipv4 = choose(accepted, rejected, FAMILY_IPV4);
	struct choice ipv6 = choose(accepted, rejected, FAMILY_IPV6);
	struct fast_match *fast_match = malloc(
		sizeof(*fast_match) + (ipv4.count + ipv6.count) * sizeof(struct packed_cube));

	if (!fast_match)
		return NULL;
	fast_match->ipv4 = table_make(&ipv4, fast_match->cubes);
	fast_match->ipv6 = table_make(&ipv6, fast_match->cubes + ipv4.count);
	return fast_match;
}

static void table_judge(struct fast_verdicts *result, const struct fast_match_table *table,
			const struct columns *columns, uint64_t packets)
{
	uint64_t surely = 0, perhaps = 0;
	enum isa isa = isa_best();

	for (size_t i = 0; i < table->count && packets & ~surely; i++) {
		const struct packed_cube *packed = &table->cubes[i];
		uint64_t held = columns_select(isa, columns, packed->tests, packed->count,
					       packets & ~surely);

		perhaps |= held;
		surely |= packed->exact ? held : 0;
	}
	result->accepted |= table->rejects ? packets & ~perhaps : surely;
	result->undecided |= perhaps & ~surely;
}

struct fast_verdicts fast_match_run(const struct fast_match *fast_match,
				    const struct columns *columns)
{
	struct fast_verdicts result = { .undecided = columns->unusual };

	table_judge(&result, &fast_match->ipv4, columns, columns->ipv4);
	table_judge(&result, &fast_match->ipv6, columns, columns->ipv6);
	return result;
}
