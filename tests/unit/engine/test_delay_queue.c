/* The delay queue gives back what it was given, in order, however it wraps. A list is the judge. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "engine/stage/delay_queue.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { MEMORY_BYTES = 8192, PACKET_BYTES_MAX = 2000, STEPS = 50000 };

static void test_copies_come_back_whole_and_in_order(void **state)
{
	static _Alignas(CACHE_LINE) uint8_t memory[MEMORY_BYTES];
	static uint8_t pattern[2 * PACKET_BYTES_MAX];
	static struct packet list[STEPS];
	struct delay_queue queue = { .memory = memory, .bytes = sizeof(memory) };
	struct random random = random_seeded(1);
	unsigned first = 0, end = 0, refusals = 0;

	(void)state;
	random_fill(&random, pattern, sizeof(pattern));
	for (unsigned step = 0; step < STEPS; step++) {
		const struct held *held = delay_queue_first(&queue);

		assert_int_equal(held != NULL, first < end);
		if (held && random_below(&random, 5) < 2) {
			assert_int_equal(held->packet.caplen, list[first].caplen);
			assert_memory_equal(held->packet.data, list[first].data,
					    list[first].caplen);
			assert_true(held->packet.data + held->packet.caplen + PACKET_SLACK <=
				    memory + sizeof(memory));
			delay_queue_pop(&queue);
			first++;
			continue;
		}
		list[end] = (struct packet){ .data = pattern + random_below(&random, 1000),
					     .caplen = random_below(&random, PACKET_BYTES_MAX) };
		if (delay_queue_push(&queue, &list[end], &(struct stripped){ 0 }, LINK_ETHERNET)) {
			end++;
		} else {
			assert_true(end - first >= 2);
			refusals++;
		}
	}
	assert_in_range(refusals, 1, end);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		test_copies_come_back_whole_and_in_order) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
