#include "engine/flows/search.h"

#include <limits.h>

/* Last, since a stored record knows which end began a flow even if that was long before. */
#define SOURCE_PACKETS UINT_MAX

static bool take(struct flow_search *search, const struct flow_record *record, unsigned source,
		 bool is_shared)
{
	if (search->has_failed)
		return false;
	if (is_shared) {
		search->has_failed =
			flow_overlap_add(&search->overlap, record, source, &search->failure);
	} else if (window_meets(search->window, record->first_ns, record->last_ns)) {
		search->crossing += record_crosses_edge(record, search->window);
		search->has_failed = flow_totals_add(&search->totals, record, &search->failure);
	}
	return !search->has_failed;
}

bool flow_search_take(struct flow_search *search, const struct stored_file *file,
		      const struct flow_record *record)
{
	struct flow_plan *plan = &search->plan;
	struct time_span span = { record->first_ns, record->last_ns };

	if (span.first_ns / FLOW_MINUTE_NS != span.last_ns / FLOW_MINUTE_NS) {
		search->may_count_twice |= search->catalog.count > 1;
		return take(search, record, file->output_number, false);
	}
	if (record_crosses_edge(record, search->window) && !minutes_add(&plan->from_packets, span))
		search->has_failed = fail(&search->failure, ENOMEM, NULL, "cannot hold the flows");
	return take(search, record, file->output_number,
		    minutes_have(&plan->shared, span.first_ns));
}

static int check(const struct flow_search *search, struct error *err)
{
	if (search->has_failed)
		*err = search->failure;
	return -search->has_failed;
}

int flow_search_plan(struct flow_search *search, struct error *err)
{
	if (flow_plan_make(&search->plan, &search->catalog, search->window, err))
		return -1;
	for (size_t i = 0; i < search->catalog.flow_count; i++)
		search->files_read += search->catalog.files[i].is_wanted;
	return 0;
}

int flow_search_choose_captures(struct flow_search *search, struct error *err)
{
	return check(search, err) ?: flow_plan_choose_captures(&search->plan, &search->catalog);
}

static bool take_scanned(void *search, const struct stored_file *file,
			 const struct flow_record *record)
{
	return flow_search_take(search, file, record);
}

int flow_search_read_files(struct flow_search *search, struct error *err)
{
	if (flow_search_plan(search, err))
		return -1;
	flow_scan_run(&(struct flow_scan){ &search->catalog, &search->filter, take_scanned, search,
					   &search->unread });
	return flow_search_choose_captures(search, err);
}

struct time_window flow_search_packet_window(const struct flow_search *search)
{
	const struct minutes *minutes = &search->plan.from_packets;
	struct time_span span = time_span_rounded(time_span_of(search->window));

	if (!search->files_read)
		return search->window;
	if (!search->plan.has_other_captures)
		span = (struct time_span){ minutes->spans[0].first_ns,
					   minutes->spans[minutes->count - 1].last_ns };
	return (struct time_window){ span.first_ns, span.last_ns + 1 };
}

bool flow_search_leaves_out(const void *context, const char *path)
{
	const struct flow_search *search = context;
	const struct stored_file *capture = catalog_capture(&search->catalog, path);

	if (capture)
		return search->files_read && !capture->is_wanted;
	return search->catalog.flow_count && is_flow_file(path);
}

static void take_metered(struct flow_search *search)
{
	unsigned count =
		record_filter_apply(&search->filter, search->metered, search->metered_count);
	const struct flow_plan *plan = &search->plan;

	search->metered_count = 0;
	for (const struct flow_record *it = search->metered; it < search->metered + count; it++)
		if (!search->files_read || plan->has_other_captures ||
		    minutes_have(&plan->from_packets, it->first_ns))
			take(search, it, SOURCE_PACKETS,
			     minutes_have(&plan->recorded, it->first_ns));
}

static void collect(void *context, const struct flow_record *record)
{
	struct flow_search *search = context;

	search->metered[search->metered_count++] = *record;
	if (search->metered_count == BATCH_MAX)
		take_metered(search);
}

/*
 * The packets are those of whole minutes, and no record may have some from both sides of an edge.
 */
static void meter_by_side(struct flow_search *search, struct span *span)
{
	struct time_span window = time_span_of(search->window);

	while (span->packets) {
		struct packet packet = span_take_packet(span, SUMMARY_ENCODING);
		int side = (packet.time_ns > window.last_ns) - (packet.time_ns < window.first_ns);

		if (side != search->side)
			flow_meter_flush(search->meter);
		search->side = side;
		flow_meter_add(search->meter, &packet, 1);
	}
}

static enum sink_state write_summaries(struct sink *sink, struct span *span, struct error *err)
{
	struct flow_search *search = CONTAINER_OF(sink, struct flow_search, sink);

	counter_add(&sink->written, span->packets);
	counter_add(&sink->bytes, span->bytes);
	if (search->files_read && window_is_set(search->window))
		meter_by_side(search, span);
	else
		meter_span(search->meter, span);
	if (!check(search, err))
		return SINK_OPEN;
	search->has_failed = false; /* the capture tells of it */
	return SINK_FAILED;
}

struct sink *flow_search_open_sink(void *context, const struct file_format *format,
				   struct error *err)
{
	static const struct sink_ops ops = { .write = write_summaries };
	struct flow_meter_config config = { .flows = FLOW_METER_FLOWS,
					    .emit = collect,
					    .context = context };
	struct flow_search *search = context;

	(void)format;
	search->sink.ops = &ops;
	return (search->meter = meter_open(&config, err)) ? &search->sink : NULL;
}

int flow_search_settle(struct flow_search *search, struct error *err)
{
	int result;

	if (search->meter)
		flow_meter_flush(search->meter);
	take_metered(search);
	flow_meter_free(search->meter);
	search->meter = NULL;
	result = check(search, err)
			 ?: flow_overlap_settle(&search->overlap, search->window, &search->totals,
						&search->crossing, err);
	flow_overlap_destroy(&search->overlap);
	search->overlap = (struct flow_overlap){ 0 };
	return result;
}

void flow_search_destroy(struct flow_search *search)
{
	flow_meter_free(search->meter);
	flow_overlap_destroy(&search->overlap);
	flow_plan_destroy(&search->plan);
	flow_totals_destroy(&search->totals);
	catalog_destroy(&search->catalog);
	record_filter_close(&search->filter);
}
