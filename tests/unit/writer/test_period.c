/* The periods of time rotation. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/macros.h"
#include "writer/file/period.h"

#include <cmocka.h>

#define HOUR_NS (3600 * NS_PER_S)
#define NEW_YEAR_NS (1704067200 * NS_PER_S) /* 2024, in UTC */

static void set_zone(const char *zone)
{
	setenv("TZ", zone, 1);
	tzset();
}

static void test_late_rotation_does_not_shift_later_periods(void **state)
{
	struct period period = { .length_ns = HOUR_NS };
	uint64_t start_ns = NEW_YEAR_NS + 12345;

	(void)state;
	period_begin(&period, start_ns);
	assert_int_equal(period.start_ns, start_ns);
	period_move_to(&period, start_ns + 5 * HOUR_NS + NS_PER_S);
	assert_int_equal(period.start_ns, start_ns + 5 * HOUR_NS);
	period_move_to(&period, start_ns - 1);
	assert_int_equal(period.start_ns, start_ns - HOUR_NS);
	assert_int_equal(period.end_ns, start_ns);
}

static void test_utc_alignment_ignores_the_zone(void **state)
{
	struct period period = { .length_ns = HOUR_NS, .alignment = ALIGN_UTC };

	(void)state;
	set_zone("IST-5:30");
	period_begin(&period, NEW_YEAR_NS + HOUR_NS - 1);
	assert_int_equal(period.start_ns, NEW_YEAR_NS);
}

static uint64_t local_ns(uint64_t time_ns)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	struct tm local;

	localtime_r(&seconds, &local);
	return time_ns + (uint64_t)local.tm_gmtoff * NS_PER_S;
}

/* Each period starts where the last one ended, and is the same whichever time in it is asked. */
static void walk_a_year(uint64_t length_ns)
{
	struct period period = { .length_ns = length_ns, .alignment = ALIGN_LOCAL };

	period_begin(&period, NEW_YEAR_NS);
	while (period.end_ns < NEW_YEAR_NS + HOUR_NS * 24 * 366) {
		struct period last = period;

		period_move_to(&period, last.end_ns - 1);
		assert_int_equal(period.start_ns, last.start_ns);
		assert_int_equal(period.end_ns, last.end_ns);
		period_move_to(&period, last.end_ns);
		assert_int_equal(period.start_ns, last.end_ns);
		assert_true(period.end_ns > period.start_ns);
		/* On a boundary of the local clock, unless the clocks skip that very time. */
		assert_true(!(local_ns(period.start_ns) % length_ns) ||
			    !((local_ns(period.start_ns - 1) + 1) % length_ns));
	}
}

static void test_local_periods_tile_a_year_with_clock_changes(void **state)
{
	static const char *const zones[] = { "UTC0", "IST-5:30", "CET-1CEST,M3.5.0,M10.5.0/3",
					     "EST5EDT,M3.2.0,M11.1.0" };
	static const unsigned hours[] = { 1, 2, 3, 6, 24 };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(zones); i++) {
		set_zone(zones[i]);
		for (size_t j = 0; j < ARRAY_SIZE(hours); j++)
			walk_a_year(hours[j] * HOUR_NS);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_late_rotation_does_not_shift_later_periods),
		cmocka_unit_test(test_utc_alignment_ignores_the_zone),
		cmocka_unit_test(test_local_periods_tile_a_year_with_clock_changes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
