/* Asks the sidecar index for the packets of certain flows. It keeps no state. */
#ifndef RCAP_ENGINE_INPUT_FLOW_QUERY_H
#define RCAP_ENGINE_INPUT_FLOW_QUERY_H

#include "base/flow/ids.h"
#include "base/net/tunnel_set.h"
#include "format/index/query.h"

/*
 * Replaces the query's terms with those of the flows, whose tuples must all be known, inside these
 * tunnels too. If memory is short, the query stays as it was.
 */
void query_ask_for_flows(struct index_query *query, const struct flow_ids *ids,
			 const struct tunnel_set *tunnels);

#endif
