#include "fleet/clickhouse/files.h"

#include <stdlib.h>

#include "base/array.h"
#include "fleet/clickhouse/attempt.h"
#include "fleet/clickhouse/schema.h"

enum { PUT_BYTES_MAX = 4 << 20 };

struct files_to_put {
	const struct shipped_file *next, *end;
};

static int put_batch(struct clickhouse *db, struct files_to_put *put, struct error *err)
{
	const struct shipped_file *it = put->next;
	struct insert_days days = { 0 };
	struct sql rows = { 0 };
	struct statement insert = { .rows = &rows };
	int result;

	for (; it < put->end && rows.length < PUT_BYTES_MAX &&
	       insert_days_add(&days, it->span.last_ns);
	     it++) {
		struct shipped_file file = *it;

		file.listed_ns = clock_utc_ns();
		columns_write(file_columns, &file, &rows);
		sql_add_binary_number(&rows, schema_recorder_id(file.recorder), sizeof(uint64_t));
	}
	sql_add(&insert.sql, "INSERT INTO %s.files (", db->quoted);
	columns_list(file_columns, COLUMNS_TO_INSERT, &insert.sql);
	sql_add(&insert.sql, ", recorder_id)");
	if (!(result = statement_run(db, &insert, err)))
		put->next = it;
	free(rows.text);
	return result;
}

static int put_files(struct clickhouse *db, void *context, struct error *err)
{
	struct files_to_put *put = context;

	while (put->next < put->end)
		if (put_batch(db, put, err))
			return -1;
	return 0;
}

int clickhouse_files_put(struct clickhouse *db, const struct shipped_file *files, size_t count,
			 struct error *err)
{
	if (!count)
		return 0;
	return clickhouse_try(db, put_files, &(struct files_to_put){ files, files + count }, err);
}

static void add_conditions(struct sql *sql, const struct shipped_query *query)
{
	sql_add(sql, " WHERE last_ns >= %" PRIu64, query->window.from_ns);
	if (query->window.to_ns)
		sql_add(sql, " AND first_ns < %" PRIu64, query->window.to_ns);
	if (query->ends_before_ns)
		sql_add(sql, " AND last_ns < %" PRIu64, query->ends_before_ns);
	if (query->recorder) {
		sql_add(sql, " AND recorder_id = %" PRIu64, schema_recorder_id(query->recorder));
		sql_add_text(sql, " AND recorder = ", query->recorder);
	}
	if (query->states)
		sql_add(sql, " AND bitAnd(state, %u) != 0", query->states);
	if (query->only_flows || query->only_captures)
		sql_add(sql, " AND has_flows = %d", query->only_flows);
	if (query->series)
		sql_add_text(sql, " AND series = ", query->series);
	if (query->sequence_below)
		sql_add(sql, " AND sequence < %" PRIu64, query->sequence_below);
	if (query->name_from)
		sql_add_text(sql, " AND name >= ", query->name_from);
	if (query->name_to)
		sql_add_text(sql, " AND name <= ", query->name_to);
	for (size_t i = 0; i < query->name_count; i++)
		sql_add_text(sql, i ? ", " : " AND name IN (", query->names[i]);
	if (query->name_count)
		sql_add(sql, ")");
}

struct files_to_list {
	const struct shipped_query *query;
	struct shipped_files *list;
};

static bool is_same_file(const struct shipped_file *a, const struct shipped_file *b)
{
	return a->identity == b->identity && !strcmp(a->name, b->name) &&
	       !strcmp(a->recorder, b->recorder);
}

/*
 * A recorder that moved to another shard has shipped some files to both. The later row comes first.
 */
static int take_file(void *context, struct answer_row *row, struct error *err)
{
	struct shipped_files *list = context;
	struct shipped_file file = { 0 };
	bool fits = columns_read(file_columns, row, &file);
	bool is_new = fits && !(list->count && is_same_file(&file, &list->files[list->count - 1]));

	if (is_new && (fits = ARRAY_APPEND(list->files, list->count, list->capacity, file)))
		return 0;
	columns_free(file_columns, &file);
	return fits ? 0 : fail(err, ENOMEM, "ask for a shorter time", "cannot list the files");
}

