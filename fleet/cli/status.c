/* rcap fleet status: each recorder's newest data, lag and loss, as a table or as JSON lines. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/escape.h"
#include "base/timestamp.h"
#include "base/units.h"
#include "cli/term/console.h"
#include "engine/stats/stats.h"
#include "fleet/cli/commands.h"
#include "fleet/clickhouse/recorders.h"
#include "writer/file/loss_json.h"

enum { NAME_TEXT_BYTES = ESCAPE_GROWTH * RECORDER_NAME_MAX + 1, FIGURE_BYTES = TIMESTAMP_TEXT_MAX };

enum recorder_column {
	SHOWN_STATE,
	SHOWN_NEWEST,
	SHOWN_LAG, /* this and what follows is aligned to the right */
	SHOWN_BACKLOG,
	SHOWN_CAPTURES,
	SHOWN_RECORDS,
	SHOWN_LOST_PACKETS,
	SHOWN_LOST_FILES,
	SHOWN_COLUMNS,
};

struct recorder_row {
	const char *name;
	char cells[SHOWN_COLUMNS][FIGURE_BYTES];
};

static const struct recorder_row heading = {
	"RECORDER",
	{ "STATE", "NEWEST", "LAG", "BACKLOG", "CAPTURES", "RECORDS", "LOST PACKETS",
	  "LOST FILES" },
};

static const char *state_of(const struct recorder_status *recorder, uint64_t now_ns)
{
	const struct recorder_report *report = &recorder->report;

	if (recorder->is_unreachable)
		return "unreachable";
	if (!report->interval_ns)
		return "stopped";
	if (report_is_overdue(report, now_ns))
		return "silent";
	return *report->last_error ? "failing" : "shipping";
}

/* How far back closed files may be missing from the fleet, or TIME_NEVER if nothing is known. */
static uint64_t lag_ns_of(const struct recorder_status *recorder, uint64_t now_ns)
{
	const struct recorder_report *report = &recorder->report;
	uint64_t since_ns = now_ns;

	if (recorder->is_unreachable || !report->heard_ns)
		return TIME_NEVER;
	if (!report->interval_ns || report_is_overdue(report, now_ns))
		since_ns = MIN(since_ns, report->heard_ns);
	if (report->backlog_first_ns)
		since_ns = MIN(since_ns, report->backlog_first_ns);
	return now_ns - since_ns;
}

static uint64_t newest_ns_of(const struct recorder_status *recorder)
{
	return MAX(recorder->flows.last_ns, recorder->captures.last_ns);
}

static void word_lag(char cell[FIGURE_BYTES], uint64_t ns)
{
	uint64_t seconds = ns / NS_PER_S, minutes = seconds / 60, hours = minutes / 60;

	if (ns == TIME_NEVER)
		snprintf(cell, FIGURE_BYTES, "-");
	else if (minutes < 2)
		snprintf(cell, FIGURE_BYTES, "%" PRIu64 "s", seconds);
	else if (hours < 2)
		snprintf(cell, FIGURE_BYTES, "%" PRIu64 "m", minutes);
	else
		snprintf(cell, FIGURE_BYTES, "%" PRIu64 "%c", hours < 48 ? hours : hours / 24,
			 hours < 48 ? 'h' : 'd');
}

static void word_bytes(char cell[FIGURE_BYTES], uint64_t bytes)
{
	char text[QUANTITY_TEXT_MAX];

	snprintf(cell, FIGURE_BYTES, "%sB", format_quantity((double)bytes, text));
}

static void word_count(char cell[FIGURE_BYTES], uint64_t count)
{
	snprintf(cell, FIGURE_BYTES, "%" PRIu64, count);
}

static struct recorder_row row_of(const struct recorder_status *recorder, uint64_t now_ns)
{
	const struct shipped_sums *flows = &recorder->flows, *captures = &recorder->captures;
	struct recorder_row row = { .name = recorder->name };

