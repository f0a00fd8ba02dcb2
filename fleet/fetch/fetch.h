/*
 * Makes shipped captures the input of a search, which then reads each recorder's as it would read
 * that recorder's directory, and merges them all. While one is read, other threads fetch the start
 * of the next few. The caller owns the struct. For the main thread, after s3_input_start().
 */
#ifndef RCAP_FLEET_FETCH_FETCH_H
#define RCAP_FLEET_FETCH_FETCH_H

#include "capture/file/remote.h"
#include "fleet/fetch/captures.h"
#include "fleet/fetch/sought.h"
#include "fleet/fetch/thread_pool.h"

/* Starts as all zeroes. Fill in the first two, with sought_init() and shipped_captures_add(). */
struct fetch {
	struct sought_packets sought;
	struct shipped_captures captures;
	bool is_quiet; /* about what only makes it slower */

	struct remote_files remote;
	struct upcoming_file *upcoming; /* in the order in which the merge opens them */
	_Atomic size_t opened_count;
	struct thread_pool pool;
	/* The merge's query at the start, and once --flow has met its flows. */
	struct index_query queries[2];
	const struct index_query *_Atomic query;
	const void *query_terms;
};

/*
 * Looks into the captures, and points the configuration's choice of files at those that may hold a
 * match. The search must still name one path, which is ignored. It will name what cannot be read,
 * and fail at its end.
 */
int fetch_prepare(struct fetch *fetch, struct daemon_config *config,
		  const struct notifier *notifier, struct error *err);
/* Once the search has been destroyed, and also after a failure. */
void fetch_destroy(struct fetch *fetch);

#endif
