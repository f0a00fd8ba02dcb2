#include "engine/flows/overlap.h"

#include <stdlib.h>

#include "base/array.h"

struct overlapping_record {
	struct flow_record record; /* with its tuple sorted */
	unsigned source;
	bool is_reversed;
};

int flow_overlap_add(struct flow_overlap *overlap, const struct flow_record *record,
		     unsigned source, struct error *err)
{
	static const char remedy[] =
		"narrow the filter or the time, or name one output's directory";
	struct flow_tuple sorted = record->tuple;
	struct overlapping_record entry = { *record, source, flow_tuple_sort(&sorted) };

	if (entry.is_reversed)
		flow_record_reverse(&entry.record);
	if (overlap->count == OVERLAP_RECORDS_MAX)
		return fail(err, 0, remedy, "more than %d records where outputs overlap",
			    OVERLAP_RECORDS_MAX);
	if (!ARRAY_APPEND(overlap->records, overlap->count, overlap->capacity, entry))
		return fail(err, ENOMEM, remedy, "cannot hold the flows");
	return 0;
}

/* Packets that were recorded after `decap` no longer have the IDs that their records have. */
static struct flow_tuple without_tunnels(struct flow_tuple tuple)
{
	memset(tuple.tunnel_ids, 0, sizeof(tuple.tunnel_ids));
	tuple.tunnel_count = 0;
	return tuple;
}

static int compare_subjects(const struct overlapping_record *a, const struct overlapping_record *b)
{
	struct flow_tuple left = without_tunnels(a->record.tuple);
	struct flow_tuple right = without_tunnels(b->record.tuple);

	return COMPARE(a->record.first_ns / FLOW_MINUTE_NS, b->record.first_ns / FLOW_MINUTE_NS)
		       ?: memcmp(&left, &right, sizeof(left));
}

static int compare_records(const void *left, const void *right)
{
	const struct overlapping_record *a = left, *b = right;

	return compare_subjects(a, b) ?: COMPARE(a->source, b->source);
}

/* Of equals, it takes one that says on which side of the window's edge each packet lies. */
static unsigned choose_source(const struct overlapping_record *at,
			      const struct overlapping_record *end, unsigned from,
			      struct time_window window)
{
	unsigned best = at->source;
	uint64_t best_score = 0;

	while (at < end) {
		unsigned source = at->source;
		uint64_t packets = 0;
		bool is_exact = true;

		for (; at < end && at->source == source; at++) {
			packets += at->record.packets[from];
			is_exact &= !record_crosses_edge(&at->record, window);
		}
		if (2 * packets + is_exact > best_score) {
			best_score = 2 * packets + is_exact;
			best = source;
		}
	}
	return best;
}

int flow_overlap_settle(struct flow_overlap *overlap, struct time_window window,
			struct flow_totals *totals, uint64_t *crossing, struct error *err)
{
	unsigned believed[2] = { 0 };

	if (overlap->count)
		qsort(overlap->records, overlap->count, sizeof(*overlap->records), compare_records);
	for (size_t i = 0, end = 0; i < overlap->count; i++) {
		const struct overlapping_record *entry = &overlap->records[i];
		struct flow_record record = entry->record;

		if (i == end) {
			while (end < overlap->count &&
			       !compare_subjects(entry, &overlap->records[end]))
				end++;
			for (unsigned from = 0; from < 2; from++)
				believed[from] =
					choose_source(entry, overlap->records + end, from, window);
		}
		for (unsigned from = 0; from < 2; from++)
			if (entry->source != believed[from])
				record.packets[from] = record.bytes[from] = 0;
		if (!flow_record_packets(&record) ||
		    !window_meets(window, record.first_ns, record.last_ns))
			continue;
		if (entry->is_reversed)
			flow_record_reverse(&record);
		*crossing += record_crosses_edge(&record, window);
		if (flow_totals_add(totals, &record, err))
			return -1;
	}
	return 0;
}

void flow_overlap_destroy(struct flow_overlap *overlap)
{
	free(overlap->records);
}
