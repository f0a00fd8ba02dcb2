#include "engine/flows/plan.h"

#include <stdlib.h>

#include "base/array.h"

/* A time for which one flow output has every packet of its recording. */
struct complete_run {
	const struct stored_file *last_file;
	unsigned output_number;
	struct time_span span;
};

struct complete_runs {
	struct complete_run *all;
	size_t count, capacity;
};

/* One queue's file says nothing of the other queues. */
static bool is_complete(const struct stored_file *file)
{
	return file->has_sidecar && file->sidecar.scope.every_packet && !file->sidecar.lost &&
	       file->sidecar.bytes == file->bytes && file->name.queue == QUEUE_ALL;
}

/* Any other gap may be a reload that took the output away for a while. */
static bool follows_rotation(const struct stored_file *file, const struct stored_file *last)
{
	if (file->output_number != last->output_number || !same_recording(file, last) ||
	    file->name.sequence != last->name.sequence + 1)
		return false;
	return file->sidecar.scope.continues ||
	       file->span.first_ns / FLOW_MINUTE_NS == last->span.last_ns / FLOW_MINUTE_NS + 1;
}

static int compare_owners(const struct complete_run *a, const struct complete_run *b)
{
	int order = COMPARE(a->output_number, b->output_number);

	order = order ?: COMPARE(a->last_file->device, b->last_file->device);
	return order ?: COMPARE(a->last_file->inode, b->last_file->inode);
}

static int compare_starts(const void *left, const void *right)
{
	const struct complete_run *a = left, *b = right;

	return compare_owners(a, b) ?: COMPARE(a->span.first_ns, b->span.first_ns);
}

/* Joins the runs that overlap or touch, as after a clock was set back, so that one has any time. */
static void sort_runs(struct complete_runs *runs)
{
	size_t kept = 0;

	if (runs->count)
		qsort(runs->all, runs->count, sizeof(*runs->all), compare_starts);
	for (size_t i = 0; i < runs->count; i++) {
		struct complete_run *run = &runs->all[i], *last = &runs->all[kept - !!kept];

		if (kept && !compare_owners(last, run) &&
		    run->span.first_ns - !!run->span.first_ns <= last->span.last_ns)
			last->span.last_ns = MAX(last->span.last_ns, run->span.last_ns);
		else
			runs->all[kept++] = *run;
	}
	runs->count = kept;
}

static bool find_runs(struct complete_runs *runs, const struct catalog *catalog)
{
	for (size_t i = 0; i < catalog->flow_count; i++) {
		const struct stored_file *file = &catalog->files[i];
		struct complete_run *run = runs->count ? &runs->all[runs->count - 1] : NULL;

		if (!file->is_wanted || !is_complete(file))
			continue;
		if (run && follows_rotation(file, run->last_file)) {
			run->last_file = file;
			run->span.last_ns = MAX(run->span.last_ns, file->span.last_ns);
		} else if (!ARRAY_APPEND(runs->all, runs->count, runs->capacity,
					 (struct complete_run){ file, file->output_number,
								file->span })) {
			return false;
		}
	}
	sort_runs(runs);
	return true;
}

static int compare_times(const void *left, const void *right)
{
	const struct complete_run *a = left, *b = right;

	return compare_owners(a, b)
		       ?: (a->span.first_ns > b->span.last_ns) -
				  (a->span.last_ns < b->span.first_ns);
}

/* Of that output in the file's recording, or NULL. */
static const struct complete_run *run_at(const struct complete_runs *runs,
					 const struct stored_file *file, unsigned output_number,
					 uint64_t time_ns)
{
	struct complete_run key = { file, output_number, { time_ns, time_ns } };

	return file->inode ? bsearch(&key, runs->all, runs->count, sizeof(key), compare_times)
			   : NULL;
}

/* Cuts off the ends of the span that other outputs have. Of two complete ones, the first stays. */
static struct time_span left_over(const struct complete_runs *runs, const struct stored_file *file,
				  struct time_span span)
{
	unsigned outputs = runs->count ? runs->all[runs->count - 1].output_number + 1 : 0;
	const struct complete_run *run;

