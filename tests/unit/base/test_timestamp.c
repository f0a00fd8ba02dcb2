#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/timestamp.h"

#include <cmocka.h>

/* 2026-01-02T23:30:00Z, which is the next day in the zone below. */
#define NOW_S UINT64_C(1767396600)

static int use_central_european_time(void **state)
{
	(void)state;
	setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
	tzset();
	return 0;
}

static void test_times_are_taken_as_people_type_them(void **state)
{
	static const struct {
		const char *text;
		uint64_t seconds, ns;
	} cases[] = {
		{ "2026-01-02T14:05:00Z", 1767362700, 0 },
		{ "2026-01-02t14:05:00.25z", 1767362700, 250000000 },
		{ "2026-01-02T14:05:00.0000000019Z", 1767362700, 1 },
		{ "2026-01-02T08:35-05:30", 1767362700, 0 },
		{ "2026-01-02 16:05:00 +0200", 1767362700, 0 },
		{ "2026-01-02 14:05 UTC", 1767362700, 0 },
		{ "20260102T140500Z", 1767362700, 0 },
		{ "2026-01-02 15:05", 1767362700, 0 },
		{ "2026-07-01T02:00:00", 1782864000, 0 },
		{ "2026-10-25T02:30+01:00", 1792891800, 0 },
		{ "2026-01-02", 1767308400, 0 },
		{ "0:10", NOW_S - 1200, 0 },
		{ "14:05Z", 1767362700, 0 },
		{ "1767362700.5", 1767362700, 500000000 },
		{ "@1405", 1405, 0 },
		{ "0", 0, 0 },
		{ "-10m", NOW_S - 600, 0 },
		{ "now", NOW_S, 0 },
		{ "1969-12-31", 0, 0 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err;
		uint64_t time_ns = TIME_NEVER;

		if (timestamp_parse(cases[i].text, NOW_S * NS_PER_S, &time_ns, &err))
			assert_string_equal(err.what, "");
		assert_int_equal(time_ns, cases[i].seconds * NS_PER_S + cases[i].ns);
	}
}

static void test_refusals_give_the_reason(void **state)
{
	static const struct {
		const char *text, *reason;
	} cases[] = {
		{ "2026-10-25 02:30", "comes twice" },
		{ "2026-03-29 02:30", "clocks skip it" },
		{ "01/02/2026", "day or the month" },
		{ "1.2.2026 14:05", "day or the month" },
		{ "14:05 IST", "zone's name" },
		{ "2:05pm", "not a time" },
		{ "10m", "length of time" },
		{ "-10", "10" },
		{ "1405", "time of day" },
		{ "20260102", "a date" },
		{ "1767362700000", "too many digits" },
		{ "2026-02-30", "no such date" },
		{ "24:00", "no such date or hour" },
		{ "14:60", "no such date or hour" },
		{ "9999-01-01", "too far" },
		{ "2026-01-02T", "not a time" },
		{ "yesterday", "not a time" },
		{ "", "not a time" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err;
		uint64_t time_ns;

		assert_int_equal(timestamp_parse(cases[i].text, NOW_S * NS_PER_S, &time_ns, &err),
				 -1);
		if (!strstr(err.what, cases[i].reason))
			assert_string_equal(err.what, cases[i].reason);
	}
}

static void test_times_are_shown_with_their_offset(void **state)
{
	char text[TIMESTAMP_TEXT_MAX];

	(void)state;
	assert_string_equal(timestamp_format(NOW_S * NS_PER_S, text), "2026-01-03T00:30:00+01:00");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_times_are_taken_as_people_type_them),
		cmocka_unit_test(test_refusals_give_the_reason),
		cmocka_unit_test(test_times_are_shown_with_their_offset),
	};

	return cmocka_run_group_tests(tests, use_central_european_time, NULL);
}
