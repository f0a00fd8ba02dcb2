#include "cli/flows/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/timestamp.h"
#include "base/units.h"
#include "cli/flows/print.h"
#include "cli/term/console.h"

int flows_check_form(const struct options *options, struct error *err)
{
	if (options->json && options->csv)
		return fail(err, 0, "leave out one of them",
			    "--json and --csv would both take standard output");
	return 0;
}

void flows_warn_of_reach(struct recorder_search of, struct time_span packets)
{
	const struct catalog *catalog = &of.search->catalog;
	const char *name = of.recorder ?: "", *colon = of.recorder ? ": " : "";
	bool reach_back = false, reach_on = false;
	char text[TIMESTAMP_TEXT_MAX];

	for (size_t i = 0; i < catalog->flow_count; i++) {
		const struct stored_file *file = &catalog->files[i];
		struct time_span span =
			time_span_within(file->span, time_span_of(of.search->window));

		if (!file->has_sidecar || time_span_is_empty(span))
			continue;
		reach_back |= span.first_ns / NS_PER_S < packets.first_ns / NS_PER_S;
		reach_on |= span.last_ns / NS_PER_S > packets.last_ns / NS_PER_S;
	}
	if (reach_back)
		console_warn(
			"%s%sthe flows before %s are left out, as there are no packets of them",
			name, colon, timestamp_format(packets.first_ns, text));
	if (reach_on)
		console_warn("%s%sthe flows after %s are left out, as there are no packets of them",
			     name, colon, timestamp_format(packets.last_ns, text));
}

/* Whether the search counts this capture's packets at a time that no flow file tells of. */
static bool is_only_source(const struct flow_search *search, const struct stored_file *capture)
{
	struct time_span span = time_span_within(capture->span, time_span_of(search->window));

	return !time_span_is_empty(span) && !(minutes_have(&search->plan.recorded, span.first_ns) &&
					      minutes_have(&search->plan.recorded, span.last_ns));
}

void flows_warn_of_cutoff(struct recorder_search of)
{
	const struct catalog *catalog = &of.search->catalog;
	uint64_t cutoff_bytes = 0;
	char size[QUANTITY_TEXT_MAX];

	for (size_t i = catalog->flow_count; i < catalog->count; i++) {
		const struct stored_file *file = &catalog->files[i];

		/* An open file has no sidecar, and is taken to be like the one before it. */
		if (file->has_sidecar || !file->output_length ||
		    (cutoff_bytes && strncmp(file->output, file[-1].output, file->output_length)))
			cutoff_bytes = file->sidecar.cutoff_bytes;
		if (!cutoff_bytes || !is_only_source(of.search, file))
			continue;
		console_warn("%s%s%s has only the first %sB of each flow, so longer ones may "
			     "count too little; a flows output counts every packet",
			     of.recorder ?: "", of.recorder ? ": " : "", file->path,
			     format_quantity((double)cutoff_bytes, size));
		return;
	}
}

static bool has_losses(const struct stored_file *file)
{
	return file->sidecar.holes || (file->sidecar.lost && file->sidecar.lost != LOSS_UNKNOWN);
}

void flows_warn_of_losses(const struct recorder_search *searches, size_t count)
{
	for (const struct recorder_search *it = searches; it < searches + count; it++) {
		const struct catalog *catalog = &it->search->catalog;
		const char *path = NULL;
		size_t files = 0;

		for (size_t i = 0; i < catalog->flow_count; i++)
			if (catalog->files[i].is_wanted && has_losses(&catalog->files[i]) &&
			    !files++)
				path = catalog->files[i].path;
		if (files)
			console_warn("%s%spackets were lost while %zu flow file%s being written, "
				     "first %s",
				     it->recorder ?: "", it->recorder ? ": " : "", files,
				     files == 1 ? " was" : "s were", path);
	}
}

static int compare_rows(const void *left, const void *right, void *order)
{
	const struct listed_flow *a = left, *b = right;

	return flow_rows_compare(a->row, b->row, *(enum flow_order *)order)
		       ?: strcmp(a->recorder, b->recorder);
}

/* The largest rows of all are among the largest of each recorder. */
static int list_rows(struct flow_listing *listing, const struct recorder_search *searches,
		     size_t count, uint64_t top, struct error *err)
{
	enum flow_order order = top || listing->by ? LARGEST_FIRST : EARLIEST_FIRST;
	size_t rows = 0;

	for (size_t i = 0; i < count; i++) {
		struct flow_totals *totals = &searches[i].search->totals;

		if (top)
			flow_totals_cut(totals, top);
		else
			flow_totals_sort(totals, order);
		rows += totals->count;
	}
	if (!(listing->rows = calloc(rows ?: 1, sizeof(*listing->rows))))
		return fail(err, ENOMEM, "narrow the filter or the time", "cannot hold the flows");
	for (const struct recorder_search *it = searches; it < searches + count; it++) {
		const struct flow_totals *totals = &it->search->totals;

		for (size_t i = 0; i < totals->count; i++)
			listing->rows[listing->count++] =
				(struct listed_flow){ &totals->rows[i], it->recorder };
		listing->count_in_all += totals->count + totals->rows_cut;
		listing->packets += totals->packets;
		listing->bytes += totals->bytes;
	}
	if (count > 1)
		qsort_r(listing->rows, rows, sizeof(*listing->rows), compare_rows, &order);
	listing->count = top ? MIN(rows, top) : rows;
	return 0;
}

static void warn_of_doubts(const struct recorder_search *searches, size_t count)
{
	bool may_count_twice = false;
	uint64_t crossing = 0;

	for (size_t i = 0; i < count; i++) {
		crossing += searches[i].search->crossing;
		may_count_twice |= searches[i].search->may_count_twice;
	}
	if (crossing)
		console_warn("%" PRIu64 " record%s counted whole, with up to a minute's packets "
			     "from outside the window; times at whole minutes cut none",
			     crossing, crossing == 1 ? " is" : "s are");
	if (may_count_twice)
		console_warn("some records are totals of several minutes, and were not compared "
			     "with the other files, which may hold the same packets");
}

int flows_report(const struct recorder_search *searches, size_t count,
		 const struct options *options, bool has_recorders, struct error *err)
{
	struct flow_listing listing = { .by = options->by, .has_recorders = has_recorders };

	if (list_rows(&listing, searches, count, options->top, err))
		return -1;
	flows_print(stdout, &listing,
		    options->json  ? FORM_JSON
		    : options->csv ? FORM_CSV
				   : FORM_TABLE);
	free(listing.rows);
	console_flush_output();
	warn_of_doubts(searches, count);
	if (!listing.count && options->capture.flows.count && !options->capture.decap.kinds)
		console_say("no flow has that ID; one inside a tunnel needs --decap all");
	return 0;
}
