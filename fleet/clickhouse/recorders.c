#include "fleet/clickhouse/recorders.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "fleet/clickhouse/attempt.h"
#include "fleet/clickhouse/schema.h"
#include "fleet/clickhouse/shards.h"

static int put_report(struct clickhouse *db, void *context, struct error *err)
{
	struct recorder_status *status = context;
	struct sql rows = { 0 };
	struct statement insert = { .rows = &rows };
	int result;

	if (shards_announce(db, status->name, err))
		return -1;
	status->shard = db->own_shard;
	columns_write(recorder_columns, status, &rows);
	sql_add(&insert.sql, "INSERT INTO %s.recorders (", db->quoted);
	columns_list(recorder_columns, COLUMNS_TO_INSERT, &insert.sql);
	sql_add(&insert.sql, ")");
	result = statement_run(db, &insert, err);
	free(rows.text);
	return result;
}

int clickhouse_report(struct clickhouse *db, const char *recorder,
		      const struct recorder_report *report, struct error *err)
{
	struct recorder_status status = { .report = *report };

	snprintf(status.name, sizeof(status.name), "%s", recorder);
	return clickhouse_try(db, put_report, &status, err);
}

struct recorders_to_list {
	const char *recorder;
	bool with_sums;
	struct recorder_list *list;
};

/* Finds the recorder, or adds it in its place. Rows come in order, so that is mostly the end. */
static struct recorder_status *place_of(struct recorder_list *list, const char *name,
					struct error *err)
{
	size_t low = 0, high = list->count;

	while (low < high) {
		size_t middle = (low + high) / 2;
		int order = strcmp(list->all[middle].name, name);

		if (!order)
			return &list->all[middle];
		if (order < 0)
			low = middle + 1;
		else
			high = middle;
	}
	if (!ARRAY_RESERVE(list->all, list->capacity, list->count + 1)) {
		error_set(err, ENOMEM, NULL, "cannot list the recorders");
		return NULL;
	}
	memmove(list->all + low + 1, list->all + low, (list->count++ - low) * sizeof(*list->all));
	list->all[low] = (struct recorder_status){ 0 };
	snprintf(list->all[low].name, sizeof(list->all[low].name), "%s", name);
	return &list->all[low];
}

/* A recorder that moved has a report on each shard, and the latest comes last. */
static int take_report(void *context, struct answer_row *row, struct error *err)
{
	const struct recorders_to_list *job = context;
	struct recorder_status status = { 0 }, *place;

	columns_read(recorder_columns, row, &status);
	if (!(place = place_of(job->list, status.name, err)))
		return -1;
	*place = status;
	return 0;
}

static int take_unreachable(void *context, struct answer_row *row, struct error *err)
{
	const struct recorders_to_list *job = context;
	char name[RECORDER_NAME_MAX + 1];
	struct recorder_status *place;
	unsigned shard;

	answer_take_text(row, name, sizeof(name));
	shard = (unsigned)answer_take_number(row);
	if (job->recorder && strcmp(name, job->recorder) != 0)
		return 0;
	if (!(place = place_of(job->list, name, err)))
		return -1;
	place->is_unreachable = true;
	place->shard = shard;
	return 0;
}

static int take_sums(void *context, struct answer_row *row, struct error *err)
{
	const struct recorders_to_list *job = context;
	char name[RECORDER_NAME_MAX + 1];
	struct recorder_status *place;
	struct shipped_sums sums;
	bool has_flows;

	answer_take_text(row, name, sizeof(name));
	has_flows = answer_take_number(row);
	sums.files = answer_take_number(row);
	sums.bytes = answer_take_number(row);
	sums.records = answer_take_number(row);
	sums.first_ns = answer_take_number(row);
	sums.last_ns = answer_take_number(row);
	sums.packets = answer_take_number(row);
	sums.lost_packets = answer_take_number(row);
	sums.damaged_files = answer_take_number(row);
	sums.lost_files = answer_take_number(row);
	if (!(place = place_of(job->list, name, err)))
		return -1;
	*(has_flows ? &place->flows : &place->captures) = sums;
	return 0;
}

/* Each output, stripe and queue reports all of its source's losses, so those are not added up. */
static int add_sums(struct clickhouse *db, struct recorders_to_list *job, struct error *err)
{
	struct statement select = { .visit = take_sums, .context = job, .may_be_slow = true };

	sql_add(&select.sql,
		"SELECT hex(recorder), has_flows, sum(files), sum(size), sum(flows), "
		"minIf(since, files > 0), max(until), sum(kept), max(missed), sum(damaged), "
		"sum(gone) "
		"FROM (SELECT recorder, has_flows, "
		"countIf(bitAnd(state, %d) != 0 AS is_present) AS files, "
		"sumIf(bytes, is_present) AS size, sumIf(records, is_present) AS flows, "
		"minIf(first_ns, is_present) AS since, maxIf(last_ns, is_present) AS until, "
		"sumIf(packets, is_present) AS kept, "
		"sumIf(lost, is_present AND lost != %" PRIu64 ") AS missed, "
		"countIf(state = %d) AS damaged, sumIf(lost_files, state = %d) AS gone "
		"FROM %s.files%s FINAL",
		SHIPPED_PRESENT, LOSS_UNKNOWN, SHIPPED_DAMAGED, SHIPPED_LOST, db->quoted,
		clickhouse_suffix(db));
	if (job->recorder)
		sql_add_text(&select.sql, " WHERE recorder = ", job->recorder);
	sql_add(&select.sql,
		" GROUP BY recorder, has_flows, series, extract(name, '-q([0-9]+)[.][a-z.]+$')) "
		"GROUP BY recorder, has_flows ORDER BY recorder");
	return statement_run(db, &select, err);
}

static int list_recorders(struct clickhouse *db, void *context, struct error *err)
{
	struct recorders_to_list *job = context;
	struct statement select = { .visit = take_report, .context = job };

	job->list->count = 0;
	sql_add(&select.sql, "SELECT ");
	columns_list(recorder_columns, COLUMNS_TO_SELECT, &select.sql);
	sql_add(&select.sql, " FROM %s.recorders%s FINAL", db->quoted, clickhouse_suffix(db));
	if (job->recorder)
		sql_add_text(&select.sql, " WHERE recorder = ", job->recorder);
	sql_add(&select.sql, " ORDER BY recorder, heard_ns");
	if (statement_run(db, &select, err) || (job->with_sums && add_sums(db, job, err)))
		return -1;
	return shards_visit_lacking(db, take_unreachable, job, err);
}

int clickhouse_recorders(struct clickhouse *db, const char *recorder, bool with_sums,
			 struct recorder_list *list, struct error *err)
{
	struct recorders_to_list job = { recorder, with_sums, list };

	if (!clickhouse_try(db, list_recorders, &job, err))
		return 0;
	list->count = 0;
	return -1;
}
