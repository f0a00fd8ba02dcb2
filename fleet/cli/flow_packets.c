#include "fleet/cli/flow_packets.h"

#include <errno.h>

#include "base/timestamp.h"
#include "base/units.h"
#include "cli/flows/packets.h"
#include "cli/flows/report.h"
#include "cli/term/console.h"
#include "fleet/cli/interruption.h"
#include "fleet/fetch/fetch.h"
#include "fleet/flows/gaps.h"
#include "fleet/s3/input.h"
#include "fleet/s3/s3.h"

#define LONG_READ_BYTES (1024 * MIB)

#define FOR_EACH_WANTED_CAPTURE(catalog) \
	for (const struct stored_file *capture = (catalog)->files + (catalog)->flow_count; \
	     capture < (catalog)->files + (catalog)->count; capture++) \
		if (capture->is_wanted)

/* NULL if it is in no store. */
static const char *url_of(const struct flow_packets *packets, const struct stored_file *capture)
{
	const char *url = fleet_search_file(packets->fleet, capture)->url;

	return url && *url ? url : NULL;
}

static const char *first_url(const struct flow_packets *packets, const struct catalog *catalog)
{
	FOR_EACH_WANTED_CAPTURE(catalog) {
		if (url_of(packets, capture))
			return url_of(packets, capture);
	}
	return NULL;
}

/*
 * Many who may ask the database have no key to the store, so that alone is no failure. Nor is a
 * store that is down, if it would only divide records.
 */
static bool can_reach(struct flow_packets *packets, const struct searched_recorder *recorder,
		      const char *url)
{
	char text[ERROR_TEXT_MAX];
	struct error why;

	if (packets->lacks_credentials || (packets->has_store_failed && recorder->only_to_divide))
		return false;
	if (s3_start(&why))
		packets->lacks_credentials = true;
	else if (recorder->only_to_divide && s3_input_check(url, &why) && why.code != ENOENT)
		packets->has_store_failed = true;
	else
		return true;
	console_warn("the shipped captures are not read: %s", error_text(&why, text));
	return false;
}

/* When the capture has packets in the window that no flow file can tell of, or TIME_NEVER. */
static uint64_t first_untold(const struct flow_search *search, const struct stored_file *capture)
{
	struct time_span span = time_span_within(capture->span, time_span_of(search->window));
	const struct minutes *recorded = &search->plan.recorded;
	const struct time_span *told;

	if (time_span_is_empty(span))
		return TIME_NEVER;
	if (!minutes_find(recorded, span) ||
	    (span.first_ns == capture->span.first_ns && !minutes_have(recorded, span.first_ns)))
		return span.first_ns;
	if (span.last_ns != capture->span.last_ns || minutes_have(recorded, span.last_ns))
		return TIME_NEVER;
	while ((told = minutes_find(recorded, span)))
		span.first_ns = told->last_ns + 1;
	return span.first_ns;
}

/* Flow files are often rotated later than captures. */
static bool may_be_in_open_file(const struct flow_packets *packets,
				const struct searched_recorder *recorder, uint64_t time_ns)
{
	const struct recorder_status *status = fleet_search_status(packets->fleet, recorder);

	return status && status->report.ships_flows && status->report.interval_ns &&
	       !recorder->need_for_packets && time_ns + OPEN_FILE_NS > clock_utc_ns() &&
	       !minutes_find(&recorder->search.plan.recorded,
			     (struct time_span){ time_ns, TIME_NEVER });
}

static bool has_partial_flows(const struct catalog *catalog)
{
	for (size_t i = 0; i < catalog->flow_count; i++)
		if (catalog->files[i].is_wanted && !catalog->files[i].sidecar.scope.every_packet)
			return true;
	return false;
}

/* gaps.h tells of open files, and the report of records that stay whole. */
static void tell_unreached(struct flow_packets *packets, const struct searched_recorder *recorder)
{
	const struct flow_search *search = &recorder->search;
	const char *cause = NULL;
	uint64_t since_ns = TIME_NEVER;
	char text[TIMESTAMP_TEXT_MAX];

	FOR_EACH_WANTED_CAPTURE(&search->catalog) {
		if (url_of(packets, capture) && !packets->lacks_credentials)
			continue;
		cause = url_of(packets, capture) ? "its captures cannot be reached"
						 : "its captures were shipped with no --store";
		since_ns = MIN(since_ns, first_untold(search, capture));
	}
	if (since_ns != TIME_NEVER && !may_be_in_open_file(packets, recorder, since_ns)) {
		packets->lacks_some = true;
		console_say("this lacks traffic of recorder %s from %s on: %s, and %s",
			    recorder->name, timestamp_format(since_ns, text),
			    recorder->need_for_packets ?: "it has no flow records of that time",
			    cause);
	} else if (cause && has_partial_flows(&search->catalog)) {
		console_warn("%s: its flow files may not have every packet, and %s", recorder->name,
			     cause);
	}
}

static int list_captures(struct shipped_captures *list, const struct flow_packets *packets,
			 const struct catalog *catalog, struct error *err)
{
	FOR_EACH_WANTED_CAPTURE(catalog) {
		if (url_of(packets, capture) &&
		    shipped_captures_add_file(list, fleet_search_file(packets->fleet, capture),
					      err))
			return -1;
	}
	return 0;
}

/* A minute of a fast link takes long to fetch, and the user may rather ask otherwise. */
static void announce_long_read(const struct searched_recorder *recorder, const char *filter)
{
	const char *why = recorder->need_for_packets ?: "flow files may not tell all";
	char text[QUANTITY_TEXT_MAX];
	uint64_t bytes = 0;

	FOR_EACH_WANTED_CAPTURE(&recorder->search.catalog) {
		bytes += capture->bytes;
	}
	if (bytes < LONG_READ_BYTES || !filter_text_is_empty(filter))
		return;
	if (recorder->only_to_divide)
		why = "the window cuts records, which times at whole minutes do not";
	console_say("%s: reading up to %sB of captures: %s", recorder->name,
		    format_quantity((double)bytes, text), why);
}

static int read_captures(struct flow_packets *packets, struct searched_recorder *recorder,
			 struct error *err)
{
	struct fetch fetch = { .is_quiet = true, .remote.unread.notifier = &console_notifier };
	struct flow_search *search = &recorder->search;
	struct packet_reading reading;
	struct daemon_config *config = &reading.options.capture;
	int result;

	flows_warn_of_cutoff((struct recorder_search){ recorder->name, search });
	flows_prepare_reading(&reading, search, packets->options);
	reading.options.is_quiet = true;
	reading.service = cancel_if_interrupted;
	announce_long_read(recorder, config->filter);
	result = sought_init(&fetch.sought, config, err) ||
		 list_captures(&fetch.captures, packets, &search->catalog, err) ||
		 fetch_prepare(&fetch, config, &console_notifier, err);
	if (!result) {
		packets->lacks_some |= flows_read_packets(&reading) || reading.was_interrupted;
		packets->was_interrupted = reading.was_interrupted;
		packets->recorders_read++;
	}
	fetch_destroy(&fetch);
	return -result;
}

int flow_packets_read(struct flow_packets *packets, struct searched_recorder *recorder,
		      struct error *err)
{
	const char *url = first_url(packets, &recorder->search.catalog);

	if (url && can_reach(packets, recorder, url) && read_captures(packets, recorder, err))
		return -1;
	if (!recorder->only_to_divide)
		tell_unreached(packets, recorder);
	return 0;
}
