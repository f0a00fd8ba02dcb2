#include "base/units.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"

struct unit {
	const char *name;
	uint64_t factor;
};

struct unit_table {
	const char *noun, *remedy;
	const struct unit *units; /* the first is that of a bare number; a NULL name ends them */
};

static const struct unit_table size_units = {
	"size",
	"give a unit: B, kB, MB, GB, TB (powers of 1,000) or KiB, MiB, GiB, TiB (of 1,024)",
	(const struct unit[]){ { "B", 1 },
			       { "kB", 1000 },
			       { "MB", 1000000 },
			       { "GB", 1000000000 },
			       { "TB", UINT64_C(1000000000000) },
			       { "KiB", UINT64_C(1) << 10 },
			       { "MiB", UINT64_C(1) << 20 },
			       { "GiB", UINT64_C(1) << 30 },
			       { "TiB", UINT64_C(1) << 40 },
			       { NULL, 0 } },
};

static const struct unit_table time_units = {
	"time",
	"give a unit: us, ms, s, m, h or d",
	(const struct unit[]){ { "s", NS_PER_S },
			       { "us", NS_PER_US },
			       { "ms", NS_PER_MS },
			       { "m", 60 * NS_PER_S },
			       { "min", 60 * NS_PER_S },
			       { "h", 3600 * NS_PER_S },
			       { "d", 86400 * NS_PER_S },
			       { NULL, 0 } },
};

/* clang-format off */
#define SPEEDS(prefix, factor) \
	{ prefix, factor }, { prefix "b", factor }, { prefix "b/s", factor }, \
	{ prefix "bps", factor }, { prefix "bit", factor }, { prefix "bit/s", factor }, \
	{ prefix "bE", factor }
/* clang-format on */

static const struct unit_table speed_units = {
	"speed",
	"give a unit, as in 100Gb/s: Mb/s, Gb/s or Tb/s",
	(const struct unit[]){ SPEEDS("M", 1000000),
			       SPEEDS("G", 1000000000),
			       SPEEDS("T", UINT64_C(1000000000000)),
			       { NULL, 0 } },
};

/* Reads digits, and returns what follows them; NULL if there are none or they overflow. */
static const char *read_digits(const char *text, uint64_t *value)
{
	if (!isdigit((unsigned char)*text))
		return NULL;
	for (*value = 0; isdigit((unsigned char)*text); text++)
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, *text - '0', value))
			return NULL;
	return text;
}

bool parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
	text = read_digits(text, value);
	return text && !*text && *value >= least && *value <= most;
}

static const struct unit *find_unit(const struct unit_table *table, const char *name)
{
	for (const struct unit *unit = table->units; unit->name; unit++)
		if (!strcasecmp(unit->name, name))
			return unit;
	return NULL;
}

/* In integers, so that "1.1GB" is exact. A fraction may have up to nine digits. */
static int parse_quantity(const struct unit_table *table, const char *text, enum bare_number bare,
			  uint64_t *value, struct error *err)
{
	uint64_t whole, fraction = 0, divisor = 1;
	const char *rest = read_digits(text, &whole);
	const struct unit *unit;
	__uint128_t exact;

	if (rest && *rest == '.')
		for (rest++; isdigit((unsigned char)*rest) && divisor < NS_PER_S; rest++) {
			fraction = fraction * 10 + (uint64_t)(*rest - '0');
			divisor *= 10;
		}
	if (!rest)
		return fail(err, 0, NULL, "'%s' is not a %s", text, table->noun);
	rest += strspn(rest, " \t");
	/* A lone M could be minutes, months, megabytes or mebibytes. */
	if (!strcmp(rest, "M") || (!*rest && bare == BARE_REFUSED))
		return fail(err, 0, table->remedy, "the %s '%s' is ambiguous", table->noun, text);
	unit = *rest ? find_unit(table, rest) : table->units;
	if (!unit)
		return fail(err, 0, table->remedy, "'%s' is not a %s", text, table->noun);
	exact = (__uint128_t)whole * unit->factor + (__uint128_t)fraction * unit->factor / divisor;
	if (!exact || exact > INT64_MAX)
		return fail(err, 0, NULL, "the %s '%s' is too %s", table->noun, text,
			    exact ? "large" : "small");
	*value = (uint64_t)exact;
	return 0;
}

int parse_size(const char *text, enum bare_number bare, uint64_t *bytes, struct error *err)
{
	return parse_quantity(&size_units, text, bare, bytes, err);
}

int parse_duration(const char *text, enum bare_number bare, uint64_t *ns, struct error *err)
{
	return parse_quantity(&time_units, text, bare, ns, err);
}

int parse_speed(const char *text, uint64_t *bits_per_s, struct error *err)
{
	return parse_quantity(&speed_units, text, BARE_REFUSED, bits_per_s, err);
}

const char *format_quantity(double value, char text[QUANTITY_TEXT_MAX])
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T", "P", "E" };
	size_t step = 0;
	int decimals;

	/* The thresholds are where rounding would add a fourth digit. */
	for (; value >= 999.5 && step + 1 < ARRAY_SIZE(prefixes); step++)
		value /= 1000;
	decimals = step ? (value < 99.95) + (value < 9.995) : 0;
	snprintf(text, QUANTITY_TEXT_MAX, "%.*f %s", decimals, value, prefixes[step]);
	return text;
}
