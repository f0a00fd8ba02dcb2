/*
 * Turns the rules into a query of the sidecar index, so that a replay can skip the parts of a file
 * that hold nothing for them. A query may select too much, never too little. It keeps no state.
 */
#ifndef RCAP_ENGINE_INPUT_FILTER_QUERY_H
#define RCAP_ENGINE_INPUT_FILTER_QUERY_H

#include "format/index/query.h"
#include "steer/classify/classifier.h"

/* Widens the query to every packet of its link type that any rule acts on, so no count changes. */
int query_add_classifier(struct index_query *query, const struct classifier *classifier,
			 struct error *err);

/* The same for covers like those of classifier_covers(). Returns 0 or -ENOMEM. */
int query_add_covers(struct index_query *query, uint32_t linktype, const struct cover *alone,
		     const struct cover *fragments);

#endif
