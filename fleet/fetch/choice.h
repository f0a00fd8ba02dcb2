/*
 * Chooses among the captures that the database lists. Flow records rule one out only if they stand
 * for every packet of its recording, for all the time that it shares with the window, and none of
 * them may be of a packet that is sought. For the main thread.
 */
#ifndef RCAP_FLEET_FETCH_CHOICE_H
#define RCAP_FLEET_FETCH_CHOICE_H

#include "fleet/fetch/fetch.h"

/* The window in which to list files: the flow files around its edges tell what is complete. */
struct time_window choice_window(struct time_window asked);

/*
 * Adds the captures that may hold a match, and learns what tuples of --flow it can. If the records
 * cannot be searched, it says so, and rules out nothing.
 */
int choice_make(struct fetch *fetch, struct clickhouse *db, const struct shipped_files *files,
		struct daemon_config *config, const struct notifier *notifier, struct error *err);

#endif
