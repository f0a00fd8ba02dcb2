/* The card's clock against a simulated truth: drift, late readings, steps and wraps. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/clock.h"
#include "capture/mlx5/clock.h"
#include "tests/unit/support/random.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

enum { RATE_KHZ = 156250, READ_NS = 1000 };

#define PERIOD_NS (100 * NS_PER_MS)
#define TICK_MASK ((UINT64_C(1) << 41) - 1)

struct world {
	struct card_clock clock;
	struct tick_scale scale;
	uint64_t version;
	uint64_t steady_ns, utc_offset_ns, first_tick;
	int drift_ppm;
	unsigned short seed[3];
};

static uint64_t ticks_at(const struct world *world, uint64_t steady_ns)
{
	__int128 ticks = (__int128)steady_ns * RATE_KHZ * (1000000 + world->drift_ppm);

	return (world->first_tick + (uint64_t)(ticks / 1000000 / NS_PER_MS)) & TICK_MASK;
}

static struct clock_pair pair_now(struct world *world, uint64_t late_ns, uint64_t doubt_ns)
{
	late_ns += (uint64_t)nrand48(world->seed) % READ_NS;
	return (struct clock_pair){ ticks_at(world, world->steady_ns - late_ns), world->steady_ns,
				    doubt_ns, world->utc_offset_ns };
}

static void world_start(struct world *world, int drift_ppm, uint64_t first_tick, uint64_t late_ns)
{
	struct clock_pair pair;

	*world = (struct world){ .steady_ns = NS_PER_S,
				 .utc_offset_ns = 1700000000 * NS_PER_S,
				 .first_tick = first_tick,
				 .drift_ppm = drift_ppm };
	pair = pair_now(world, late_ns, late_ns ? DOUBT_UNBOUNDED : READ_NS);
	card_clock_init(&world->clock, RATE_KHZ, TICK_MASK, &pair);
	card_clock_refresh(&world->clock, &world->scale, &world->version);
}

static uint64_t shown_ns(const struct world *world)
{
	return tick_scale_apply(&world->scale, ticks_at(world, world->steady_ns));
}

static uint64_t error_ns(const struct world *world)
{
	return (uint64_t)llabs(
		(int64_t)(shown_ns(world) - world->steady_ns - world->utc_offset_ns));
}

/* Waits one period, pairs the clocks, and returns how far that moved the present. */
static uint64_t service(struct world *world, uint64_t late_ns, uint64_t doubt_ns)
{
	struct clock_pair pair;
	uint64_t before_ns;

	world->steady_ns += PERIOD_NS;
	before_ns = shown_ns(world);
	pair = pair_now(world, late_ns, doubt_ns);
	card_clock_update(&world->clock, &pair);
	card_clock_refresh(&world->clock, &world->scale, &world->version);
	return (uint64_t)llabs((int64_t)(shown_ns(world) - before_ns));
}

static void run(struct world *world, unsigned periods)
{
	while (periods--)
		assert_in_range(service(world, 0, READ_NS), 0, 20);
}

static void test_drift_is_followed_without_a_jump_across_the_wrap(void **state)
{
	static const int drifts_ppm[] = { 0, 3, -50, 100, -600 };
	struct world world;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(drifts_ppm); i++) {
		world_start(&world, drifts_ppm[i], TICK_MASK - UINT64_C(10000) * RATE_KHZ, 0);
		run(&world, 5);
		for (int period = 0; period < 300; period++) {
			run(&world, 1);
			assert_in_range(error_ns(&world), 0, 3 * READ_NS);
		}
		assert_true(world.scale.ticks < world.first_tick);
	}
}

static void test_late_and_stale_readings_do_not_move_it(void **state)
{
	struct world world;

	(void)state;
	world_start(&world, 40, 0, 0);
	run(&world, 20);
	for (unsigned period = 0; period < 300; period++) {
		if (period >= 100 && period < 160)
			service(&world, 2 * NS_PER_S, DOUBT_UNBOUNDED);
		else if (period % 3 == 0)
			service(&world, 4 * NS_PER_MS, period % 2 ? READ_NS : 4 * NS_PER_MS);
		else
			service(&world, 0, READ_NS);
		assert_in_range(error_ns(&world), 0, 10 * READ_NS);
	}
}

static void test_bad_first_reading_is_slewed_away(void **state)
{
	struct world world;

	(void)state;
	world_start(&world, 0, 0, 5 * NS_PER_MS);
	assert_true(error_ns(&world) > 4 * NS_PER_MS);
	run(&world, 8);
	assert_in_range(error_ns(&world), 0, 3 * READ_NS);
}

static void test_slew_does_not_overshoot_while_nobody_renews_it(void **state)
{
	struct world world;

	(void)state;
	world_start(&world, 0, 0, 900 * NS_PER_US);
	run(&world, 1);
	world.steady_ns += 60 * NS_PER_S;
	assert_in_range(error_ns(&world), 0, 3 * READ_NS);
}

static void test_step_of_either_clock_is_followed_at_once(void **state)
{
	static const struct {
		int64_t host_ns, card_ticks;
	} jumps[] = {
		{ 86400000000000, 0 }, { -1000000, 0 }, { 0, 5000000000 }, { 0, -500000000 }
	};
	struct world world;

	(void)state;
	world_start(&world, 20, 0, 0);
	for (size_t i = 0; i < ARRAY_SIZE(jumps); i++) {
		uint64_t steps = world.scale.steps;

		run(&world, 50);
		world.utc_offset_ns += (uint64_t)jumps[i].host_ns;
		world.first_tick += (uint64_t)jumps[i].card_ticks;
		service(&world, 0, READ_NS);
		assert_in_range(error_ns(&world), 0, 3 * READ_NS);
		assert_int_equal(world.scale.steps, steps + 1);
	}
}

