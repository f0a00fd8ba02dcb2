#include "fleet/fetch/choice.h"

#include <errno.h>
#include <stdlib.h>

#include "base/array.h"
#include "capture/file/inventory.h"
#include "fleet/fetch/boxes.h"

/* Outputs that rotate at the same moment close their files within this of each other. */
#define CLOSING_SKEW_NS (2 * NS_PER_S)

/* A time for which one flow output has every packet of its recording. */
struct recorded_run {
	const struct shipped_file *last_file;
	struct time_span span;
};

struct recorder_times {
	struct recorded_run *runs; /* by their starts */
	size_t run_count, run_capacity;
	struct minutes possible; /* in which a sought packet may have come, despite the runs */
};

struct capture_choice {
	const struct shipped_files *list;
	struct time_window window;
	struct recorder_times *recorders;
	size_t recorder_count;
	struct recorder_times **recorder_of; /* by file */
	const struct shipped_file **asked;   /* room for the files of a query */
};

static int out_of_memory(struct error *err)
{
	return fail(err, ENOMEM, "narrow the time window", "cannot list the captures");
}

struct time_window choice_window(struct time_window asked)
{
	return (struct time_window){ asked.from_ns - MIN(asked.from_ns, 2 * FLOW_MINUTE_NS),
				     asked.to_ns ? asked.to_ns + 2 * FLOW_MINUTE_NS : 0 };
}

static bool is_of_one_queue(const struct shipped_file *file)
{
	const char *dash = strrchr(file->name, '-');

	return dash && dash[1] == 'q';
}

static bool is_complete(const struct shipped_file *file)
{
	return file->state == SHIPPED_WHOLE && file->series && file->has_sidecar &&
	       file->sidecar.scope.every_packet && !file->sidecar.lost && file->sidecar.packets &&
	       file->sidecar.bytes == file->bytes && !is_of_one_queue(file);
}

/* It was never meant to have every packet, so it casts no doubt on the files that were. */
static bool is_partial(const struct shipped_file *file)
{
	return file->has_sidecar && !file->sidecar.recovered &&
	       (!file->sidecar.scope.every_packet || is_of_one_queue(file));
}

/* Any other gap may be a reload that took the output away for a while. */
static bool follows_rotation(const struct shipped_file *file, const struct shipped_file *last)
{
	if (strcmp(file->series, last->series) != 0 || file->sequence != last->sequence + 1)
		return false;
	return file->sidecar.scope.continues ||
	       file->span.first_ns / FLOW_MINUTE_NS == last->span.last_ns / FLOW_MINUTE_NS + 1;
}

/* A late packet's record is in a later file, so one that lacks records spoils its own minutes. */
static bool note_flow_file(struct recorder_times *times, const struct shipped_file *file)
{
	struct recorded_run *run = times->run_count ? &times->runs[times->run_count - 1] : NULL;

	if (!is_complete(file))
		return is_partial(file) || minutes_add(&times->possible, file->span);
	if (!run || !follows_rotation(file, run->last_file))
		return ARRAY_APPEND(times->runs, times->run_count, times->run_capacity,
				    (struct recorded_run){ file, file->span });
	run->last_file = file;
	run->span.last_ns = MAX(run->span.last_ns, file->span.last_ns);
	return true;
}

static int compare_runs(const void *left, const void *right)
{
	return COMPARE(((const struct recorded_run *)left)->span.first_ns,
		       ((const struct recorded_run *)right)->span.first_ns);
}

static bool find_runs(struct capture_choice *choice)
{
	const struct shipped_file *files = choice->list->files;

	for (size_t i = 0; i < choice->list->count; i++) {
		choice->recorder_count +=
			!i || strcmp(files[i].recorder, files[i - 1].recorder) != 0;
		choice->recorder_of[i] = &choice->recorders[choice->recorder_count - 1];
		if (files[i].has_flows && !note_flow_file(choice->recorder_of[i], &files[i]))
			return false;
	}
	for (size_t i = 0; i < choice->recorder_count; i++)
		if (choice->recorders[i].run_count)
			qsort(choice->recorders[i].runs, choice->recorders[i].run_count,
			      sizeof(struct recorded_run), compare_runs);
	return true;
}

/* A series is an output's directory, and the outputs of one `rcap run` lie side by side. */
static bool is_of_same_recording(const struct shipped_file *capture,
				 const struct shipped_file *flows)
{
	size_t bytes = (size_t)(basename(flows->series) - flows->series);

	return capture->series && *capture->series && output_name_length(capture->name) &&
	       capture->has_sidecar && capture->sidecar.replay == flows->sidecar.replay &&
	       (size_t)(basename(capture->series) - capture->series) == bytes &&
	       !memcmp(capture->series, flows->series, bytes);
}

static struct time_span asked_span(const struct capture_choice *choice, size_t number)
{
	return time_span_within(choice->list->files[number].span, time_span_of(choice->window));
}

static bool is_candidate(const struct capture_choice *choice, size_t number)
{
	const struct shipped_file *file = &choice->list->files[number];

	return !file->has_flows && file->state & SHIPPED_PRESENT && file->url && *file->url &&
	       !time_span_is_empty(asked_span(choice, number));
}

