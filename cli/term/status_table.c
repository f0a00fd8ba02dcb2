/*
 * Each table is a row of `sections`, which names a key of the JSON and says how to make its
 * columns. Rates come from two readings. If the tables do not fit the screen, each is cut to the
 * same number of rows, and keeps those that matter most.
 */
#include "cli/term/status_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/escape.h"
#include "base/net/loss.h"
#include "base/text_file.h"
#include "base/units.h"
#include "engine/stage/counts.h"

enum { COLUMNS_MAX = 14, CELL_BYTES = 1024, LINE_BYTES = 4096, HEADLINE_LINES = 2 };
enum { EXACT_COUNT_MAX = 9999999 };

enum cell_kind {
	CELL_TEXT,
	CELL_KEY, /* the row's name or number */
	CELL_STATE,
	CELL_RULE,
	CELL_COUNT, /* this and what follows is aligned to the right */
	CELL_LOSS,
	CELL_RARE_LOSS, /* its column is left out while there has been none */
	CELL_LOSS_RATE,
	CELL_RATE,
	CELL_BIT_RATE,
	CELL_BYTES_HELD,
	CELL_OUTPUT_LOSS,
};

struct status_column {
	const char *heading;
	enum cell_kind kind;
	const char *key, *added_key; /* with no key, the row is itself the figure */
};

struct section {
	const char *key;
	const char *activity; /* the key that says how busy a row is */
	struct status_column columns[COLUMNS_MAX];
};

static const struct section sections[] = {
	{ "sources",
	  NULL,
	  { { "SOURCE", CELL_TEXT, "name", NULL },
	    { "BACKEND", CELL_TEXT, "backend", NULL },
	    { "STATE", CELL_STATE, "attached", NULL },
	    { "LOST/S", CELL_LOSS_RATE, "lost", NULL },
	    { "LOST", CELL_LOSS, "lost", NULL },
	    { "IF DROPPED", CELL_RARE_LOSS, "interface_dropped", NULL },
	    { "OUTAGES", CELL_RARE_LOSS, "outages", NULL } } },
	{ "queues",
	  "matched",
	  { { "QUEUE", CELL_KEY, NULL, NULL },
	    { "CPU", CELL_COUNT, "cpu", NULL },
	    { "PKT/S", CELL_RATE, "matched", "unmatched" },
	    { "PACKETS", CELL_COUNT, "matched", "unmatched" },
	    { "MATCHED", CELL_COUNT, "matched", NULL },
	    { "LOST/S", CELL_LOSS_RATE, "lost", NULL },
	    { "LOST", CELL_LOSS, "lost", NULL } } },
	{ "outputs",
	  "matched",
	  { { "OUTPUT", CELL_KEY, NULL, NULL },
	    { "PKT/S", CELL_RATE, "matched", NULL },
	    { "BIT/S", CELL_BIT_RATE, "bytes", NULL },
	    { "MATCHED", CELL_COUNT, "matched", NULL },
	    { "WRITTEN", CELL_COUNT, "written", NULL },
	    { "CUT OFF", CELL_RARE_LOSS, "cut_off", NULL },
	    { "HELD", CELL_RARE_LOSS, "held", NULL },
	    { "EXPIRED", CELL_RARE_LOSS, "expired", NULL },
	    { "FIRED", CELL_RARE_LOSS, "fired", NULL },
	    { "UNTRACKED", CELL_RARE_LOSS, "cutoff_untracked", NULL },
	    { "ENDED EARLY", CELL_RARE_LOSS, "flows_ended_early", NULL },
	    { "LOST/S", CELL_LOSS_RATE, "lost", NULL },
	    { "LOST", CELL_LOSS, "lost", NULL },
	    { "ON DISK", CELL_BYTES_HELD, "files", NULL } } },
	{ "targets", /* see with_targets() */
	  "matched",
	  { { "FEED AND TARGET", CELL_KEY, NULL, NULL },
	    { "PKT/S", CELL_RATE, "matched", NULL },
	    { "BIT/S", CELL_BIT_RATE, "bytes", NULL },
	    { "MATCHED", CELL_COUNT, "matched", NULL },
	    { "WRITTEN", CELL_COUNT, "written", NULL },
	    { "LOST/S", CELL_LOSS_RATE, "lost", NULL },
	    { "LOST", CELL_LOSS, "lost", NULL } } },
	{ "unbudgeted",
	  "bytes",
	  { { "IN NO BUDGET", CELL_TEXT, "directory", NULL },
	    { "FILES", CELL_COUNT, "files", NULL },
	    { "ON DISK", CELL_BYTES_HELD, NULL, NULL } } },
	{ "counters",
	  NULL,
	  { { "COUNTER", CELL_KEY, NULL, NULL },
	    { "PKT/S", CELL_RATE, NULL, NULL },
	    { "PACKETS", CELL_COUNT, NULL, NULL } } },
	{ "rules",
	  "hits",
	  { { "LINE", CELL_COUNT, "line", NULL },
	    { "HITS/S", CELL_RATE, "hits", NULL },
	    { "HITS", CELL_COUNT, "hits", NULL },
	    { "OUTPUT LOST", CELL_OUTPUT_LOSS, "name", NULL },
	    { "RULE", CELL_RULE, NULL, NULL } } },
};

