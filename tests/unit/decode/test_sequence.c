#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "decode/rdma/sequence.h"
#include "decode/rdma/stated_loss.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { POSITIONS = 400 };

/* Half of the rounds wrap. */
static uint32_t base_of(struct random *random, unsigned round)
{
	return round % 2 ? 0U - POSITIONS / 2 : (uint32_t)random_next(random);
}

/* The slow twin is a flag for each position. */
static void test_holes_are_found_as_in_an_array(void **state)
{
	struct hole_pool *pool = calloc(1, sizeof(*pool));
	struct random random = random_seeded(3);

	(void)state;
	for (unsigned round = 0; round < 20; round++) {
		uint32_t base = base_of(&random, round), count = 0;
		struct hole_set set = { 0 };
		bool is_hole[POSITIONS] = { 0 };

		for (unsigned i = 0; i < 3000; i++) {
			uint32_t at = random_below(&random, POSITIONS), first = at;
			struct sequence_hole *found = hole_find(pool, &set, base + at);
			struct sequence_hole hole = { .start = base + at, .end = base + at + 1 };

			while (first < POSITIONS && !is_hole[first])
				first++;
			assert_int_equal(found ? found->start - base : POSITIONS, first);
			if (is_hole[at])
				hole_remove(pool, &set, found);
			else
				assert_true(hole_add(pool, &set, &hole));
			is_hole[at] = !is_hole[at];
			count += is_hole[at] ? 1 : -1U;
			assert_int_equal(set.count, count);
		}
	}
	free(pool);
}

/* Here too. */
static void test_repeats_are_what_was_carried_before(void **state)
{
	struct sequence_context *context = calloc(1, sizeof(*context));
	struct random random = random_seeded(1);

	(void)state;
	for (unsigned round = 0; round < 300; round++) {
		uint32_t base = base_of(&random, round);
		struct sequence sequence = { .goes_back = round % 3 };
		bool carried[POSITIONS + 8] = { 0 };
		uint64_t repeats = 0;

		for (unsigned i = 0; i < 300; i++) {
			uint32_t start = random_below(&random, POSITIONS);
			uint32_t span =
				random_one_in(&random, 8) ? 1 + random_below(&random, 8) : 1;

			assert_int_equal(sequence_carry(&sequence, context, base + start, span,
							i) == CARRIED_AGAIN,
					 carried[start]);
			repeats += carried[start];
			memset(carried + start, true, span);
		}
		assert_int_equal(sequence.repeats, repeats);
	}
	free(context);
}

/* A sender whose every fate is chosen, so that the true counts are known. */
struct story {
	struct sequence_context *context;
	struct random random;
	struct sequence sequence;
	uint32_t next;
	uint64_t now_ns, gaps, capture_gaps, repeats, reordered;
	bool sees_naks;
};

static void carry(struct story *story, uint32_t offset)
{
	sequence_carry(&story->sequence, story->context, story->next + offset, 1, story->now_ns++);
}

/* Carries a message in any order, but for one packet. */
static void spray(struct story *story, uint32_t count, uint32_t missing)
{
	uint32_t order[POSITIONS], highest = 0;

	for (uint32_t i = 0; i < count; i++) {
		uint32_t other = i - random_below(&story->random, MIN(i, 20) + 1);

		order[i] = i;
		order[i] = order[other];
		order[other] = i;
	}
	for (uint32_t i = 0; i < count; i++) {
		if (order[i] == missing)
			continue;
		carry(story, order[i]);
		story->reordered += order[i] < highest;
		highest = MAX(highest, order[i]);
	}
}

static void tell_message(struct story *story)
{
	enum { ARRIVES, FABRIC_LOSES, CAPTURE_MISSES, FATES };
	uint32_t count = 3 + random_below(&story->random, POSITIONS - 3);
	uint32_t victim = random_below(&story->random, count - 1);
	unsigned fate = random_below(&story->random, FATES);

	/* With no NAK seen, a late packet just before the resend could be either. So none is. */
	spray(story, count - 1, fate == ARRIVES ? count : victim);
	carry(story, count - 1);
	story->capture_gaps += fate == CAPTURE_MISSES;
	if (fate == FABRIC_LOSES) {
		if (story->sees_naks) {
			sequence_answer(&story->sequence, story->context, story->next + victim,
					story->now_ns);
			sequence_refuse(&story->sequence, story->next + victim);
			assert_true(sequence_lose(&story->sequence, story->context,
						  story->next + victim));
		}
		story->now_ns += 10 * NS_PER_US;
		for (uint32_t i = victim; i < count; i++)
			carry(story, i);
		story->gaps++;
		story->repeats += count - victim - 1;
	}
	story->next += count;
	sequence_answer(&story->sequence, story->context, story->next, story->now_ns);
}