static int list_files(struct clickhouse *db, void *context, struct error *err)
{
	const struct files_to_list *job = context;
	struct statement select = { .visit = take_file, .context = job->list };
	const char *order = job->query->last_first ? " DESC" : "";

	shipped_files_free(job->list);
	sql_add(&select.sql, "SELECT ");
	columns_list(file_columns, COLUMNS_TO_SELECT, &select.sql);
	sql_add(&select.sql, " FROM %s.files%s FINAL", db->quoted, clickhouse_suffix(db));
	add_conditions(&select.sql, job->query);
	sql_add(&select.sql, " ORDER BY recorder%s, ", order);
	if (job->query->by_sequence)
		sql_add(&select.sql, "sequence%s, ", order);
	sql_add(&select.sql, "name%s, identity%s, listed_ns DESC", order, order);
	if (job->query->limit)
		sql_add(&select.sql, " LIMIT %zu", job->query->limit);
	return statement_run(db, &select, err);
}

int clickhouse_files(struct clickhouse *db, const struct shipped_query *query,
		     struct shipped_files *list, struct error *err)
{
	if (!clickhouse_try(db, list_files, &(struct files_to_list){ query, list }, err))
		return 0;
	shipped_files_free(list);
	return -1;
}

void shipped_files_free(struct shipped_files *list)
{
	for (size_t i = 0; i < list->count; i++)
		columns_free(file_columns, &list->files[i]);
	free(list->files);
	*list = (struct shipped_files){ 0 };
}

struct pruning {
	uint64_t recorder_id, before_ns;
	uint64_t *days;
	size_t count, capacity;
};

static int take_day(void *context, struct answer_row *row, struct error *err)
{
	struct pruning *pruning = context;
	uint64_t day = answer_take_number(row);

	if (!ARRAY_APPEND(pruning->days, pruning->count, pruning->capacity, day))
		return fail(err, ENOMEM, NULL, "cannot list the days to prune");
	return 0;
}

/* `time` is the column that the table's partitions go by, and `which` the files that have rows
 * there. */
static int prune_table(struct clickhouse *db, struct pruning *pruning, const char *table,
		       const char *time, const char *which, struct error *err)
{
	struct statement select = { .visit = take_day, .context = pruning, .may_be_slow = true };
	uint64_t first_kept = pruning->before_ns / PARTITION_NS;

	pruning->count = 0;
	sql_add(&select.sql,
		"SELECT intDiv(%s, %" PRIu64
		") AS day FROM %s.files FINAL WHERE recorder_id = %" PRIu64 " AND %s < %" PRIu64
		" AND bitAnd(state, %d) != 0 AND %s ORDER BY day LIMIT 1",
		time, PARTITION_NS, db->quoted, pruning->recorder_id, time,
		first_kept * PARTITION_NS, SHIPPED_PRESENT, which);
	if (statement_run(db, &select, err))
		return -1;
	if (pruning->count)
		first_kept = MIN(first_kept, pruning->days[0]);
	pruning->count = 0;
	sql_add(&select.sql,
		"SELECT DISTINCT intDiv(%s, %" PRIu64 ") FROM %s.%s WHERE recorder_id = %" PRIu64
		" AND %s < %" PRIu64,
		time, PARTITION_NS, db->quoted, table, pruning->recorder_id, time,
		first_kept * PARTITION_NS);
	if (statement_run(db, &select, err))
		return -1;
	for (size_t i = 0; i < pruning->count; i++)
		if (statement_run_text(
			    db, err, "ALTER TABLE %s.%s DROP PARTITION (%" PRIu64 ", %" PRIu64 ")",
			    db->quoted, table, pruning->days[i], pruning->recorder_id))
			return -1;
	return 0;
}

static int prune(struct clickhouse *db, void *pruning, struct error *err)
{
	return prune_table(db, pruning, "flow_ends", "first_ns", "records != 0", err)
		       ?: prune_table(db, pruning, "files", "last_ns", "1", err);
}

int clickhouse_prune(struct clickhouse *db, const char *recorder, uint64_t before_ns,
		     struct error *err)
{
	struct pruning pruning = { .recorder_id = schema_recorder_id(recorder),
				   .before_ns = before_ns };
	int result = clickhouse_try(db, prune, &pruning, err);

	free(pruning.days);
	return result;
}