struct row {
	json_t *now, *before;
	const char *name; /* NULL in an array */
	size_t index;
	double ranks[3]; /* what decides if it is shown: loss, then rate, then total */
};

struct status_report {
	json_t *now, *before;
	double seconds; /* between the two */
	const struct status_view *view;
};

/* Figures are negative when unknown. */
#define UNKNOWN (-1.0)

/* An object stands for the sum of what is known in it. */
static double figure(json_t *json, const char *key)
{
	json_t *value = key ? json_object_get(json, key) : json, *part;
	double sum = 0;
	const char *name;

	if (!json_is_object(value) || !key)
		return json_is_number(value) ? json_number_value(value) : UNKNOWN;
	json_object_foreach(value, name, part)
		sum += json_number_value(part);
	return sum;
}

static double column_figure(json_t *json, const struct status_column *column)
{
	return figure(json, column->key) +
	       (column->added_key ? figure(json, column->added_key) : 0);
}

static double rate(const struct status_report *report, double now, double before)
{
	return before < 0 || now < 0 ? UNKNOWN : MAX(now - before, 0) / report->seconds;
}

static const char *text_of(json_t *json, const char *key)
{
	const char *text = json_string_value(json_object_get(json, key));

	return text ? text : "";
}

static const char *word_quantity(char *cell, double value, const char *unit)
{
	char text[QUANTITY_TEXT_MAX];
	int bytes = snprintf(cell, CELL_BYTES, "%s%s",
			     value < 0 ? "-" : format_quantity(value, text), value < 0 ? "" : unit);

	if (cell[bytes - 1] == ' ')
		cell[bytes - 1] = '\0';
	return cell;
}

static const char *word_count(char *cell, double count)
{
	if (count < 0 || count > EXACT_COUNT_MAX)
		return word_quantity(cell, count, "");
	snprintf(cell, CELL_BYTES, "%.0f", count);
	return cell;
}

/* Whether a key such as "lost_at_least" is true. */
static bool has_mark(json_t *json, const char *key, const char *mark)
{
	char name[64];

	snprintf(name, sizeof(name), "%s_%s", key, mark);
	return json_is_true(json_object_get(json, name));
}

static struct loss_count loss_at(json_t *json, const char *key)
{
	return (struct loss_count){ (uint64_t)MAX(figure(json, key), 0),
				    has_mark(json, key, "at_least"),
				    has_mark(json, key, "shared") };
}

static const char *word_loss(char *cell, struct loss_count loss)
{
	if (loss.at_least || loss.shared)
		return loss_count_text(loss, cell);
	return word_count(cell, (double)loss.packets);
}

