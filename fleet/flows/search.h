/*
 * One question about flows, put to all recorders. Each has a local search (engine/flows/search.h)
 * whose catalog and records come from the database, so its rows are those of its own recording.
 *
 * The order of calls: list; then for each round, read_round and, for each of its recorders, any
 * packets and settle; then destroy. The caller owns the struct. For the main thread.
 */
#ifndef RCAP_FLEET_FLOWS_SEARCH_H
#define RCAP_FLEET_FLOWS_SEARCH_H

#include "engine/flows/search.h"
#include "fleet/clickhouse/recorders.h"
#include "fleet/flows/narrow.h"

/*
 * A recorder that has files in the window. The key of each in its catalog is its place in `files`.
 */
struct searched_recorder {
	const char *name;
	struct flow_search search;
	const char *need_for_packets; /* the caller's: why its flow files cannot answer, or NULL */
	/* Once its round is read. The catalog marks the captures. */
	bool wants_captures;
	bool only_to_divide; /* the records that the window cuts; the flow files tell all else */
	size_t rows_counted; /* its part of rows_held */
};

struct fleet_search {
	/* The caller sets these up, and zeroes the rest. The search closes the filter. */
	struct clickhouse *db;
	struct time_window window;
	struct record_filter filter;
	enum flow_grouping by;
	uint64_t top; /* 0 for all */

	struct recorder_list statuses;
	struct shipped_files files; /* those present or lost, in the window's whole minutes */
	struct searched_recorder *recorders;
	size_t count;

	struct flow_boxes boxes;
	struct file_place *places; /* for each of `files` */
	size_t rows_held;
};

int fleet_search_list(struct fleet_search *fleet, struct error *err);

/*
 * Reads the records of some recorders from `first` on, and sets `*end` past the last. A round is
 * small enough that a broad search holds the rows of only a few recorders before --top cuts them.
 */
int fleet_search_read_round(struct fleet_search *fleet, size_t first, size_t *end,
			    struct error *err);

int fleet_search_settle(struct fleet_search *fleet, struct searched_recorder *recorder,
			struct error *err);
void fleet_search_destroy(struct fleet_search *fleet);

/* NULL for one that began to ship during the search. */
const struct recorder_status *fleet_search_status(const struct fleet_search *fleet,
						  const struct searched_recorder *recorder);

static inline const struct shipped_file *fleet_search_file(const struct fleet_search *fleet,
							   const struct stored_file *file)
{
	return &fleet->files.files[file->key];
}

#endif
