/*
 * One question about flows, from its sources to its totals. Stored records, and those that it makes
 * of packets, pass the same filter, so the answer does not depend on which there were.
 *
 * The order of calls: read_files, if flow files are to answer; a capture into its sink, if packets
 * are; then settle and destroy. For the main thread, but for the sink.
 */
#ifndef RCAP_ENGINE_FLOWS_SEARCH_H
#define RCAP_ENGINE_FLOWS_SEARCH_H

#include "engine/flows/overlap.h"
#include "engine/flows/plan.h"
#include "engine/flows/scan.h"
#include "writer/file/capture_file.h"
#include "writer/flow/metering.h"

struct flow_search {
	/* The caller sets these up, and zeroes the rest. */
	struct time_window window;
	struct record_filter filter;
	struct catalog catalog;
	struct flow_totals totals;
	struct unread unread;

	size_t files_read;
	uint64_t crossing;    /* records that are counted whole, though the window cuts them */
	bool may_count_twice; /* a record of several minutes lay where sources overlap */
	struct flow_plan plan;
	struct flow_overlap overlap;
	bool has_failed;
	struct error failure;

	struct sink sink;
	struct flow_meter *meter;
	struct flow_record metered[BATCH_MAX];
	unsigned metered_count;
	int side; /* of the window, for the packets in the meter */
};

/* Returns 1 if captures must be read too, 0 if not, or -1. */
int flow_search_read_files(struct flow_search *search, struct error *err);

/*
 * The same in three steps, for a caller that gets the records of the wanted files elsewhere. It
 * filters them itself. Taking one returns false once the search has failed.
 */
int flow_search_plan(struct flow_search *search, struct error *err);
bool flow_search_take(struct flow_search *search, const struct stored_file *file,
		      const struct flow_record *record);
int flow_search_choose_captures(struct flow_search *search, struct error *err);

/* What the capture is to read. The second takes the search, and suits struct file_choice. */
struct time_window flow_search_packet_window(const struct flow_search *search);
bool flow_search_leaves_out(const void *context, const char *path);
/* For output_to_caller, with the search as its context. The format must be that of flows. */
struct sink *flow_search_open_sink(void *context, const struct file_format *format,
				   struct error *err);

/* Completes the totals, and frees what only their making needed. */
int flow_search_settle(struct flow_search *search, struct error *err);
void flow_search_destroy(struct flow_search *search);

#endif