/*
 * Of a candidate. One that was closed after the run may be from a clock that was set back, and have
 * its records in a file that is not shipped yet. One that was damaged is read, so that it is named.
 */
static bool is_ruled_out(const struct capture_choice *choice, size_t number)
{
	const struct shipped_file *capture = &choice->list->files[number];
	const struct recorder_times *times = choice->recorder_of[number];
	struct time_span span = asked_span(choice, number);
	size_t low = 0, high = times->run_count;
	const struct recorded_run *run;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (times->runs[middle].span.first_ns <= span.first_ns)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low || capture->state != SHIPPED_WHOLE || capture->sidecar.holes)
		return false;
	run = &times->runs[low - 1];
	return span.last_ns <= run->span.last_ns && is_of_same_recording(capture, run->last_file) &&
	       capture->modified_ns <= run->last_file->modified_ns + CLOSING_SKEW_NS &&
	       !minutes_find(&times->possible, span);
}

static int learn_tuple(void *ids, const struct found_record *found, struct error *err)
{
	(void)err;
	flow_ids_meet(ids, &found->record.tuple);
	return flow_ids_are_known(ids);
}

static int learn_tuples(struct capture_choice *choice, struct clickhouse *db, struct flow_ids *ids,
			struct error *err)
{
	struct flow_ids asked = *ids;
	struct record_query query = { .files = choice->asked,
				      .ids = &asked,
				      .sum = SUM_BY_TUPLE,
				      .visit = learn_tuple,
				      .context = ids };

	for (size_t i = 0; i < choice->list->count; i++)
		if (choice->list->files[i].has_flows &&
		    choice->list->files[i].state & SHIPPED_PRESENT)
			choice->asked[query.file_count++] = &choice->list->files[i];
	return ids->count && query.file_count ? clickhouse_records(db, &query, err) : 0;
}

static int note_minute(void *context, const struct found_record *found, struct error *err)
{
	struct capture_choice *choice = context;
	struct recorder_times *times = choice->recorder_of[found->file - choice->list->files];
	struct time_span span = { found->record.first_ns, found->record.last_ns };

	return minutes_add(&times->possible, span) ? 0 : out_of_memory(err);
}

static int find_minutes(struct capture_choice *choice, struct clickhouse *db,
			const struct flow_boxes *boxes, struct error *err)
{
	struct time_span minutes = time_span_rounded(time_span_of(choice->window));
	struct record_query query = { .files = choice->asked,
				      .spans = &minutes,
				      .span_count = 1,
				      .boxes = boxes->all,
				      .box_count = boxes->count,
				      .sum = SUM_BY_FILE_MINUTE,
				      .visit = note_minute,
				      .context = choice };
	bool is_of_use = false;

	for (size_t i = 0; i < choice->list->count; i++) {
		const struct shipped_file *file = &choice->list->files[i];

		if (file->has_flows && is_complete(file))
			choice->asked[query.file_count++] = file;
		is_of_use |= is_candidate(choice, i) && is_ruled_out(choice, i);
	}
	return is_of_use ? clickhouse_records(db, &query, err) : 0;
}

/* Returns whether is_ruled_out() can be trusted. A shard that has died gives no records. */
static bool search_records(struct capture_choice *choice, struct clickhouse *db,
			   const struct sought_packets *sought, struct daemon_config *config,
			   const struct notifier *notifier)
{
	unsigned lacking_before = 0;
	char text[ERROR_TEXT_MAX];
	struct flow_boxes boxes;
	struct error why;

	while (clickhouse_lacking_shard(db, lacking_before))
		lacking_before++;
	if (!learn_tuples(choice, db, &config->flows, &why)) {
		boxes_for_packets(&boxes, sought, config);
		if (!boxes.count)
			return false;
		if (!find_minutes(choice, db, &boxes, &why))
			return !clickhouse_lacking_shard(db, lacking_before);
	}
	notify(notifier, "searching the index of every capture, since the flow records failed: %s",
	       error_text(&why, text));
	return false;
}

static void choice_destroy(struct capture_choice *choice)
{
	for (size_t i = 0; i < choice->recorder_count; i++) {
		free(choice->recorders[i].runs);
		free(choice->recorders[i].possible.spans);
	}
	free(choice->recorders);
	free(choice->recorder_of);
	free(choice->asked);
}

int choice_make(struct fetch *fetch, struct clickhouse *db, const struct shipped_files *files,
		struct daemon_config *config, const struct notifier *notifier, struct error *err)
{
	struct capture_choice choice = {
		.list = files,
		.window = config->session.sources.window,
		.recorders = calloc(files->count + 1, sizeof(struct recorder_times)),
		.recorder_of = calloc(files->count + 1, sizeof(struct recorder_times *)),
		.asked = calloc(files->count + 1, sizeof(struct shipped_file *)),
	};
	int result = choice.recorders && choice.recorder_of && choice.asked && find_runs(&choice)
			     ? 0
			     : out_of_memory(err);
	bool narrows = !result && search_records(&choice, db, &fetch->sought, config, notifier);

	for (size_t i = 0; !result && i < files->count; i++)
		if (is_candidate(&choice, i) && !(narrows && is_ruled_out(&choice, i)))
			result = shipped_captures_add_file(&fetch->captures, &files->files[i], err);
	choice_destroy(&choice);
	return result;
}
