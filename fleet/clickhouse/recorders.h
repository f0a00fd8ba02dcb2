/* The table in which each shipper says how it is doing. */
#ifndef RCAP_FLEET_CLICKHOUSE_RECORDERS_H
#define RCAP_FLEET_CLICKHOUSE_RECORDERS_H

#include "base/clock.h"
#include "fleet/clickhouse/clickhouse.h"

/* In strcmp()'s order. Starts as zeroes, and the caller frees `all`. */
struct recorder_list {
	struct recorder_status *all;
	size_t count, capacity;
};

/* Whether a shipper that has not ended missed three reports. A minute allows for its clock. */
static inline bool report_is_overdue(const struct recorder_report *report, uint64_t now_ns)
{
	return report->interval_ns &&
	       report->heard_ns + 3 * report->interval_ns + 60 * NS_PER_S < now_ns;
}

/* A shipper reports before it lists its first file, so that searches know of the recorder. */
int clickhouse_report(struct clickhouse *db, const char *recorder,
		      const struct recorder_report *report, struct error *err);

/* One recorder, or all for NULL. The sums cost a pass over their files. Replaces what the list
 * held. */
int clickhouse_recorders(struct clickhouse *db, const char *recorder, bool with_sums,
			 struct recorder_list *list, struct error *err);

#endif