static const char *word_rule(char *cell, json_t *rule)
{
	const char *name = text_of(rule, "name"), *filter = text_of(rule, "filter");

	snprintf(cell, CELL_BYTES, "%s%s%s%s: %s", text_of(rule, "action"), *name ? " " : "", name,
		 json_is_true(json_object_get(rule, "stop")) ? " stop" : "",
		 *filter ? filter : "any");
	return cell;
}

static double output_loss(const struct status_report *report, json_t *rule)
{
	json_t *outputs = json_object_get(report->now, "outputs");

	if (!strcmp(text_of(rule, "action"), "count"))
		return UNKNOWN;
	return figure(json_object_get(outputs, text_of(rule, "name")), "lost");
}

static const char *word_raw_cell(char cell[CELL_BYTES], const struct status_report *report,
				 const struct row *row, const struct status_column *column)
{
	json_t *value = column->key ? json_object_get(row->now, column->key) : NULL;
	double now = column_figure(row->now, column);
	double per_second = rate(report, now, column_figure(row->before, column));

	switch (column->kind) {
	case CELL_TEXT:
		return text_of(row->now, column->key);
	case CELL_KEY:
		return row->name ? row->name : word_count(cell, (double)row->index);
	case CELL_STATE:
		return !value ? "-" : json_is_true(value) ? "attached" : "waiting";
	case CELL_RULE:
		return word_rule(cell, row->now);
	case CELL_COUNT:
		return word_count(cell, now);
	case CELL_LOSS:
	case CELL_RARE_LOSS:
		return value ? word_loss(cell, loss_at(row->now, column->key)) : "-";
	case CELL_LOSS_RATE:
		if (!now && has_mark(row->now, column->key, "at_least"))
			per_second = UNKNOWN;
		return word_quantity(cell, per_second, "");
	case CELL_RATE:
		return word_quantity(cell, per_second, "");
	case CELL_BIT_RATE:
		return word_quantity(cell, 8 * per_second, "");
	case CELL_BYTES_HELD:
		return word_quantity(cell, figure(column->key ? value : row->now, "bytes"), "B");
	default:
		return word_count(cell, output_loss(report, row->now));
	}
}

/* Cells have users' text in them, and none of that may steer the terminal. */
static const char *word_cell(char cell[CELL_BYTES], const struct status_report *report,
			     const struct row *row, const struct status_column *column)
{
	char raw[CELL_BYTES];

	return escape_text(word_raw_cell(raw, report, row, column), cell, CELL_BYTES);
}

static void print_line(const struct status_view *view, const char *line)
{
	const char *next = line;

	for (size_t used = 0; *line; line = next) {
		used += text_next(&next) < 0x1100 ? 1 : 2; /* columns, at most */
		if (used > view->columns)
			break;
		fwrite(line, 1, (size_t)(next - line), stdout);
	}
	fputs(view->redraws ? "\033[K\n" : "\n", stdout);
}

/* With no row, the headings. */
static void print_row(const struct status_report *report, const struct status_column *columns,
		      const int *widths, const struct row *row)
{
	char line[LINE_BYTES] = "", cell[CELL_BYTES];
	size_t used = 0;

	for (unsigned i = 0; i < COLUMNS_MAX && columns[i].heading && used < sizeof(line); i++) {
		int width = columns[i].kind == CELL_RULE   ? 0
			    : columns[i].kind < CELL_COUNT ? -widths[i]
							   : widths[i];

		if (!widths[i])
			continue;
		used += (size_t)snprintf(
			line + used, sizeof(line) - used, "%s%*s", i ? "  " : "", width,
			row ? word_cell(cell, report, row, &columns[i]) : columns[i].heading);
	}
	print_line(report->view, line);
}

