/* What the tables say of a shipped file and of a recorder. Plain data. */
#ifndef RCAP_FLEET_CLICKHOUSE_ROWS_H
#define RCAP_FLEET_CLICKHOUSE_ROWS_H

#include "engine/flows/minutes.h"
#include "writer/archive/sidecar.h"

enum { RECORDER_NAME_MAX = 255 };

/* These numbers are stored. */
enum shipped_state {
	SHIPPED_WHOLE = 1,
	SHIPPED_DAMAGED = 2, /* what could be read of it is there */
	SHIPPED_LOST = 4,    /* it was removed before it was shipped */
	SHIPPED_PRUNED = 8,
	SHIPPED_PRESENT = SHIPPED_WHOLE | SHIPPED_DAMAGED,
};

/* A later row with the same recorder, name, identity and span replaces an earlier one. */
struct shipped_file {
	const char *recorder;
	const char *name;   /* with no directory */
	const char *series; /* the shipper's name for the files that `sequence` counts; or NULL */
	uint64_t sequence;
	uint64_t identity; /* the shipper's: it tells apart files that had the same name */
	struct time_span
		span; /* never empty, even with no packets. Its end decides when it is pruned */
	enum shipped_state state;
	bool has_flows; /* or else packets */
	uint64_t bytes;
	uint64_t lost_files; /* how many a row of SHIPPED_LOST stands for */

	const char *url;      /* s3://BUCKET/KEY; "" or NULL if it is not in a store */
	uint64_t index_bytes; /* 0 with no index */
	uint64_t modified_ns; /* of the local file, which its index names */

	/* Of a flow file, set by clickhouse_load(). Its records carry `load`, which is never 0. */
	uint64_t load, records;

	bool has_sidecar;
	struct sidecar sidecar; /* all that sidecar_read() gives */

	uint64_t listed_ns; /* set by the table */
};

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
	uint64_t first_ns, last_ns; /* 0 with no files */
	uint64_t packets;
	uint64_t lost_packets; /* of the series that lost most; an unknown loss adds nothing */
	uint64_t damaged_files, lost_files;
};

struct recorder_status {
	char name[RECORDER_NAME_MAX + 1];
	struct recorder_report report; /* zeroes if it has only listed files so far */
	unsigned shard;		       /* from 1; 0 with no cluster */
	bool is_unreachable; /* its shard does not answer, so the rest is old or missing */
	struct shipped_sums flows, captures; /* if asked for */
};

#endif
