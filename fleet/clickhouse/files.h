/* The table of shipped files: captures and flow files, and those that were lost on the way. */
#ifndef RCAP_FLEET_CLICKHOUSE_FILES_H
#define RCAP_FLEET_CLICKHOUSE_FILES_H

#include "engine/flows/minutes.h"
#include "fleet/clickhouse/clickhouse.h"
#include "writer/archive/sidecar.h"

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

/* Adds or replaces rows. Many in one call cost the server much less than a call for each. */
int clickhouse_files_put(struct clickhouse *db, const struct shipped_file *files, size_t count,
			 struct error *err);

/* Zeroes select everything. */
struct shipped_query {
	const char *recorder;
	struct time_window window; /* files whose span meets it; a to_ns of 0 is no end */
	unsigned states;	   /* enum shipped_state, ORed */
	bool only_flows, only_captures;
	const char *series;
	const char *const *names; /* any of these, if there are some; up to 256 */
	size_t name_count;
	uint64_t sequence_below;
	const char *name_from, *name_to; /* both included, in strcmp()'s order */
	uint64_t ends_before_ns;
	bool by_sequence; /* orders by that before the name */
	bool last_first;  /* reverses the order */
	size_t limit;
};

/* In strcmp()'s order of recorder and then name. The list owns the strings, and starts as zeroes.
 */
struct shipped_files {
	struct shipped_file *files;
	size_t count, capacity;
};

/* Replaces what the list held. It takes about 400 bytes for each file: page with name_from and
 * limit. */
int clickhouse_files(struct clickhouse *db, const struct shipped_query *query,
		     struct shipped_files *list, struct error *err);
void shipped_files_free(struct shipped_files *list);

/*
 * Removes the recorder's records and file rows of the whole days (UTC) before that time, but none
 * of a file that is still SHIPPED_PRESENT. So first put the files as SHIPPED_PRUNED, which hides
 * their records at once. It never touches another recorder's.
 */
int clickhouse_prune(struct clickhouse *db, const char *recorder, uint64_t before_ns,
		     struct error *err);

#endif
