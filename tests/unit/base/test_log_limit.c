#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/log_limit.h"

static void tell(uint64_t suppressed, const char *latest)
{
	check_expected(suppressed);
	check_expected(latest);
}

static void expect_told(uint64_t count, const char *line)
{
	expect_value(tell, suppressed, count);
	expect_string(tell, latest, line);
}

static unsigned flood(struct log_limit *limit, unsigned lines, uint64_t now_ns)
{
	unsigned admitted = 0;
	char line[32];

	for (unsigned i = 1; i <= lines; i++) {
		snprintf(line, sizeof(line), "file %u failed", i);
		admitted += log_limit_admit(limit, line, now_ns);
	}
	return admitted;
}

static void test_flood_is_counted_when_its_period_ends(void **state)
{
	struct log_limit limit = { 0 };

	(void)state;
	assert_int_equal(flood(&limit, 100, 7), LOG_BURST);
	log_limit_expire(&limit, 6 + LOG_PERIOD_NS, tell);
	assert_int_equal(flood(&limit, 20, 6 + LOG_PERIOD_NS), 0);
	expect_told(120 - LOG_BURST, "file 20 failed");
	log_limit_expire(&limit, 7 + LOG_PERIOD_NS, tell);
	assert_int_equal(flood(&limit, LOG_BURST, 7 + LOG_PERIOD_NS), LOG_BURST);
	log_limit_expire(&limit, TIME_NEVER, tell);
}

static void test_flood_hides_no_other_kind(void **state)
{
	struct log_limit limit = { 0 };

	(void)state;
	flood(&limit, 100, 0);
	assert_true(log_limit_admit(&limit, "the disk is full", 0));
}

static void test_endless_kinds_are_bounded_too(void **state)
{
	enum { LINES = 26 * 26, ALLOWED = LOG_KINDS_MAX - 1 + LOG_BURST };
	struct log_limit limit = { 0 };
	unsigned admitted = 0;

	(void)state;
	for (int i = 0; i < LINES; i++) {
		const char line[] = { (char)('a' + i / 26), (char)('a' + i % 26), '\0' };

		admitted += log_limit_admit(&limit, line, 0);
	}
	assert_int_equal(admitted, ALLOWED);
	expect_told(LINES - ALLOWED, "zz");
	log_limit_expire(&limit, TIME_NEVER, tell);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_flood_is_counted_when_its_period_ends),
		cmocka_unit_test(test_flood_hides_no_other_kind),
		cmocka_unit_test(test_endless_kinds_are_bounded_too),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
