#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"

#include <cmocka.h>

struct row {
	const char *text;
	uint64_t value;
	const char *complaint;
};

static void check(int (*parse)(const char *, enum bare_number, uint64_t *, struct error *),
		  const struct row *row)
{
	struct error err = { 0 };
	uint64_t value = 0;
	int result = parse(row->text, BARE_REFUSED, &value, &err);

	if (row->complaint ? !result || !strstr(err.what, row->complaint) : value != row->value)
		fail_msg("'%s' gave %llu: %s", row->text, (unsigned long long)value, err.what);
}

static void test_sizes(void **state)
{
	static const struct row rows[] = {
		{ "1kB", 1000, NULL },
		{ "1 GiB", 1 << 30, NULL },
		{ "1.5mb", 1500000, NULL },
		{ "2TiB", UINT64_C(2) << 40, NULL },
		{ "15M", 0, "ambiguous" },
		{ "15", 0, "ambiguous" },
		{ "15m", 0, "not a size" },
		{ "-1MB", 0, "not a size" },
		{ "1,5MB", 0, "not a size" },
		{ "", 0, "not a size" },
		{ "0MB", 0, "too small" },
		{ "99999999TB", 0, "too large" },
		{ "18446744073709551617B", 0, "not a size" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		check(parse_size, &rows[i]);
}

static void test_durations(void **state)
{
	static const struct row rows[] = {
		{ "250ms", 250 * NS_PER_MS, NULL }, { "15m", 900 * NS_PER_S, NULL },
		{ "1.5 h", 5400 * NS_PER_S, NULL }, { "30d", 2592000 * NS_PER_S, NULL },
		{ "15M", 0, "ambiguous" },	    { "1MB", 0, "not a time" },
		{ "999999d", 0, "too large" },
	};
	struct error err;
	uint64_t ns;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		check(parse_duration, &rows[i]);
	assert_int_equal(parse_duration("0.5", BARE_ALLOWED, &ns, &err), 0);
	assert_int_equal(ns, 500 * NS_PER_MS);
}

static void test_quantities_keep_three_digits(void **state)
{
	char text[QUANTITY_TEXT_MAX];

	(void)state;
	assert_string_equal(format_quantity(999, text), "999 ");
	assert_string_equal(format_quantity(1250, text), "1.25 k");
	assert_string_equal(format_quantity(99960, text), "100 k");
	assert_string_equal(format_quantity(999700, text), "1.00 M");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_sizes),
		cmocka_unit_test(test_durations),
		cmocka_unit_test(test_quantities_keep_three_digits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