static void test_reordering_and_both_kinds_of_loss_are_told_apart(void **state)
{
	struct sequence_context *context = calloc(1, sizeof(*context));

	(void)state;
	/* Stories begin later, since a packet missing at the very start may have passed before. */
	context->first_ns = 1;
	for (unsigned round = 0; round < 100; round++) {
		struct story story = { .context = context,
				       .random = random_seeded(round),
				       .now_ns = NS_PER_MS,
				       .sequence.goes_back = true,
				       .sees_naks = round % 4 < 2 };

		story.next = base_of(&story.random, round);
		carry(&story, -1U);
		sequence_answer(&story.sequence, context, story.next, story.now_ns);
		for (unsigned i = 0; i < 20; i++)
			tell_message(&story);
		sequence_answer(&story.sequence, context, story.next, story.now_ns + IDLE_NS);
		assert_int_equal(story.sequence.gaps, story.gaps);
		assert_int_equal(story.sequence.capture_gaps, story.capture_gaps);
		assert_int_equal(story.sequence.repeats, story.repeats);
		assert_int_equal(story.sequence.reordered, story.reordered);
		assert_int_equal(story.sequence.holes.count, 0);
	}
	free(context);
}

static void test_holes_are_bounded_and_used_again(void **state)
{
	struct sequence_context *context = calloc(1, sizeof(*context));
	struct sequence sequence = { 0 };

	(void)state;
	for (uint32_t i = 0; i <= 4 * HOLES_PER_SEQUENCE; i++)
		sequence_carry(&sequence, context, 2 * i, 1, 0);
	assert_int_equal(sequence.gaps, 3 * HOLES_PER_SEQUENCE);
	assert_int_equal(context->pool.used, HOLES_PER_SEQUENCE);
	sequence_answer(&sequence, context, sequence.next, 0);
	assert_int_equal(sequence.holes.count, 0);
	assert_int_equal(sequence.capture_gaps, HOLES_PER_SEQUENCE);
	free(context);
}

static void test_a_stated_loss_is_spent_once_and_in_its_time(void **state)
{
	struct stated_losses *stated = calloc(1, sizeof(*stated));

	(void)state;
	stated_loss_add(stated, 3, 100, 200);
	stated_loss_add(stated, 2, 500, 600);
	assert_false(stated_loss_begin(stated, 6));
	assert_false(stated_loss_spend(stated, 1, 0, UINT64_MAX));
	assert_true(stated_loss_begin(stated, 1));
	assert_false(stated_loss_spend(stated, 1, 201, 499));
	assert_false(stated_loss_spend(stated, 4, 0, 300));
	assert_true(stated_loss_spend(stated, 3, 0, 300));
	assert_false(stated_loss_spend(stated, 1, 0, 300));
	assert_false(stated_loss_spend(stated, 2, 500, 500));
	assert_true(stated_loss_spend(stated, 1, 500, 500));
	for (uint64_t i = 0; i < UINT64_C(5) * STATED_LOSSES_MAX; i++)
		stated_loss_add(stated, 1, i, i);
	assert_true(stated_loss_begin(stated, 0));
	assert_int_equal(stated->left, 5 + 5 * STATED_LOSSES_MAX);
	free(stated);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_holes_are_found_as_in_an_array),
		cmocka_unit_test(test_repeats_are_what_was_carried_before),
		cmocka_unit_test(test_reordering_and_both_kinds_of_loss_are_told_apart),
		cmocka_unit_test(test_holes_are_bounded_and_used_again),
		cmocka_unit_test(test_a_stated_loss_is_spent_once_and_in_its_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