static void print_rows(const struct status_report *report, const struct status_column *columns,
		       const struct row *rows, size_t count)
{
	int widths[COLUMNS_MAX] = { 0 };
	char cell[CELL_BYTES];

	for (unsigned i = 0; i < COLUMNS_MAX && columns[i].heading; i++) {
		/* Room for any rate, so that columns stand still from one second to the next. */
		size_t width = MAX(strlen(columns[i].heading), i ? strlen("1.25 M") : 0);
		bool is_shown = columns[i].kind != CELL_RARE_LOSS;

		for (const struct row *row = rows; row < rows + count; row++) {
			width = MAX(width, strlen(word_cell(cell, report, row, &columns[i])));
			is_shown = is_shown || loss_count_shown(loss_at(row->now, columns[i].key));
		}
		widths[i] = is_shown ? (int)width : 0;
	}
	print_row(report, columns, widths, NULL);
	for (const struct row *row = rows; row < rows + count; row++)
		print_row(report, columns, widths, row);
}

static int by_index(const void *left, const void *right)
{
	const struct row *a = left, *b = right;

	return COMPARE(a->index, b->index);
}

static int by_ranks(const void *left, const void *right)
{
	const struct row *a = left, *b = right;

	for (size_t i = 0; i < ARRAY_SIZE(a->ranks); i++)
		if (a->ranks[i] != b->ranks[i])
			return a->ranks[i] > b->ranks[i] ? -1 : 1;
	return by_index(a, b);
}

static size_t count_rows(const struct status_report *report, const struct section *section)
{
	json_t *json = json_object_get(report->now, section->key);

	return json_array_size(json) + json_object_size(json);
}

static double count_reloads(json_t *stats)
{
	return figure(json_object_get(stats, "reloads"), "succeeded");
}

static void list_rows(const struct status_report *report, const struct section *section,
		      struct row *rows)
{
	json_t *now = json_object_get(report->now, section->key), *value;
	json_t *before = json_object_get(report->before, section->key);
	size_t count = 0, index;
	const char *name;

	/* Rules are paired by their position, which a reload changes. */
	if (!strcmp(section->key, "rules") &&
	    count_reloads(report->now) != count_reloads(report->before))
		before = NULL;
	json_array_foreach(now, index, value)
		rows[count++] =
			(struct row){ .now = value, .before = json_array_get(before, index) };
	json_object_foreach(now, name, value)
		rows[count++] = (struct row){ .now = value,
					      .before = json_object_get(before, name),
					      .name = name };
	for (struct row *row = rows; row < rows + count; row++) {
		double activity = figure(row->now, section->activity);

		row->index = (size_t)(row - rows);
		row->ranks[0] = figure(row->now, "lost");
		row->ranks[1] = rate(report, activity, figure(row->before, section->activity));
		row->ranks[2] = activity;
	}
}

/* Of too many rows, it shows those that lose packets and then the busiest. */
static int print_section(const struct status_report *report, const struct section *section,
			 size_t rows_max)
{
	size_t count = count_rows(report, section), shown = count;
	struct row *rows = calloc(count + 1, sizeof(*rows));
	char line[LINE_BYTES];

	if (!rows)
		return -1;
	list_rows(report, section, rows);
	if (count > rows_max) {
		shown = rows_max - 1;
		qsort(rows, count, sizeof(*rows), by_ranks);
		qsort(rows, shown, sizeof(*rows), by_index);
	}
	print_line(report->view, "");
	print_rows(report, section->columns, rows, shown);
	if (shown < count) {
		snprintf(line, sizeof(line), "... and %zu more %s; rcap status --all lists them",
			 count - shown, section->key);
		print_line(report->view, line);
	}
	free(rows);
	return 0;
}

static void add_loss(char line[LINE_BYTES], const char *name, struct loss_count loss, bool always)
{
	size_t used = strlen(line);
	char cell[CELL_BYTES];

	if (always || loss_count_shown(loss))
		snprintf(line + used, LINE_BYTES - used, "  %s %s", name, word_loss(cell, loss));
}

