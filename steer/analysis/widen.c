/*
 * Makes a cover smaller by making its cubes larger.
 *
 * Each step picks the field that has the most different values, since that is what keeps the cubes
 * apart, and drops its lowest bits in every cube: 4 bits of an address, or 2 of a range. Cubes that
 * have become equal or adjacent then merge. So a thousand hosts become a few prefixes, while the
 * one port that they all share stays exact. Repeated steps end at one cube for each family.
 */
#include <errno.h>
#include <string.h>

#include "base/macros.h"
#include "steer/analysis/cover.h"

enum { RANGE_STEP_BITS = 2, PREFIX_STEP_BITS = 4, SEEN_WORDS_MAX = 1024 };
enum { SAMPLE_FACTOR = 2, PAIRS_PER_CUBE = 64 };

/* A run of address bytes that is shortened as one prefix. */
struct widen_prefix {
	enum family family; /* FAMILY_COUNT for all */
	unsigned first, bytes;
};

static const struct widen_prefix prefixes[] = {
	{ FAMILY_COUNT, ADDRESS_DST_MAC, 6 }, { FAMILY_COUNT, ADDRESS_SRC_MAC, 6 },
	{ FAMILY_IPV6, ADDRESS_SRC_IP, 16 },  { FAMILY_IPV6, ADDRESS_DST_IP, 16 },
	{ FAMILY_IPV4, ADDRESS_SRC_IP, 4 },   { FAMILY_IPV4, ADDRESS_DST_IP, 4 },
	{ FAMILY_OTHER, ADDRESS_SRC_IP, 4 },  { FAMILY_OTHER, ADDRESS_DST_IP, 4 },
};

/* Tells new values from old ones, well enough to rank fields: a collision only undercounts. */
struct seen {
	size_t words;
	uint64_t bits[SEEN_WORDS_MAX];
};

static void seen_reset(struct seen *seen, size_t values)
{
	seen->words = MIN(values + 1, SEEN_WORDS_MAX);
	memset(seen->bits, 0, seen->words * sizeof(seen->bits[0]));
}

static bool seen_first_time(struct seen *seen, uint64_t value)
{
	uint64_t hash = value * UINT64_C(0x9e3779b97f4a7c15);
	uint64_t *word = &seen->bits[(hash >> 32) % seen->words], bit = UINT64_C(1) << (hash >> 58);
	bool first = !(*word & bit);

	*word |= bit;
	return first;
}

/* How many different ranges the field has. A port range counts once for each flow rule it needs. */
static size_t range_variety(const struct cover *cover, enum field field, struct seen *seen)
{
	bool is_port = field == FIELD_SRC_PORT || field == FIELD_DST_PORT;
	size_t variety = 0;

	seen_reset(seen, cover->count);
	for (size_t i = 0; i < cover->count; i++) {
		struct range range = cover->cubes[i].ranges[field];

		if (cube_limits(&cover->cubes[i], field) &&
		    seen_first_time(seen, (uint32_t)range.low << 16 | range.high))
			variety += is_port ? range_block_count(range) : 1;
	}
	return variety;
}

/*
 * Rounds every range outwards. The lowest bit set in any of their bounds gives the finest grid in
 * use, and the new grid is RANGE_STEP_BITS coarser than that.
 */
static void coarsen_range(struct cover *cover, enum field field)
{
	uint32_t bounds = UINT16_MAX + 1, low_bits;

	for (size_t i = 0; i < cover->count; i++) {
		struct range range = cover->cubes[i].ranges[field];

		bounds |= range.low | (range.high == field_max(field) ? 0 : range.high + 1);
	}
	low_bits = ((bounds & -bounds) << RANGE_STEP_BITS) - 1;
	for (size_t i = 0; i < cover->count; i++) {
		struct range *range = &cover->cubes[i].ranges[field];
		struct range wide = { range->low & ~low_bits,
				      MIN(range->high | low_bits, field_max(field)) };

		if (wide.low != range->low || wide.high != range->high)
			cover->cubes[i].exact = false;
		*range = wide;
	}
}

/* The length of the cube's prefix, up to and including the last bit that is tested; or 0. */
static unsigned prefix_bits(const struct cube *cube, const struct widen_prefix *prefix)
{
	if (prefix->family != FAMILY_COUNT && prefix->family != cube->family)
		return 0;
	for (unsigned bytes = prefix->bytes; bytes; bytes--) {
		uint8_t mask = cube->mask.bytes[prefix->first + bytes - 1];

		if (mask)
			return bytes * 8 - __builtin_ctz(mask);
	}
	return 0;
}

static size_t prefix_variety(const struct cover *cover, const struct widen_prefix *prefix,
			     struct seen *seen)
{
	size_t variety = 0;

	seen_reset(seen, cover->count);
	for (size_t i = 0; i < cover->count; i++) {
		const struct cube *cube = &cover->cubes[i];
		uint64_t hash = 0;

		if (!prefix_bits(cube, prefix))
			continue;
		for (unsigned at = prefix->first; at < prefix->first + prefix->bytes; at++)
			hash = hash * 65599 + (cube->value.bytes[at] << 8 | cube->mask.bytes[at]);
		variety += seen_first_time(seen, hash);
	}
	return variety;
}

