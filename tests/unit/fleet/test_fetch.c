#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "capture/file/files.h"
#include "capture/file/remote.h"
#include "fleet/fetch/thread_pool.h"
#include "fleet/flows/search.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { ITEMS = 5 * POOL_THREADS };

static void count_item(void *counts, size_t item)
{
	((_Atomic unsigned *)counts)[item]++;
}

static void test_thread_pool_does_each_item_once(void **state)
{
	static const size_t sizes[] = { 0, 1, ITEMS };
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		_Atomic unsigned counts[ITEMS] = { 0 };
		struct thread_pool pool = { .job = count_item,
					    .context = counts,
					    .item_count = sizes[i] };

		assert_int_equal(thread_pool_run(&pool, &err), 0);
		for (size_t item = 0; item < ITEMS; item++)
			assert_int_equal(counts[item], item < sizes[i]);
	}
}

static void test_thread_pool_begins_only_what_is_allowed(void **state)
{
	_Atomic unsigned counts[ITEMS] = { 0 };
	struct thread_pool pool = { .job = count_item, .context = counts, .item_count = ITEMS };
	struct error err;

	(void)state;
	assert_int_equal(thread_pool_start(&pool, &err), 0);
	thread_pool_allow(&pool, 7);
	while (!counts[6])
		sched_yield();
	thread_pool_stop(&pool);
	for (size_t item = 0; item < ITEMS; item++)
		assert_int_equal(counts[item], item < 7);
}

static void test_recorders_past_the_limit_are_refused(void **state)
{
	static struct remote_file files[LINKS_MAX + 1];
	static struct link links[LINKS_MAX + 1];
	const char *const paths[] = { "ignored" };
	struct error err;

	(void)state;
	for (unsigned i = 0; i <= LINKS_MAX; i++) {
		links[i] = (struct link){ .linktype = LINK_ETHERNET, .recording = i + 1 };
		files[i] = (struct remote_file){ .path = "never opened",
						 .recorder = "",
						 .recording = i + 1,
						 .links = &links[i],
						 .link_count = 1 };
	}
	for (size_t count = LINKS_MAX; count <= LINKS_MAX + 1; count++) {
		struct remote_files remote = { .files = files, .count = count };
		struct link_table *table = calloc(1, sizeof(*table));
		struct source *source = file_source_open(paths, 1, (struct time_window){ 0 },
							 (struct file_choice){ .remote = &remote },
							 table, NULL, &err);

		assert_int_equal(source != NULL, count == LINKS_MAX);
		if (source)
			source->ops->close(source);
		free(table);
	}
	assert_string_equal(err.what, "more than 1024 recorders may hold such packets");
}

/* Settling only counts the rows, so there need be none. */
static void test_rows_of_all_recorders_count_towards_the_limit(void **state)
{
	struct searched_recorder recorders[] = { { .search.totals.count = TOTALS_ROWS_MAX - 1 },
						 { .search.totals.count = 1 },
						 { .search.totals.count = 1 } };
	struct fleet_search fleet = { .recorders = recorders, .count = ARRAY_SIZE(recorders) };
	struct error err;

	(void)state;
	assert_int_equal(fleet_search_settle(&fleet, &recorders[0], &err), 0);
	assert_int_equal(fleet_search_settle(&fleet, &recorders[1], &err), 0);
	assert_int_equal(fleet_search_settle(&fleet, &recorders[2], &err), -1);
	assert_string_equal(err.what, "more than 16777216 rows");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_thread_pool_does_each_item_once),
		cmocka_unit_test(test_thread_pool_begins_only_what_is_allowed),
		cmocka_unit_test(test_recorders_past_the_limit_are_refused),
		cmocka_unit_test(test_rows_of_all_recorders_count_towards_the_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
