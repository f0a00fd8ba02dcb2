/* The sums of the statistics. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/stats/stats.h"
#include "writer/file/loss_json.h"

#include <cmocka.h>

static void test_adapter_that_cannot_count_hides_no_loss_of_another(void **state)
{
	const struct source_stats sources[] = {
		{ .lost = { .adapter.at_least = true, .kernel = 1 } },
		{ .lost = { .adapter.packets = 20, .kernel = 300 } },
	};
	struct stats stats = { .sources = sources, .source_count = ARRAY_SIZE(sources) };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
		losses_add(&stats.lost, &sources[i].lost);
	assert_int_equal(stats_lost(&stats), 321);
	assert_true(stats_recording_lost(&stats).at_least);
}

static void test_largest_losses_fit_their_texts(void **state)
{
	struct loss_detail detail = { true, true, { .known_causes = ~0U, .hides_drops = true } };
	const uint64_t most = INT64_MAX / DROP_CAUSES;
	char text[LOSS_DETAIL_TEXT_MAX];
	json_t *json = json_object();

	(void)state;
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		detail.missed.dropped[cause] = most;
	detail.missed.outages = detail.missed.outage_ns = detail.missed.roce_unseen = most;
	assert_true(strlen(loss_detail_text(&detail, text)) < sizeof(text) - 1);
	assert_int_equal(loss_json_set_detail(json, most, &detail), 0);
	assert_in_range(json_dumpb(json, NULL, 0, 0), 1, LOSS_JSON_BYTES_MAX);
	json_decref(json);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_adapter_that_cannot_count_hides_no_loss_of_another),
		cmocka_unit_test(test_largest_losses_fit_their_texts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
