/* Which minutes of a capture must be read, beside a twin that looks at one minute at a time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/flows/plan.h"
#include "tests/unit/support/random.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { MINUTES = 24, OUTPUTS = 3, RECORDINGS = 2 };

struct minute_range {
	unsigned first, past;
};

static struct minute_range any_range(struct random *random, unsigned longest)
{
	unsigned first = random_below(random, MINUTES);
	unsigned past = first + 1 + random_below(random, longest);

	return (struct minute_range){ first, MIN(past, MINUTES) };
}

static struct time_span span_of(struct minute_range range)
{
	return (struct time_span){ range.first * FLOW_MINUTE_NS, range.past * FLOW_MINUTE_NS - 1 };
}

/* The sequence numbers have gaps, so no file goes on where another stops. */
static void add_file(struct catalog *catalog, unsigned output, const char *suffix,
		     unsigned recording, struct minute_range range)
{
	char path[64];
	struct error err;

	snprintf(path, sizeof(path), "o%u/o%u-19700101T000000Z-%08zu.%s", output, output,
		 2 * catalog->count + 1, suffix);
	assert_false(catalog_add_known(
		catalog,
		(struct stored_file){ .path = path,
				      .has_flows = *suffix == 'j',
				      .inode = 1 + recording,
				      .span = span_of(range),
				      .has_sidecar = true,
				      .sidecar = { .packets = 1, .scope.every_packet = true } },
		&err));
}

static void test_a_capture_is_read_between_the_ends_that_flow_files_have(void **state)
{
	struct random random = random_seeded(1);
	unsigned spared = 0;

	(void)state;
	for (unsigned round = 0; round < 2000; round++) {
		bool has[RECORDINGS][OUTPUTS][MINUTES] = { 0 };
		struct minute_range left = any_range(&random, MINUTES);
		struct catalog catalog = { 0 };
		struct flow_plan plan = { 0 };
		struct error err;

		add_file(&catalog, OUTPUTS, "pcap", 0, left);
		for (unsigned i = random_below(&random, 30); i--;) {
			unsigned recording = random_below(&random, RECORDINGS);
			unsigned output = random_below(&random, OUTPUTS);
			struct minute_range range = any_range(&random, 4);

			add_file(&catalog, output, "jsonl", recording, range);
			while (range.first < range.past)
				has[recording][output][range.first++] = true;
		}
		for (unsigned output = 0; output < OUTPUTS; output++) {
			for (; left.first < left.past && has[0][output][left.first]; spared++)
				left.first++;
			for (; left.first < left.past && has[0][output][left.past - 1]; spared++)
				left.past--;
		}
		catalog_sort(&catalog);
		assert_false(flow_plan_make(&plan, &catalog, (struct time_window){ 0, TIME_NEVER },
					    &err));
		for (unsigned minute = 0; minute < MINUTES; minute++)
			assert_int_equal(
				!!minutes_find(&plan.from_packets, span_of((struct minute_range){
									   minute, minute + 1 })),
				left.first <= minute && minute < left.past);
		flow_plan_destroy(&plan);
		catalog_destroy(&catalog);
	}
	assert_true(spared > 2000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_capture_is_read_between_the_ends_that_flow_files_have),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
