/*
 * Counts, sizes, durations, lists of cores and timestamps mean what the C library makes of them,
 * and a timestamp reads back as it is shown.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/timestamp.h"
#include "base/units.h"
#include "engine/process/cpus.h"
#include "tests/fuzz/support/fuzz.h"

#define DIGITS "0123456789"

struct unit {
	const char *name;
	long double factor;
};

static const struct unit sizes[] = {
	{ "", 1 },	   { "b", 1 },	      { "kb", 1e3 },	 { "mb", 1e6 },
	{ "gb", 1e9 },	   { "tb", 1e12 },    { "kib", 0x1p10 }, { "mib", 0x1p20 },
	{ "gib", 0x1p30 }, { "tib", 0x1p40 }, { NULL, 0 },
};
static const struct unit times[] = {
	{ "", 1e9 },	 { "ms", 1e6 },	  { "s", 1e9 },	    { "m", 60e9 },
	{ "min", 60e9 }, { "h", 3600e9 }, { "d", 86400e9 }, { NULL, 0 },
};

static void check_count(const char *text)
{
	uint64_t value, expected;
	bool valid;

	errno = 0;
	expected = strtoull(text, NULL, 10);
	valid = *text && !text[strspn(text, DIGITS)] && !errno && expected >= 2;
	require(parse_count(text, 2, UINT64_MAX, &value) == valid);
	require(!valid || value == expected);
}

static void check_quantity(const char *text, const struct unit *unit, uint64_t value)
{
	const char *name = text + strspn(text, DIGITS ".");
	char shown[QUANTITY_TEXT_MAX], *end;
	long double expected = strtold(text, &end);

	require(end == name && value > 0 && value <= INT64_MAX);
	name += strspn(name, " \t");
	while (unit->name && strcasecmp(unit->name, name))
		unit++;
	require(unit->name);
	expected *= unit->factor;
	/* Rounded down, and a long double may be no more than a double. */
	require(value <= expected * (1 + 1e-15L) && value + 1 >= expected * (1 - 1e-15L));
	require(strlen(format_quantity((double)value, shown)) <= strlen("1.25 G"));
}

static void check_cores(const char *text)
{
	struct error err = { 0 };
	struct cpu_list list;

	if (cpu_list_parse(&list, text, &err)) {
		require(is_explained(&err));
		return;
	}
	require(list.count > 0 && list.count <= WORKERS_MAX);
	require(list.cpus[0] == strtol(text, NULL, 10) && !text[strspn(text, DIGITS ",-")]);
	for (unsigned i = 0; i < list.count; i++)
		require(list.cpus[i] >= 0 && list.cpus[i] < CPU_SETSIZE);
}

/* The forms that strptime() knows too. Before 1970 is the epoch, and it has no leap seconds. */
static void compare_with_strptime(const char *text, uint64_t time_ns)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	struct tm typed = { 0 }, local;
	const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &typed);
	long offset_s;

	if (!rest || !time_ns || typed.tm_sec > 59)
		return;
	if (*rest == '.')
		rest += 1 + strspn(rest + 1, DIGITS);
	if (!*rest)
		offset_s = localtime_r(&seconds, &local)->tm_gmtoff;
	else if ((rest = strptime(rest, "%z", &local)) && !*rest)
		offset_s = local.tm_gmtoff;
	else
		return;
	require(seconds == timegm(&typed) - offset_s);
}

static void check_round_trip(uint64_t time_ns)
{
	char shown[TIMESTAMP_TEXT_MAX];
	struct error err;
	uint64_t again_ns;

	require(!timestamp_parse(timestamp_format(time_ns, shown), 0, &again_ns, &err));
	require(again_ns == time_ns - time_ns % NS_PER_S);
}

static void check_timestamp(const char *text, uint64_t now_ns)
{
	struct error err = { 0 };
	uint64_t time_ns;

	check_round_trip(now_ns);
	if (timestamp_parse(text, now_ns, &time_ns, &err)) {
		require(is_explained(&err));
		return;
	}
	require(time_ns <= (*text == '-' ? now_ns : INT64_MAX));
	compare_with_strptime(text, time_ns);
	check_round_trip(time_ns);
}

/* Spelt out, so that no zone files are needed. */
static void take_zone(struct bytes *input)
{
	static const char *const zones[] = { "TZ=UTC0", "TZ=CET-1CEST,M3.5.0,M10.5.0/3",
					     "TZ=NST3:30NDT,M3.2.0,M11.1.0",
					     "TZ=LHST-10:30LHDT-11,M10.1.0,M4.1.0" };

	require(!putenv((char *)TAKE_PICK(input, zones)));
	tzset();
}

void fuzz_one(struct bytes input)
{
	char *text = take_text(&input);
	struct error err = { 0 };
	uint64_t value;

	take_zone(&input);
	check_count(text);
	check_cores(text);
	check_timestamp(text, take_number(&input, 8) / 4);
	if (!parse_size(text, BARE_ALLOWED, &value, &err))
		check_quantity(text, sizes, value);
	else
		require(is_explained(&err));
	if (!parse_duration(text, BARE_ALLOWED, &value, &err))
		check_quantity(text, times, value);
	else
		require(is_explained(&err));
	free(text);
}
