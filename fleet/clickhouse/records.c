#include "fleet/clickhouse/records.h"

#include <stdlib.h>

#include "base/array.h"
#include "fleet/clickhouse/attempt.h"
#include "fleet/clickhouse/record_sql.h"

enum {
	LOADS_MAX = 6000, /* in one statement, which then stays within a server's limits */
	/* Records wait until their answer is whole, so that it can be asked for again: up to 16
	   MiB. */
	HELD_MAX = 1 << 17,
};

struct record_search {
	const struct record_query *query;
	const struct shipped_file **by_recorder, **by_load;
	size_t file_count;

	struct record_files asked;
	struct found_record *held;
	size_t held_count, held_capacity;
	bool has_passed_on; /* some of this answer */
	bool is_ended;
};

static int compare_recorders(const void *left, const void *right)
{
	const struct shipped_file *const *a = left, *const *b = right;

	return strcmp((*a)->recorder, (*b)->recorder)
		       ?: COMPARE((*a)->span.first_ns, (*b)->span.first_ns)
		       ?: COMPARE((*a)->load, (*b)->load);
}

static int compare_loads(const void *left, const void *right)
{
	const struct shipped_file *const *a = left, *const *b = right;

	return COMPARE((*a)->load, (*b)->load);
}

static int compare_with_load(const void *load, const void *file)
{
	return COMPARE(*(const uint64_t *)load, (*(const struct shipped_file *const *)file)->load);
}

static int pass_on(struct record_search *search, struct error *err)
{
	int result = 0;

	search->has_passed_on = true;
	for (size_t i = 0; !result && i < search->held_count; i++)
		result = search->query->visit(search->query->context, &search->held[i], err);
	search->held_count = 0;
	search->is_ended = result;
	return result;
}

static int take_record(void *context, struct answer_row *row, struct error *err)
{
	struct record_search *search = context;
	struct found_record found;
	uint64_t load = record_sql_read(search->query->sum, row, &found);
	const struct shipped_file **file = bsearch(&load, search->by_load, search->file_count,
						   sizeof(void *), compare_with_load);

	if (!file || !answer_row_is_sound(row))
		return 0;
	found.file = *file;
	if (!ARRAY_APPEND(search->held, search->held_count, search->held_capacity, found))
		return fail(err, ENOMEM, NULL, "cannot hold the flows");
	return search->held_count < HELD_MAX ? 0 : pass_on(search, err);
}

static int ask(struct clickhouse *db, void *context, struct error *err)
{
	struct record_search *search = context;
	struct statement select = { .visit = take_record,
				    .context = search,
				    .may_be_slow = !record_sql_uses_key(search->query) };

	search->held_count = 0;
	search->has_passed_on = false;
	record_sql_write(&select.sql, db, search->query, search->asked);
	if (!statement_run(db, &select, err))
		return search->is_ended || pass_on(search, err) >= 0 ? 0 : -1;
	db->may_recover &= !search->has_passed_on;
	return -1;
}

static int ask_all(struct clickhouse *db, struct record_search *search, struct error *err)
{
	const struct record_query *query = search->query;
	bool keeps_loads = query->sum == SUM_NOTHING || query->sum == SUM_BY_FILE_MINUTE;
	/* Few rows will come, and it is quicker to drop those of other loads here than to name
	 * ours. */
	bool asks_once =
		keeps_loads && record_sql_uses_key(query) && search->file_count > LOADS_MAX;
	size_t step = asks_once ? search->file_count : LOADS_MAX;

	for (size_t at = 0; at < search->file_count && !search->is_ended; at += step) {
		search->asked =
			(struct record_files){ search->by_recorder + at,
					       MIN(step, search->file_count - at), !asks_once };
		if (clickhouse_try(db, ask, search, err))
			return -1;
	}
	return 0;
}

int clickhouse_records(struct clickhouse *db, const struct record_query *query, struct error *err)
{
	struct record_search search = { .query = query };
	int result;

	if (!query->file_count)
		return 0;
	if (!(search.by_recorder = calloc(2 * query->file_count, sizeof(void *))))
		return fail(err, errno, NULL, "cannot list the files");
	search.by_load = search.by_recorder + query->file_count;
	for (size_t i = 0; i < query->file_count; i++) {
		if (!query->files[i]->records)
			continue;
		search.by_recorder[search.file_count] = query->files[i];
		search.by_load[search.file_count++] = query->files[i];
	}
	qsort(search.by_recorder, search.file_count, sizeof(void *), compare_recorders);
	qsort(search.by_load, search.file_count, sizeof(void *), compare_loads);
	result = ask_all(db, &search, err);
	free(search.held);
	free(search.by_recorder);
	return result;
}
