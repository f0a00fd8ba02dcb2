/* Finds shipped captures with no database, by listing the store. For the main thread. */
#ifndef RCAP_FLEET_FETCH_STORE_LIST_H
#define RCAP_FLEET_FETCH_STORE_LIST_H

#include "capture/file/unread.h"
#include "fleet/fetch/captures.h"

/*
 * Adds those whose spans meet the window. A recorder that cannot be listed, and a capture of which
 * only the sidecar or the index is there, count as unread. Fails if nothing was ever shipped there.
 */
int store_list_captures(struct shipped_captures *captures, const char *store,
			struct time_window window, struct unread *unread, struct error *err);

#endif
