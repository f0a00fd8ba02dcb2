/* The table of dedup, against a plain list and against itself on several threads. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/stage/seen.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

#define WINDOW_NS NS_PER_MS
#define START_NS (1700000000 * NS_PER_S)

enum outcome { KEPT, REMOVED, KEPT_FOR_NO_ROOM };

struct sighting {
	struct fingerprint print;
	uint64_t time_ns;
	bool trapped;
};

static struct fingerprint print_of(uint64_t number)
{
	struct random random = random_seeded(number);
	uint64_t tag = random_next(&random);

	return (struct fingerprint){ tag, random_next(&random) };
}

static enum outcome offer(struct seen_table *seen, struct sighting sighting)
{
	struct fingerprint prints[BATCH_MAX];
	struct seen_verdicts verdicts;
	struct batch batch;

	prints[5] = sighting.print;
	batch.packets[5] =
		(struct packet){ .time_ns = sighting.time_ns, .trapped = sighting.trapped };
	verdicts = seen_add(seen, &batch, prints, 1 << 5, WINDOW_NS);
	return verdicts.copies == 1 << 5 ? REMOVED : verdicts.no_room ? KEPT_FOR_NO_ROOM : KEPT;
}

static enum outcome offer_at(struct seen_table *seen, uint64_t number, uint64_t time_ns)
{
	return offer(seen, (struct sighting){ print_of(number), time_ns, false });
}

static bool list_holds(const struct sighting *list, size_t count, struct sighting sighting)
{
	for (const struct sighting *it = list; it < list + count; it++)
		if (it->print.tag == sighting.print.tag && it->trapped >= sighting.trapped &&
		    (uint64_t)llabs((int64_t)(it->time_ns - sighting.time_ns)) <= WINDOW_NS)
			return true;
	return false;
}

/* Returns how many copies the table missed. It may never remove what the list would not. */
static unsigned compare_with_list(size_t bytes, uint64_t start_ns, uint32_t step_ns,
				  uint32_t lag_ns, unsigned outcomes[3])
{
	enum { OFFERS = 6000 };
	static struct sighting list[OFFERS];
	struct random random = random_seeded(bytes + lag_ns);
	struct seen_table *seen = seen_new(bytes, NODE_ANY);
	unsigned count = 0, missed = 0;

	for (uint64_t i = 0; i < OFFERS; i++) {
		uint64_t slot = (i + random_below(&random, 20)) / 3 * 3 +
				(random_one_in(&random, 2) ? lag_ns / step_ns : 0);
		struct sighting sighting = {
			print_of(slot),
			start_ns + (slot + random_below(&random, 30)) * step_ns,
			random_one_in(&random, 8),
		};
		enum outcome outcome = offer(seen, sighting);
		bool is_copy = list_holds(list, count, sighting);

		assert_true(outcome != REMOVED || is_copy);
		missed += is_copy && outcome != REMOVED;
		outcomes[outcome]++;
		if (outcome == KEPT)
			list[count++] = sighting;
	}
	seen_free(seen);
	return missed;
}

static void test_it_removes_what_a_list_would_even_for_a_worker_that_lags(void **state)
{
	(void)state;
	for (uint32_t lag_ns = 0; lag_ns <= 120 * NS_PER_MS; lag_ns += 60 * NS_PER_MS) {
		unsigned outcomes[3] = { 0 };

		assert_int_equal(
			compare_with_list(2 * MIB, lag_ns ? START_NS : 0, 50000, lag_ns, outcomes),
			0);
		assert_true(outcomes[KEPT] > 500 && outcomes[REMOVED] > 500);
		assert_int_equal(outcomes[KEPT_FOR_NO_ROOM], 0);
	}
}

static void test_a_crowded_table_forgets_nothing_within_the_window(void **state)
{
	unsigned outcomes[3] = { 0 };

	(void)state;
	assert_int_equal(compare_with_list(512, START_NS, 250, 0, outcomes), 0);
	assert_true(outcomes[KEPT] > 32 && outcomes[REMOVED] && outcomes[KEPT_FOR_NO_ROOM]);
}

static void test_a_full_table_keeps_packets_until_its_entries_are_old(void **state)
{
	struct seen_table *seen = seen_new(512, NODE_ANY);

	(void)state;
	for (unsigned i = 0; i < 40; i++)
		assert_int_equal(offer_at(seen, i, START_NS), i < 32 ? KEPT : KEPT_FOR_NO_ROOM);
	for (unsigned i = 0; i < 40; i++)
		assert_int_equal(offer_at(seen, i, START_NS), i < 32 ? REMOVED : KEPT_FOR_NO_ROOM);
	assert_int_equal(offer_at(seen, 50, START_NS + 2 * WINDOW_NS), KEPT);
	assert_int_equal(offer_at(seen, 50, START_NS + 2 * WINDOW_NS), REMOVED);
	/* The clock is set back. */
	assert_int_equal(offer_at(seen, 51, START_NS - 60 * NS_PER_S), KEPT);
	assert_int_equal(offer_at(seen, 51, START_NS - 60 * NS_PER_S), REMOVED);
	seen_free(seen);
}

enum { RACERS = 2, RACES = 200000, STRETCH = 500 };

struct race {
	struct seen_table *seen;
	pthread_barrier_t barrier;
	_Atomic unsigned racers;
	_Atomic uint8_t kept[RACES];
};

/* The copies' stamps differ, and entries come of age in between, so racers pick other buckets. */
static void *run_racer(void *argument)
{
	struct race *race = argument;
	uint64_t start_ns = START_NS + race->racers++ * WINDOW_NS;

	for (uint64_t i = 0; i < RACES; i++) {
		if (i % STRETCH == 0)
			pthread_barrier_wait(&race->barrier);
		race->kept[i] += offer_at(race->seen, i, start_ns + i * 2000) != REMOVED;
	}
	return NULL;
}

static void test_of_copies_that_race_exactly_one_is_kept(void **state)
{
	static struct race race;
	pthread_t threads[RACERS];

	(void)state;
	race.seen = seen_new(2 * MIB, NODE_ANY);
	pthread_barrier_init(&race.barrier, NULL, RACERS);
	for (unsigned i = 0; i < RACERS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, run_racer, &race), 0);
	for (unsigned i = 0; i < RACERS; i++)
		pthread_join(threads[i], NULL);
	for (unsigned i = 0; i < RACES; i++)
		assert_int_equal(race.kept[i], 1);
	seen_free(race.seen);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_it_removes_what_a_list_would_even_for_a_worker_that_lags),
		cmocka_unit_test(test_a_crowded_table_forgets_nothing_within_the_window),
		cmocka_unit_test(test_a_full_table_keeps_packets_until_its_entries_are_old),
		cmocka_unit_test(test_of_copies_that_race_exactly_one_is_kept),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