/* The recording's, and then each other kind that there has been. */
static void add_losses(char line[LINE_BYTES], json_t *now)
{
	struct loss_count recording = loss_at(now, "lost"), feeds = { 0 }, early = { 0 };
	const char *name;
	json_t *output;

	json_object_foreach(json_object_get(now, "outputs"), name, output) {
		loss_count_add(&early, loss_at(json_object_get(output, "files"), "removed_early"));
		loss_count_add(json_is_true(json_object_get(output, "feed")) ? &feeds : &recording,
			       loss_at(output, "lost"));
	}
	add_loss(line, "lost", recording, true);
	add_loss(line, "interface dropped", loss_at(now, "interface_dropped"), false);
	add_loss(line, "outages", loss_at(now, "outages"), false);
	add_loss(line, "RoCE unseen", loss_at(now, "roce_unseen"), false);
	add_loss(line, "feeds lost", feeds, false);
	add_loss(line, "files removed early", early, false);
	add_loss(line, "hook failures", loss_at(now, "hook_failures"), true);
	add_loss(line, "hooks missed", loss_at(now, "hooks_missed"), false);
}

/* Empty unless a stage has counted something. */
static const char *word_stages(char line[LINE_BYTES], json_t *now)
{
	*line = '\0';
	for (enum stage_count count = 0; count < STAGE_COUNTS; count++)
		add_loss(line, stage_count_names[count].key,
			 loss_at(now, stage_count_names[count].key), false);
	return line + strspn(line, " ");
}

static void print_headline(const struct status_report *report)
{
	json_t *now = report->now, *reloads = json_object_get(now, "reloads");
	uint64_t up_s = (uint64_t)json_integer_value(json_object_get(now, "elapsed_ms")) / 1000;
	char line[LINE_BYTES], cells[2][CELL_BYTES];

	snprintf(line, sizeof(line),
		 "up %" PRIu64 ":%02" PRIu64 ":%02" PRIu64 "  reloads %.0f%s  %s", up_s / 3600,
		 up_s / 60 % 60, up_s % 60, count_reloads(now),
		 json_is_true(json_object_get(reloads, "last_failed")) ? ", THE LAST ONE FAILED"
								       : "",
		 escape_text(text_of(now, "rules_file"), cells[0], CELL_BYTES));
	print_line(report->view, line);
	snprintf(line, sizeof(line), "seen %.16s  pkt/s %.16s",
		 word_count(cells[0], figure(now, "seen")),
		 word_quantity(cells[1],
			       rate(report, figure(now, "seen"), figure(report->before, "seen")),
			       ""));
	add_losses(line, now);
	print_line(report->view, line);
	if (*word_stages(line, now))
		print_line(report->view, word_stages(line, now));
}

static size_t count_lines(const struct status_report *report, size_t rows_max)
{
	char line[LINE_BYTES];
	size_t lines = HEADLINE_LINES + (*word_stages(line, report->now) != 0);

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		size_t rows = count_rows(report, &sections[i]);

		lines += rows ? 2 + MIN(rows, rows_max) : 0;
	}
	return lines;
}

/* Gathers the targets of all balanced feeds under one key, which makes them a table. */
static json_t *with_targets(json_t *stats)
{
	json_t *targets = json_object(), *output, *target;
	char key[LINE_BYTES];
	const char *name;
	size_t index;

	json_object_foreach(json_object_get(stats, "outputs"), name, output) {
		json_array_foreach(json_object_get(output, "targets"), index, target) {
			snprintf(key, sizeof(key), "%s %s", name, text_of(target, "name"));
			json_object_set(targets, key, target);
		}
	}
	json_object_set_new(stats, "targets", targets);
	return stats;
}

int status_table_print(json_t *now, json_t *before, const struct status_view *view)
{
	double seconds = (figure(now, "elapsed_ms") - figure(before, "elapsed_ms")) / 1000;
	bool same_run = seconds > 0 && figure(now, "started_ns") == figure(before, "started_ns");
	struct status_report report = { with_targets(now), same_run ? with_targets(before) : NULL,
					seconds, view };
	size_t rows_max = view->lines;

	while (rows_max > 2 && count_lines(&report, rows_max) > view->lines)
		rows_max--;
	print_headline(&report);
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		if (count_rows(&report, &sections[i]) &&
		    print_section(&report, &sections[i], rows_max))
			return -1;
	return 0;
}