	for (int i = 0; i < SHOWN_COLUMNS; i++)
		row.cells[i][0] = '-';
	snprintf(row.cells[SHOWN_STATE], FIGURE_BYTES, "%s", state_of(recorder, now_ns));
	if (recorder->is_unreachable)
		return row;
	if (newest_ns_of(recorder))
		timestamp_format(newest_ns_of(recorder), row.cells[SHOWN_NEWEST]);
	word_lag(row.cells[SHOWN_LAG], lag_ns_of(recorder, now_ns));
	word_bytes(row.cells[SHOWN_BACKLOG], recorder->report.backlog_bytes);
	word_bytes(row.cells[SHOWN_CAPTURES], captures->bytes);
	word_count(row.cells[SHOWN_RECORDS], flows->records);
	/* A packet that the source lost is missing from both kinds of file. */
	word_count(row.cells[SHOWN_LOST_PACKETS], MAX(flows->lost_packets, captures->lost_packets));
	word_count(row.cells[SHOWN_LOST_FILES], flows->lost_files + captures->lost_files);
	return row;
}

static void widen(int widths[1 + SHOWN_COLUMNS], const struct recorder_row *row)
{
	char name[NAME_TEXT_BYTES];

	widths[0] = MAX(widths[0], escape_for_column(row->name, name, sizeof(name)));
	for (int i = 0; i < SHOWN_COLUMNS; i++)
		widths[1 + i] = MAX(widths[1 + i], (int)strlen(row->cells[i]));
}

static void print_row(const int widths[1 + SHOWN_COLUMNS], const struct recorder_row *row)
{
	char name[NAME_TEXT_BYTES];
	int padding = widths[0] - escape_for_column(row->name, name, sizeof(name));

	printf("%s%*s", name, padding, "");
	for (int i = 0; i < SHOWN_COLUMNS; i++)
		printf("  %*s", i < SHOWN_LAG ? -widths[1 + i] : widths[1 + i], row->cells[i]);
	putchar('\n');
}

static void print_remarks(const struct recorder_status *recorder)
{
	uint64_t damaged = recorder->flows.damaged_files + recorder->captures.damaged_files;
	uint64_t unreadable = recorder->report.unreadable_files;

	if (recorder->is_unreachable)
		return;
	if (*recorder->report.last_error)
		printf("  last error: %s\n", ESCAPED(recorder->report.last_error));
	if (damaged)
		printf("  %" PRIu64 " damaged file%s\n", damaged, plural(damaged));
	if (unreadable)
		printf("  %" PRIu64 " file%s that the shipper cannot read\n", unreadable,
		       plural(unreadable));
}

static void print_table(const struct recorder_list *list, uint64_t now_ns)
{
	int widths[1 + SHOWN_COLUMNS] = { 0 };
	struct recorder_row row;

	widen(widths, &heading);
	for (size_t i = 0; i < list->count; i++) {
		row = row_of(&list->all[i], now_ns);
		widen(widths, &row);
	}
	print_row(widths, &heading);
	for (size_t i = 0; i < list->count; i++) {
		row = row_of(&list->all[i], now_ns);
		print_row(widths, &row);
		print_remarks(&list->all[i]);
	}
}

static json_t *null_if_zero(uint64_t value)
{
	return value ? count_json(value) : json_null();
}

static json_t *sums_json(const struct shipped_sums *sums, const char *unit, uint64_t count)
{
	return json_pack("{so so so so so so so so}", "files", count_json(sums->files), "bytes",
			 count_json(sums->bytes), unit, count_json(count), "first_ns",
			 null_if_zero(sums->first_ns), "last_ns", null_if_zero(sums->last_ns),
			 "lost_packets", count_json(sums->lost_packets), "lost_files",
			 count_json(sums->lost_files), "damaged_files",
			 count_json(sums->damaged_files));
}

