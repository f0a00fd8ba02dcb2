/* Puts a filter's cover in the terms of the sidecar index. */
#ifndef RCAP_ENGINE_FILTER_QUERY_H
#define RCAP_ENGINE_FILTER_QUERY_H

#include "format/index_query.h"
#include "steer/filter.h"

/* Widens the query to every packet of the filter's link type that the filter accepts. */
int query_add_filter(struct index_query *query, const struct filter *filter, struct error *err);

#endif
