#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/macros.h"
#include "writer/retention/free_space.h"

#define FILE_BYTES (10 * MIB)
#define FLOOR_BYTES (50000 * MIB)

enum { NEVER = 0, HOUR_S = 3600 };

struct outcome {
	uint64_t removed, free_bytes;
};

/* An hour at the floor, on a disk that shows removals every so many seconds. */
static struct outcome run_for_an_hour(unsigned commit_s, uint64_t files_per_s)
{
	struct outcome outcome = { .free_bytes = FLOOR_BYTES };
	struct free_space space = { 0 };
	uint64_t unshown_bytes = 0;

	for (uint64_t second = 1; second <= HOUR_S; second++) {
		uint64_t now_ns = second * NS_PER_S;
		uint64_t written = MIN(files_per_s * FILE_BYTES, outcome.free_bytes);

		outcome.free_bytes -= written;
		if (commit_s && !(second % commit_s)) {
			outcome.free_bytes += unshown_bytes;
			unshown_bytes = 0;
		}
		free_space_see(&space, outcome.free_bytes, written);
		while (free_space_expected(&space, now_ns) < FLOOR_BYTES &&
		       free_space_may_remove(&space, now_ns)) {
			free_space_removed(&space, FILE_BYTES, now_ns);
			free_space_see(&space, outcome.free_bytes, 0);
			unshown_bytes += FILE_BYTES;
			outcome.removed++;
		}
	}
	return outcome;
}

static void test_slow_file_system_keeps_up_and_loses_no_extra_file(void **state)
{
	static const unsigned commits_s[] = { 1, 5, 30 };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(commits_s); i++) {
		struct outcome outcome = run_for_an_hour(commits_s[i], 10);

		assert_in_range(outcome.removed, 10 * HOUR_S - 1, 10 * HOUR_S);
		assert_in_range(outcome.free_bytes, FLOOR_BYTES - 10 * FILE_BYTES, FLOOR_BYTES);
	}
}

/* Three at first, and one more after 40, 80, 160... 2,560 seconds. */
static void test_snapshot_costs_only_a_few_files(void **state)
{
	(void)state;
	assert_int_equal(run_for_an_hour(NEVER, 1).removed, 3 + 7);
}

static void test_rise_counts_though_others_write_more(void **state)
{
	struct free_space space = { 0 };

	(void)state;
	free_space_see(&space, FLOOR_BYTES, 0);
	free_space_removed(&space, FILE_BYTES, 1);
	free_space_see(&space, FLOOR_BYTES - 100 * FILE_BYTES, 0);
	assert_int_equal(free_space_wait_ns(&space, 3), 2);
	free_space_see(&space, FLOOR_BYTES - 99 * FILE_BYTES, 0);
	assert_int_equal(free_space_wait_ns(&space, 3), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_slow_file_system_keeps_up_and_loses_no_extra_file),
		cmocka_unit_test(test_snapshot_costs_only_a_few_files),
		cmocka_unit_test(test_rise_counts_though_others_write_more),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
