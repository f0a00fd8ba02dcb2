/* How many flows the cut-off can follow, and what it does with more. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "engine/output/cutoff.h"

#include <cmocka.h>

enum { MILLION = 1000000, FRAME_BYTES = 28 };

struct totals {
	uint64_t cut, untracked;
};

/* One UDP packet from each of that many addresses, to a cut-off that keeps one of each flow. */
static struct totals offer(struct cutoff *cutoff, struct batch_flows *flows, uint32_t count,
			   uint64_t time_ns)
{
	struct batch batch = { .count = BATCH_MAX, .linktype = LINK_RAW };
	uint8_t frames[BATCH_MAX][FRAME_BYTES] = { 0 };
	struct totals totals = { 0 };

	for (uint32_t first = 0; first < count; first += BATCH_MAX) {
		struct cutoff_verdict verdict;

		for (unsigned i = 0; i < BATCH_MAX; i++) {
			store_be32(frames[i], 0x45000000 | FRAME_BYTES);
			frames[i][9] = 17;
			store_be32(frames[i] + 12, first + i);
			batch.packets[i] = (struct packet){ .data = frames[i],
							    .time_ns = time_ns,
							    .caplen = FRAME_BYTES,
							    .wirelen = FRAME_BYTES };
		}
		flows->parsed = 0;
		verdict = cutoff_judge(cutoff, (struct cutoff_limit){ .bytes = 1 }, flows, &batch,
				       UINT64_MAX);
		assert_false(verdict.cut & verdict.untracked);
		totals.cut += mask_count(verdict.cut);
		totals.untracked += mask_count(verdict.untracked);
	}
	return totals;
}

static void test_both_directions_of_a_million_flows_fit(void **state)
{
	struct batch_flows *flows = batch_flows_new();
	struct cutoff *cutoff = cutoff_new(1);
	struct totals first = offer(cutoff, flows, 2 * MILLION, 0);

	(void)state;
	assert_int_equal(first.cut + first.untracked, 0);
	assert_int_equal(offer(cutoff, flows, 2 * MILLION, 1).cut, 2 * MILLION);
	cutoff_free(cutoff);
	free(flows);
}

static void test_a_full_table_keeps_packets_and_recovers(void **state)
{
	struct batch_flows *flows = batch_flows_new();
	struct cutoff *cutoff = cutoff_new(4);
	struct totals first = offer(cutoff, flows, MILLION, 0);
	struct totals second = offer(cutoff, flows, MILLION, 1);

	(void)state;
	assert_int_equal(first.cut, 0);
	assert_in_range(first.untracked, 1, MILLION / 8);
	assert_int_equal(second.untracked, first.untracked);
	assert_int_equal(second.cut, MILLION - first.untracked);
	first = offer(cutoff, flows, MILLION / 2 / BATCH_MAX * BATCH_MAX, 61 * NS_PER_S);
	assert_int_equal(first.cut + first.untracked, 0);
	cutoff_free(cutoff);
	free(flows);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_both_directions_of_a_million_flows_fit),
		cmocka_unit_test(test_a_full_table_keeps_packets_and_recovers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
