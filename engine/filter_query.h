/* Puts a filter's cover in the terms of the sidecar index. */
#ifndef RCAP_ENGINE_FILTER_QUERY_H
#define RCAP_ENGINE_FILTER_QUERY_H

#include "format/index_query.h"
#include "steer/classifier.h"

/* Widens the query to every packet of the filter's link type that the filter accepts. */
int query_add_filter(struct index_query *query, const struct filter *filter, struct error *err);

/* The same for every packet that any rule matches, so that no rule's count changes. */
int query_add_classifier(struct index_query *query, const struct classifier *classifier,
			 struct error *err);

#endif
