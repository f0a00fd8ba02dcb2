/* The table of shipped files: captures and flow files, and those that were lost on the way. */
#ifndef RCAP_FLEET_CLICKHOUSE_FILES_H
#define RCAP_FLEET_CLICKHOUSE_FILES_H

#include "fleet/clickhouse/clickhouse.h"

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

/*
 * In strcmp()'s order of recorder and then name. The list owns the strings, and starts as zeroes.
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
 * their records at once. It never touches another recorder's. Do not prune during a load for the
 * same recorder, whose records no file names yet.
 */
int clickhouse_prune(struct clickhouse *db, const char *recorder, uint64_t before_ns,
		     struct error *err);

#endif