static unsigned longest_prefix(const struct cover *cover, const struct widen_prefix *prefix)
{
	unsigned longest = 0;

	for (size_t i = 0; i < cover->count; i++)
		longest = MAX(longest, prefix_bits(&cover->cubes[i], prefix));
	return longest;
}

static void clip_prefix(struct cover *cover, const struct widen_prefix *prefix, unsigned kept)
{
	for (size_t i = 0; i < cover->count; i++) {
		struct cube *cube = &cover->cubes[i];

		if (prefix_bits(cube, prefix) <= kept)
			continue;
		for (unsigned byte = kept / 8; byte < prefix->bytes; byte++) {
			uint8_t mask = byte == kept / 8 ? 0xff00 >> kept % 8 : 0;

			cube->mask.bytes[prefix->first + byte] &= mask;
			cube->value.bytes[prefix->first + byte] &= mask;
		}
		cube->exact = false;
	}
}

/* Shortens the longest prefixes. */
static void coarsen_prefix(struct cover *cover, const struct widen_prefix *prefix)
{
	clip_prefix(cover, prefix,
		    (longest_prefix(cover, prefix) - 1) / PREFIX_STEP_BITS * PREFIX_STEP_BITS);
}

bool cover_widen(struct cover *cover)
{
	const struct widen_prefix *prefix = NULL;
	enum field field = FIELD_COUNT;
	size_t most = 0, variety;
	struct seen seen;

	for (int i = 0; i < FIELD_COUNT; i++) {
		variety = range_variety(cover, i, &seen);
		if (variety > most) {
			most = variety;
			field = i;
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		variety = prefix_variety(cover, &prefixes[i], &seen);
		if (variety > most) {
			most = variety;
			prefix = &prefixes[i];
		}
	}
	if (prefix)
		coarsen_prefix(cover, prefix);
	else if (most)
		coarsen_range(cover, field);
	cover_tidy(cover);
	return most;
}

static void widen_to(struct cover *cover, size_t cubes_max)
{
	cover_tidy(cover);
	while (cover->count > cubes_max && cover_widen(cover))
		;
}

/*
 * A shortcut for huge covers, on which each step is slow. It widens a sample, and cuts the whole
 * cover's prefixes to the lengths that the sample ended with. A prefix that is too long for a part
 * of the cover is also too long for all of it.
 */
static int clip_by_sample(struct cover *cover, size_t cubes_max)
{
	unsigned before[ARRAY_SIZE(prefixes)];
	struct cover sample = { 0 };

	for (size_t i = 0; i < SAMPLE_FACTOR * cubes_max; i++) {
		/* A fixed stride could keep meeting the same one of each member's cubes. */
		size_t chosen = (i * UINT64_C(0x9e3779b97f4a7c15) >> 32) % cover->count;

		if (cover_append(&sample, &cover->cubes[chosen])) {
			cover_free(&sample);
			return -ENOMEM;
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		before[i] = longest_prefix(&sample, &prefixes[i]);
	widen_to(&sample, cubes_max);
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		unsigned after = longest_prefix(&sample, &prefixes[i]);

		if (after && after < before[i])
			clip_prefix(cover, &prefixes[i], after);
	}
	cover_free(&sample);
	return 0;
}

int cover_shrink(struct cover *cover, size_t cubes_max)
{
	if (cover->count > cubes_max * SAMPLE_FACTOR * 2 && clip_by_sample(cover, cubes_max))
		return -ENOMEM;
	widen_to(cover, cubes_max);
	return 0;
}

/* Fills `product` with what each pair of cubes shares, but stops once it has more than `limit`. */
static int multiply(struct cover *product, const struct cover *one, const struct cover *other,
		    size_t limit)
{
	product->count = 0;
	for (size_t i = 0; i < one->count && product->count <= limit; i++) {
		for (size_t j = 0; j < other->count; j++) {
			struct cube shared = one->cubes[i];

			if (cube_intersect(&shared, &other->cubes[j]) &&
			    cover_append(product, &shared))
				return -ENOMEM;
		}
	}
	return 0;
}

/* The larger side is widened, a quarter at a time, until the product is affordable. */
int cover_intersect(struct cover *cover, struct cover *other, size_t cubes_max)
{
	struct cover product = { 0 };

	for (;;) {
		struct cover *larger = cover->count > other->count ? cover : other;
		size_t limit = larger->count > FAMILY_COUNT ? 2 * cubes_max : SIZE_MAX;

		if (limit == SIZE_MAX ||
		    cover->count * other->count <= PAIRS_PER_CUBE * cubes_max) {
			if (multiply(&product, cover, other, limit)) {
				cover_free(&product);
				return -ENOMEM;
			}
			if (product.count <= limit)
				break;
		}
		widen_to(larger, larger->count * 3 / 4);
	}
	cover_free(cover);
	*cover = product;
	return cover_shrink(cover, cubes_max);
}