/* Of a recorder that is unreachable there are no figures, and zeroes would look like good news. */
static json_t *recorder_json(const struct recorder_status *recorder, uint64_t now_ns)
{
	const struct recorder_report *report = &recorder->report;
	const struct shipped_sums *flows = &recorder->flows, *captures = &recorder->captures;
	uint64_t lag_ns = lag_ns_of(recorder, now_ns);
	const struct {
		const char *key;
		json_t *value;
	} facts[] = {
		{ "host", name_json(report->host) },
		{ "heard_ns", null_if_zero(report->heard_ns) },
		{ "newest_ns", null_if_zero(newest_ns_of(recorder)) },
		{ "lag_ns", lag_ns == TIME_NEVER ? json_null() : count_json(lag_ns) },
		{ "backlog_files", count_json(report->backlog_files) },
		{ "backlog_bytes", count_json(report->backlog_bytes) },
		{ "unreadable_files", count_json(report->unreadable_files) },
		{ "keep_ns", null_if_zero(report->keep_ns) },
		{ "last_error", *report->last_error ? name_json(report->last_error) : json_null() },
		{ "flows", sums_json(flows, "records", flows->records) },
		{ "captures", sums_json(captures, "packets", captures->packets) },
	};
	json_t *json =
		json_pack("{so ss so}", "recorder", name_json(recorder->name), "state",
			  state_of(recorder, now_ns), "shard", null_if_zero(recorder->shard));
	int failed = 0;

	for (size_t i = 0; i < ARRAY_SIZE(facts); i++) {
		failed |= json_object_set(json, facts[i].key,
					  recorder->is_unreachable ? json_null() : facts[i].value);
		json_decref(facts[i].value);
	}
	if (failed)
		json_decref(json);
	return failed ? NULL : json;
}

static int print_json(const struct recorder_list *list, uint64_t now_ns, struct error *err)
{
	for (size_t i = 0; i < list->count; i++) {
		json_t *json = recorder_json(&list->all[i], now_ns);

		if (!json)
			return fail(err, ENOMEM, NULL, "cannot list the recorders");
		json_dumpf(json, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
		putchar('\n');
		json_decref(json);
	}
	return 0;
}

static int show(struct clickhouse *db, bool as_json, struct error *err)
{
	struct recorder_list list = { 0 };
	int result = clickhouse_recorders(db, NULL, true, &list, err);

	tzset();
	if (!result && as_json)
		result = print_json(&list, clock_utc_ns(), err);
	else if (!result && list.count)
		print_table(&list, clock_utc_ns());
	if (!result && !list.count && !clickhouse_lacking_shard(db, 0))
		console_say("no recorder has shipped to this database");
	free(list.all);
	return result;
}

static int run(struct command_line *line)
{
	const char *url = line->flags['c'].value, *lack;
	int status = EXIT_SUCCESS;
	struct clickhouse *db;
	struct error err;

	if (line->word_count)
		return command_refuse(line, "status takes only flags");
	if (!url)
		return command_refuse(line, "status needs --clickhouse");
	if (!(db = clickhouse_open(url, CLICKHOUSE_READER, &err)))
		return console_error(&err);
	if (show(db, line->flags['j'].times, &err))
		status = console_error(&err);
	console_flush_output();
	for (unsigned i = 0; (lack = clickhouse_lacking_shard(db, i)); i++) {
		console_say("%s", lack);
		status = EXIT_FAILURE;
	}
	clickhouse_close(db);
	return status;
}

static const struct option flags[] = {
	{ "clickhouse", required_argument, NULL, 'c' },
	{ "help", no_argument, NULL, 'h' },
	{ "json", no_argument, NULL, 'j' },
	{ 0 },
};

const struct command fleet_command_status = {
	.usage = "Usage: rcap fleet status --clickhouse URL [--json]",
	.about = "Shows each recorder's state, newest data, lag and loss.\n"
		 "  --json  print a line of JSON for each recorder\n",
	.flags = flags,
	.run = run,
};
