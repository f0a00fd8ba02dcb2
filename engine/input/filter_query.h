/*
 * Turns the rules into a query of the sidecar index, so that a replay can skip the parts of a file
 * that hold nothing for them. A query may select too much, never too little. It keeps no state.
 */
#ifndef RCAP_ENGINE_INPUT_FILTER_QUERY_H
#define RCAP_ENGINE_INPUT_FILTER_QUERY_H

#include "base/net/tunnel_set.h"
#include "format/index/query.h"
#include "steer/classify/classifier.h"

/* Widens the query to every packet of its link type that any rule acts on, so no count changes.
 * With `copies`, also to those that dedup takes for the same. */
int query_add_classifier(struct index_query *query, const struct classifier *classifier,
			 bool copies, struct error *err);

/* False if no query may leave out packets for this classifier, behind these stages. */
bool query_can_hold(const struct classifier *classifier, const struct tunnel_set *decap,
		    bool dedup);

/* As query_add_classifier(), for covers like those of classifier_covers(). Returns 0 or -ENOMEM. */
int query_add_covers(struct index_query *query, uint32_t linktype, const struct cover *alone,
		     const struct cover *fragments);

/*
 * Makes the query hold for packets from which these tunnels are stripped first. An index has the
 * keys of what is inside tunnels at their usual ports, and those at others must all be read.
 */
int query_add_decap(struct index_query *query, const struct tunnel_set *decap, struct error *err);

#endif