static void test_hosts_stamps_keep_up_with_the_cards_own_time_between_pairings(void **state)
{
	static const int drifts_ppm[] = { 0, 200, -600 };
	struct world world;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(drifts_ppm); i++) {
		struct tick_scale own, utc_to_own;

		world_start(&world, drifts_ppm[i], TICK_MASK - UINT64_C(3000) * RATE_KHZ, 0);
		own = world.scale;
		own.time_ns += 37 * NS_PER_S;
		run(&world, 20);
		utc_to_own = tick_scale_between(&world.scale, &own);
		for (uint64_t age_ns = 0; age_ns <= 2 * PERIOD_NS; age_ns += NS_PER_MS) {
			uint64_t now_ns = world.steady_ns + age_ns;
			uint64_t sent_ns =
				tick_scale_apply(&utc_to_own, now_ns + world.utc_offset_ns);
			uint64_t received_ns = tick_scale_apply(&own, ticks_at(&world, now_ns));

			assert_in_range(llabs((int64_t)(sent_ns - received_ns)), 0, 3 * READ_NS);
		}
	}
}

/* Stands still for 20 readings, then runs at a tick a nanosecond. */
static bool read_sticky(void *context, uint64_t *ticks)
{
	unsigned *readings = context;

	*ticks = ++*readings < 20 ? 1 : clock_steady_ns();
	return true;
}

static void test_measuring_waits_for_a_fresh_value(void **state)
{
	struct clock_pair pair;
	unsigned readings = 0;

	(void)state;
	assert_true(clock_pair_measure(&pair, read_sticky, &readings, 10 * NS_PER_S));
	assert_in_range(pair.steady_ns - pair.ticks, 0, pair.doubt_ns);
	assert_true(pair.doubt_ns < NS_PER_MS);

	readings = 0;
	assert_true(clock_pair_measure(&pair, read_sticky, &readings, 0));
	assert_int_equal(pair.doubt_ns, DOUBT_UNBOUNDED);
}

enum { UPDATES = 50000 };

/* Each pair is a step, to a scale whose time tells its ticks. */
static void *step_often(void *clock)
{
	for (uint64_t i = 1; i <= UPDATES; i++)
		card_clock_update(clock, &(struct clock_pair){ i, 0, READ_NS, i * NS_PER_S });
	return NULL;
}

static void test_reader_never_sees_half_a_change(void **state)
{
	struct tick_scale scale = { 0 };
	struct card_clock clock;
	uint64_t version = 0;
	pthread_t control;

	(void)state;
	card_clock_init(&clock, RATE_KHZ, TICK_MASK, &(struct clock_pair){ 0 });
	assert_int_equal(pthread_create(&control, NULL, step_often, &clock), 0);
	while (scale.ticks < UPDATES) {
		card_clock_refresh(&clock, &scale, &version);
		assert_int_equal(scale.time_ns, scale.ticks * NS_PER_S);
	}
	pthread_join(control, NULL);
}

static void test_a_line_gives_the_times_of_its_scale(void **state)
{
	struct random random = random_seeded(9);

	(void)state;
	for (int round = 0; round < 200000; round++) {
		struct tick_scale scale = {
			.ticks = random_next(&random),
			.time_ns = random_next(&random) >> 3,
			.slope =
				(int64_t)(random_next(&random) >> (22 + random_below(&random, 12))),
			.slew = (int64_t)random_below(&random, 1 << 22) - (1 << 21),
			.slew_ticks = random_below(&random, 1 << 24),
			.spare_bits = random_one_in(&random, 2) ? 23 : 0,
		};
		uint64_t near[] = { 0, (uint64_t)scale.slew_ticks, INT64_MAX >> scale.spare_bits };
		uint64_t ticks = scale.ticks + RANDOM_PICK(&random, near) +
				 random_below(&random, 1 << 24) - (1 << 23);
		struct tick_line line = tick_scale_line(&scale, ticks);
		uint64_t spans[] = { line.span_limit - 1, random_below(&random, 1 << 24) };

		for (size_t i = 0; i < ARRAY_SIZE(spans); i++)
			if (spans[i] < line.span_limit)
				assert_int_equal(tick_line_apply(&line, spans[i]),
						 tick_scale_apply(&scale, ticks + spans[i]));
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_line_gives_the_times_of_its_scale),
		cmocka_unit_test(test_drift_is_followed_without_a_jump_across_the_wrap),
		cmocka_unit_test(test_late_and_stale_readings_do_not_move_it),
		cmocka_unit_test(test_bad_first_reading_is_slewed_away),
		cmocka_unit_test(test_slew_does_not_overshoot_while_nobody_renews_it),
		cmocka_unit_test(test_step_of_either_clock_is_followed_at_once),
		cmocka_unit_test(
			test_hosts_stamps_keep_up_with_the_cards_own_time_between_pairings),
		cmocka_unit_test(test_measuring_waits_for_a_fresh_value),
		cmocka_unit_test(test_reader_never_sees_half_a_change),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
