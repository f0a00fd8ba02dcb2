#include "steer/analysis/cube.h"

#include <string.h>

#include "base/macros.h"

_Static_assert(sizeof(struct cube) == 8 + FIELD_COUNT * 4 + 2 * ADDRESS_BYTES, "no padding");

struct cube cube_whole(enum family family, bool exact)
{
	struct cube cube = { .family = family, .exact = exact };

	for (int field = 0; field < FIELD_COUNT; field++)
		cube.ranges[field].high = field_max(field);
	return cube;
}

bool cube_limits(const struct cube *cube, enum field field)
{
	return cube->ranges[field].low || cube->ranges[field].high != field_max(field);
}

bool cube_limits_any(const struct cube *cube, enum field first, enum field last)
{
	while (first <= last && !cube_limits(cube, first))
		first++;
	return first <= last;
}

bool cube_limits_addresses(const struct cube *cube, unsigned first, unsigned bytes)
{
	for (unsigned i = first; i < first + bytes; i++)
		if (cube->mask.bytes[i])
			return true;
	return false;
}

void cube_release(struct cube *cube, enum field field)
{
	if (cube_limits(cube, field))
		cube->exact = false;
	cube->ranges[field] = (struct range){ 0, field_max(field) };
}

bool cube_intersect(struct cube *cube, const struct cube *other)
{
	if (cube->family != other->family)
		return false;
	for (int field = 0; field < FIELD_COUNT; field++) {
		struct range *range = &cube->ranges[field];

		range->low = MAX(range->low, other->ranges[field].low);
		range->high = MIN(range->high, other->ranges[field].high);
		if (range->low > range->high)
			return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(cube->mask.words); i++) {
		if ((cube->value.words[i] ^ other->value.words[i]) & cube->mask.words[i] &
		    other->mask.words[i])
			return false;
		cube->value.words[i] |= other->value.words[i];
		cube->mask.words[i] |= other->mask.words[i];
	}
	cube->exact &= other->exact;
	return true;
}

bool cube_absorbs(const struct cube *outer, const struct cube *inner)
{
	if (outer->family != inner->family || outer->exact < inner->exact)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(outer->mask.words); i++)
		if (outer->mask.words[i] &
		    (~inner->mask.words[i] | (outer->value.words[i] ^ inner->value.words[i])))
			return false;
	for (int field = 0; field < FIELD_COUNT; field++)
		if (outer->ranges[field].low > inner->ranges[field].low ||
		    outer->ranges[field].high < inner->ranges[field].high)
			return false;
	return true;
}

bool cube_join(struct cube *cube, const struct cube *other)
{
	struct range *range = NULL;
	struct range with = { 0 };

	if (cube->family != other->family || cube->exact != other->exact)
		return false;
	for (int field = 0; field < FIELD_COUNT; field++) {
		if (!memcmp(&cube->ranges[field], &other->ranges[field], sizeof(*range)))
			continue;
		if (range)
			return false;
		range = &cube->ranges[field];
		with = other->ranges[field];
	}
	if (!range || range->low > with.high + 1 || with.low > range->high + 1 ||
	    memcmp(cube->value.bytes, other->value.bytes, ADDRESS_BYTES) != 0 ||
	    memcmp(cube->mask.bytes, other->mask.bytes, ADDRESS_BYTES) != 0)
		return false;
	*range = (struct range){ MIN(range->low, with.low), MAX(range->high, with.high) };
	return true;
}

uint32_t range_first_block(uint32_t low, uint32_t high)
{
	uint32_t size = low ? low & -low : UINT16_MAX + 1;

	while (size > high - low + 1)
		size /= 2;
	return size;
}

unsigned range_block_count(struct range range)
{
	unsigned count = 0;

	for (uint32_t low = range.low; low <= range.high; low += range_first_block(low, range.high))
		count++;
	return count;
}
