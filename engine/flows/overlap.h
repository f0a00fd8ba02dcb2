/*
 * Counts each packet once where several sources tell of the same minute: flow outputs, or one of
 * them and the packets. Any source may lack some of it, by its rules, its cut-off or its losses. So
 * for each direction of each flow in that minute, the one that has most packets is believed.
 *
 * The caller owns the struct, which starts as zeroes, and one thread at a time may use it.
 */
#ifndef RCAP_ENGINE_FLOWS_OVERLAP_H
#define RCAP_ENGINE_FLOWS_OVERLAP_H

#include "engine/flows/totals.h"

enum { OVERLAP_RECORDS_MAX = 1 << 24 };

struct flow_overlap {
	struct overlapping_record *records;
	size_t count, capacity;
};

/* It needs all records of the minute, also those outside the window. Lower sources win ties. */
int flow_overlap_add(struct flow_overlap *overlap, const struct flow_record *record,
		     unsigned source, struct error *err);

/*
 * Adds what is believed, and meets the window, to the totals. It adds to `*crossing` the records
 * among those that have packets outside the window too.
 */
int flow_overlap_settle(struct flow_overlap *overlap, struct time_window window,
			struct flow_totals *totals, uint64_t *crossing, struct error *err);
void flow_overlap_destroy(struct flow_overlap *overlap);

static inline bool record_crosses_edge(const struct flow_record *record, struct time_window window)
{
	return window_meets(window, record->first_ns, record->last_ns) &&
	       (record->first_ns < window.from_ns || record->last_ns > window.to_ns - 1);
}

#endif
