/* The table in which each shipper says how it is doing. */
#ifndef RCAP_FLEET_CLICKHOUSE_RECORDERS_H
#define RCAP_FLEET_CLICKHOUSE_RECORDERS_H

#include <stdint.h>

#include "fleet/clickhouse/clickhouse.h"

/* What a shipper reports. Each report replaces the last. */
struct recorder_report {
	uint64_t heard_ns;	/* when it was made, by the shipper's clock */
	uint64_t interval_ns;	/* until the next is due; 0 if the shipper has ended */
	uint64_t backlog_files; /* closed, and not yet shipped */
	uint64_t backlog_bytes;
	uint64_t backlog_first_ns; /* where the earliest of those begins; 0 with none */
	uint64_t keep_ns;	   /* 0 for ever */
	uint64_t pruned_ns;	   /* files that end before this may have been pruned */
	bool ships_flows, ships_packets;
	/* The same as backlog_first_ns, for each kind of file. */
	uint64_t flows_waiting_ns, captures_waiting_ns;
	uint64_t unreadable_files;
	uint64_t instance; /* random for each run, so that two shippers of one name show */
	char host[RECORDER_NAME_MAX + 1];
	char last_error[512]; /* "" while all is well */
};

/* Of its flow files, or of its captures. All but the last two are of SHIPPED_PRESENT files. */
struct shipped_sums {
	uint64_t files, bytes, records;
	uint64_t first_ns, last_ns;	/* 0 with no files */
	uint64_t packets, lost_packets; /* by the sidecars; a loss that is unknown adds nothing */
	uint64_t damaged_files, lost_files;
};

struct recorder_status {
	char name[RECORDER_NAME_MAX + 1];
	struct recorder_report report; /* zeroes if it has only listed files so far */
	unsigned shard;		       /* from 1; 0 with no cluster */
	bool is_unreachable; /* its shard does not answer, so the rest is old or missing */
	struct shipped_sums flows, captures; /* if asked for */
};

/* In strcmp()'s order. Starts as zeroes, and the caller frees `all`. */
struct recorder_list {
	struct recorder_status *all;
	size_t count, capacity;
};

/* A shipper reports before it lists its first file, so that searches know of the recorder. */
int clickhouse_report(struct clickhouse *db, const char *recorder,
		      const struct recorder_report *report, struct error *err);

/* One recorder, or all for NULL. The sums cost a pass over their files. Replaces what the list
 * held. */
int clickhouse_recorders(struct clickhouse *db, const char *recorder, bool with_sums,
			 struct recorder_list *list, struct error *err);

#endif
