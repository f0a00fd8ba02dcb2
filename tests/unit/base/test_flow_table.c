/* The table of flows, against a list with an entry for each flow. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/net/flow_table.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { BUCKETS = 64, SLOTS = BUCKETS * FLOW_BUCKET_SLOTS, FLOWS = 8 * SLOTS };

struct listed_flow {
	uint64_t hash, seen_ticks;
	uint32_t value; /* 0 if it has no slot */
};

static bool is_live(const struct listed_flow *flow, uint64_t now_ticks)
{
	return flow->value && now_ticks - flow->seen_ticks < FLOW_SILENCE_TICKS;
}

/* Packets of `active` flows, which slowly give way to others. Returns how many found no room. */
static unsigned compare_with_list(uint64_t now_ticks, unsigned active, uint32_t gap_ticks)
{
	struct flow_bucket buckets[BUCKETS] = { 0 };
	const struct flow_table table = { buckets, BUCKETS };
	struct random random = random_seeded(now_ticks + active);
	struct listed_flow flows[FLOWS] = { 0 };
	unsigned refused = 0;

	for (unsigned i = 0; i < FLOWS; i++) {
		flows[i].hash = random_next(&random);
		if (i % 16 == 1) /* the same bucket and tag as the last */
			flows[i].hash = flows[i - 1].hash ^ UINT64_C(1) << 32;
	}
	for (unsigned step = 0; step < 100000; step++) {
		struct listed_flow *flow =
			&flows[(step / 40 + random_below(&random, active)) % FLOWS];
		uint32_t *value;

		now_ticks += random_one_in(&random, 20000) ? UINT64_C(1) << 32
							   : random_below(&random, gap_ticks);
		value = flow_table_touch_at_home(&table, flow->hash, now_ticks << FLOW_TICK_SHIFT)
				?: flow_table_touch(&table, flow->hash,
						    now_ticks << FLOW_TICK_SHIFT);
		if (!value) {
			assert_false(is_live(flow, now_ticks));
			refused++;
			continue;
		}
		assert_int_equal(*value, is_live(flow, now_ticks) ? flow->value : 0);
		flow->value = *value = step + 1;
		flow->seen_ticks = now_ticks;
	}
	return refused;
}

static void test_a_flow_is_held_until_a_minute_of_silence(void **state)
{
	static const uint64_t starts_ticks[] = { 0, UINT32_MAX - 500000,
						 (UINT64_C(1) << FLOW_TICK_BITS) - 500000 };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(starts_ticks); i++)
		assert_int_equal(compare_with_list(starts_ticks[i], SLOTS / 2, 400), 0);
}

static void test_a_full_table_refuses_only_new_flows(void **state)
{
	(void)state;
	assert_int_not_equal(compare_with_list(1, 2 * SLOTS, 200), 0);
}

static void test_only_a_large_step_back_in_time_ends_a_flow(void **state)
{
	struct flow_bucket bucket = { 0 };
	const struct flow_table table = { &bucket, 1 };

	(void)state;
	*flow_table_touch(&table, 7, 100 * NS_PER_S) = 5;
	assert_int_equal(*flow_table_touch(&table, 7, 99 * NS_PER_S), 5);
	assert_int_equal(*flow_table_touch(&table, 7, 9 * NS_PER_S), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_flow_is_held_until_a_minute_of_silence),
		cmocka_unit_test(test_a_full_table_refuses_only_new_flows),
		cmocka_unit_test(test_only_a_large_step_back_in_time_ends_a_flow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
