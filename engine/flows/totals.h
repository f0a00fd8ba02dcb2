/*
 * Adds flow records up, into a row for each flow, host, pair of hosts or port. The caller owns the
 * struct, and one thread at a time may use it.
 */
#ifndef RCAP_ENGINE_FLOWS_TOTALS_H
#define RCAP_ENGINE_FLOWS_TOTALS_H

#include "base/error.h"
#include "base/flow/record.h"

enum { TOTALS_ROWS_MAX = 1 << 24 };

/*
 * A row is a record whose tuple keeps only what tells the rows apart. A host is its row's FLOW_SRC,
 * and a port its row's FLOW_DST. A flow or a pair has the FLOW_SRC of its earliest record.
 */
enum flow_grouping { BY_FLOW, BY_HOST, BY_PAIR, BY_PORT };

/* Starts as all zeroes but for the grouping. */
struct flow_totals {
	enum flow_grouping by;
	struct flow_record *rows;
	size_t count, capacity;
	size_t rows_cut;	 /* by flow_totals_cut() */
	uint64_t packets, bytes; /* of all records, though each is in the rows of two hosts */

	uint64_t *slots; /* the top of a row's hash, and below it the row's number plus one */
	size_t slot_count;
	uint64_t seed;
};

int flow_totals_add(struct flow_totals *totals, const struct flow_record *record,
		    struct error *err);

/*
 * BY_HOST, for records that were added up elsewhere: it counts for the FLOW_SRC alone. The same
 * packets then come again, reversed, for the other host.
 */
int flow_totals_add_host(struct flow_totals *totals, const struct flow_record *sum,
			 bool is_reversed, struct error *err);

enum flow_order { EARLIEST_FIRST, LARGEST_FIRST };

/* Below 0 if `a` comes first. */
int flow_rows_compare(const struct flow_record *a, const struct flow_record *b,
		      enum flow_order order);
/* Nothing may be added afterwards. */
void flow_totals_sort(struct flow_totals *totals, enum flow_order order);
/* The same, largest first, but it keeps only `count` rows, which is above 0, and frees the rest. */
void flow_totals_cut(struct flow_totals *totals, uint64_t count);
void flow_totals_destroy(struct flow_totals *totals);

static inline uint64_t flow_record_bytes(const struct flow_record *record)
{
	return record->bytes[FLOW_SRC] + record->bytes[FLOW_DST];
}

/* Makes its other end the FLOW_SRC. */
void flow_record_reverse(struct flow_record *record);

#endif
