/*
 * Asks a recording's flow files where the packets of `--flow` are. That only makes the search of
 * the packets quicker, so it cannot fail. For the main thread.
 */
#ifndef RCAP_ENGINE_FLOWS_LOCATE_H
#define RCAP_ENGINE_FLOWS_LOCATE_H

#include "base/flow/ids.h"
#include "base/net/tunnel_set.h"
#include "engine/flows/catalog.h"

/*
 * Fills a zeroed catalog, and learns what tuples it can. The choice leaves out captures that cannot
 * hold the flows, inside the usual tunnels or those of `decap` either. It borrows the catalog.
 */
struct file_choice flows_locate(struct catalog *catalog, const char *const *paths, unsigned count,
				struct time_window window, struct tunnel_set decap,
				struct flow_ids *ids);

#endif
