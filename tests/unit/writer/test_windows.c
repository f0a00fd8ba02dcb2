/* The list of windows, beside a plain map of the instants that are wanted. */
#include <setjmp.h>
#include <stdarg.h>

#include "tests/unit/support/random.h"
#include "writer/windows.h"

#include <cmocka.h>

enum { INSTANTS = 20000, LENGTH_MAX = 8 };

static struct window window_of(uint64_t from_ns, uint64_t to_ns)
{
	return (struct window){ .fired = { .first_ns = from_ns, .last_ns = from_ns, .times = 1 },
				.from_ns = from_ns,
				.to_ns = to_ns,
				.reached_ns = from_ns,
				.start_ns = from_ns };
}

static void check_random_windows(uint64_t seed, unsigned count)
{
	struct random random = random_seeded(seed);
	struct windows windows = { 0 };
	bool wanted[INSTANTS + LENGTH_MAX] = { 0 };
	uint64_t times = 0;

	for (unsigned i = 0; i < count; i++) {
		unsigned from = random_below(&random, INSTANTS);
		unsigned to = from + random_below(&random, LENGTH_MAX);

		windows_add(&windows, window_of(from, to));
		while (from <= to)
			wanted[from++] = true;
	}
	for (unsigned at = 0; at < ARRAY_SIZE(wanted); at++)
		if (wanted[at] || count <= WINDOWS_MAX)
			assert_int_equal(windows_overlap(&windows, at, at), wanted[at]);
	for (unsigned i = 0; i < windows.count; i++) {
		assert_true(!i || windows.all[i - 1].to_ns < windows.all[i].start_ns);
		times += windows.all[i].fired.times;
	}
	assert_int_equal(times, count);
}

static void test_windows_cover_what_was_added_and_no_more(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 10; seed++)
		check_random_windows(seed, WINDOWS_MAX);
}

static void test_a_full_list_leaves_nothing_out(void **state)
{
	(void)state;
	check_random_windows(1, 8 * WINDOWS_MAX);
}

static void test_a_window_that_is_being_written_starts_no_earlier(void **state)
{
	struct windows windows = { 0 };

	(void)state;
	windows_add(&windows, window_of(100, 200));
	windows.has_begun = true;
	windows_add(&windows, window_of(10, 20));
	assert_int_equal(windows.count, 1);
	assert_int_equal(windows.all[0].start_ns, 100);
	assert_int_equal(windows.all[0].reached_ns, 100);
	assert_int_equal(windows.all[0].from_ns, 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_windows_cover_what_was_added_and_no_more),
		cmocka_unit_test(test_a_full_list_leaves_nothing_out),
		cmocka_unit_test(test_a_window_that_is_being_written_starts_no_earlier),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
