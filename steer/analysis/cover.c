#include "steer/analysis/cover.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/net/protocols.h"

enum { QUADRATIC_CUBES_MAX = 512 };

void cover_free(struct cover *cover)
{
	free(cover->cubes);
	*cover = (struct cover){ 0 };
}

int cover_append(struct cover *cover, const struct cube *cube)
{
	return ARRAY_APPEND(cover->cubes, cover->count, cover->capacity, *cube) ? 0 : -ENOMEM;
}

int cover_add_everything(struct cover *cover, bool exact)
{
	for (int family = 0; family < FAMILY_COUNT; family++) {
		struct cube whole = cube_whole(family, exact);

		if (cover_append(cover, &whole))
			return -ENOMEM;
	}
	return 0;
}

int cover_union(struct cover *cover, const struct cover *other)
{
	if (!ARRAY_RESERVE(cover->cubes, cover->capacity, cover->count + other->count))
		return -ENOMEM;
	for (size_t i = 0; i < other->count; i++)
		cover->cubes[cover->count++] = other->cubes[i];
	return 0;
}

bool cover_absorbs(const struct cover *cover, const struct cube *cube)
{
	for (size_t i = 0; i < cover->count; i++)
		if (cube_absorbs(&cover->cubes[i], cube))
			return true;
	return false;
}

/*
 * Adds the cube unless it is redundant, and removes those that it absorbs or joins. There must be
 * room for one more.
 */
static void insert_in_place(struct cover *cover, struct cube cube)
{
	if (cover_absorbs(cover, &cube))
		return;
	for (size_t i = 0; i < cover->count;) {
		if (cube_absorbs(&cube, &cover->cubes[i])) {
			cover->cubes[i] = cover->cubes[--cover->count];
		} else if (cube_join(&cube, &cover->cubes[i])) {
			cover->cubes[i] = cover->cubes[--cover->count];
			i = 0; /* grown, it may now take in cubes already passed */
		} else {
			i++;
		}
	}
	cover->cubes[cover->count++] = cube;
}

int cover_insert(struct cover *cover, const struct cube *cube)
{
	if (!ARRAY_RESERVE(cover->cubes, cover->capacity, cover->count + 1))
		return -ENOMEM;
	insert_in_place(cover, *cube);
	return 0;
}

static int compare_cubes(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(struct cube));
}

static void drop_duplicates(struct cover *cover)
{
	size_t kept = 1;

	qsort(cover->cubes, cover->count, sizeof(*cover->cubes), compare_cubes);
	for (size_t i = 1; i < cover->count; i++)
		if (compare_cubes(&cover->cubes[i], &cover->cubes[kept - 1]))
			cover->cubes[kept++] = cover->cubes[i];
	cover->count = kept;
}

void cover_tidy(struct cover *cover)
{
	size_t count;

	if (cover->count > QUADRATIC_CUBES_MAX)
		drop_duplicates(cover);
	if (cover->count > QUADRATIC_CUBES_MAX)
		return;
	/* Inserts the cubes anew into the front of their own array, which never overtakes `i`. */
	count = cover->count;
	cover->count = 0;
	for (size_t i = 0; i < count; i++)
		insert_in_place(cover, cover->cubes[i]);
}

bool cube_holds_only_fragments_or_extensions(const struct cube *cube)
{
	struct range protocol = cube->ranges[FIELD_PROTOCOL];

	return cube->ranges[FIELD_FRAGMENT].low ||
	       (cube->family == FAMILY_IPV6 && protocol.low == protocol.high &&
		is_ipv6_extension(protocol.low));
}

void cover_forget_arp(struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++) {
		struct cube *cube = &cover->cubes[i];

		if (!cube_limits_arp(cube))
			continue;
		memset(cube->value.bytes, 0, ADDRESS_DST_MAC);
		memset(cube->mask.bytes, 0, ADDRESS_DST_MAC);
		cube->exact = false;
	}
}

void cover_forget_link(struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++) {
		struct cube *cube = &cover->cubes[i];

		for (enum field field = FIELD_TAGS; field <= FIELD_INNER_ID; field++)
			cube_release(cube, field);
		cube->exact &= !cube_limits_addresses(cube, ADDRESS_DST_MAC, 2 * ETH_ALEN);
		memset(cube->value.bytes + ADDRESS_DST_MAC, 0, 2 * (size_t)ETH_ALEN);
		memset(cube->mask.bytes + ADDRESS_DST_MAC, 0, 2 * (size_t)ETH_ALEN);
	}
	cover_tidy(cover);
}

static bool cube_may_hold_roce(const struct cube *cube)
{
	enum { SOURCE_PORT_MIN = 0xc000 }; /* Linux IB_ROCE_UDP_ENCAP_VALID_PORT_MIN */
	const struct range *ranges = cube->ranges;

	if (cube->family == FAMILY_OTHER)
		return range_holds(ranges[FIELD_ETHERTYPE], ROCE_V1_TYPE);
	return range_holds(ranges[FIELD_PROTOCOL], IPPROTO_UDP) && !ranges[FIELD_FRAGMENT].low &&
	       range_holds(ranges[FIELD_DST_PORT], ROCE_V2_UDP_PORT) &&
	       ranges[FIELD_SRC_PORT].high >= SOURCE_PORT_MIN;
}

bool cover_may_hold_roce(const struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++)
		if (cube_may_hold_roce(&cover->cubes[i]))
			return true;
	return false;
}