	if (file->has_flows)
		outputs = MIN(outputs, file->output_number);
	for (unsigned i = 0; i < outputs && !time_span_is_empty(span); i++) {
		if ((run = run_at(runs, file, i, span.first_ns)))
			span.first_ns = run->span.last_ns + 1;
		if (!time_span_is_empty(span) && (run = run_at(runs, file, i, span.last_ns)))
			span.last_ns = run->span.first_ns - 1;
	}
	return span;
}

static bool add_shared(struct flow_plan *plan, struct time_span span)
{
	const struct time_span *earlier;

	while ((earlier = minutes_find(&plan->recorded, span))) {
		if (!minutes_add(&plan->shared, time_span_within(span, *earlier)))
			return false;
		if (earlier->last_ns >= span.last_ns)
			break;
		span.first_ns = earlier->last_ns + 1;
	}
	return true;
}

/* A minute's records are compared as a whole, so a file is left out only for whole minutes. */
static bool choose_flow_files(struct flow_plan *plan, struct catalog *catalog,
			      const struct complete_runs *runs)
{
	struct stored_file *files = catalog->files;
	bool fits = true;

	for (size_t i = 0, first = 0; fits && i < catalog->flow_count; i++) {
		struct time_span span = time_span_rounded(files[i].span);

		files[i].is_wanted &= !time_span_is_empty(left_over(runs, &files[i], span));
		if (files[i].is_wanted)
			fits = add_shared(plan, span);
		if (i + 1 < catalog->flow_count &&
		    files[i + 1].output_number == files[i].output_number)
			continue;
		for (; fits && first <= i; first++)
			fits = !files[first].is_wanted ||
			       minutes_add(&plan->recorded, files[first].span);
	}
	return fits;
}

static bool share_minute(struct flow_plan *plan, uint64_t edge_ns)
{
	return !(edge_ns % FLOW_MINUTE_NS) ||
	       minutes_add(&plan->shared, (struct time_span){ edge_ns, edge_ns });
}

int flow_plan_make(struct flow_plan *plan, struct catalog *catalog, struct time_window window,
		   struct error *err)
{
	struct time_span asked = time_span_of(window), minutes = time_span_rounded(asked);
	struct complete_runs runs = { 0 };
	bool fits;

	for (size_t i = 0; i < catalog->flow_count; i++)
		catalog->files[i].is_wanted =
			!time_span_is_empty(time_span_within(catalog->files[i].span, minutes));
	/* Only the packets can divide a record that crosses the window's edge. */
	fits = find_runs(&runs, catalog) && choose_flow_files(plan, catalog, &runs) &&
	       share_minute(plan, window.from_ns) && share_minute(plan, window.to_ns);
	for (size_t i = catalog->flow_count; fits && i < catalog->count; i++) {
		const struct stored_file *file = &catalog->files[i];
		struct time_span left = left_over(&runs, file, time_span_within(file->span, asked));

		if (file->has_sidecar && !file->sidecar.packets)
			continue;
		plan->has_other_captures |= !file->output_length;
		fits = minutes_add(&plan->shared, left) &&
		       (!file->output_length || minutes_add(&plan->from_packets, left));
	}
	free(runs.all);
	return fits ? 0 : fail(err, ENOMEM, NULL, "cannot list the files");
}

bool flow_plan_choose_captures(const struct flow_plan *plan, struct catalog *catalog)
{
	bool any = false;

	for (size_t i = catalog->flow_count; i < catalog->count; i++)
		any |= catalog->files[i].is_wanted |=
			!catalog->files[i].output_length ||
			minutes_find(&plan->from_packets, catalog->files[i].span);
	return any;
}

void flow_plan_destroy(struct flow_plan *plan)
{
	free(plan->recorded.spans);
	free(plan->shared.spans);
	free(plan->from_packets.spans);
}
