/*
 * Turns a filter's cover into the boxes by which the database narrows a search. They hold every
 * record that the filter passes, and perhaps more, so record_filter.h still judges each. Any thread
 * may call.
 */
#ifndef RCAP_FLEET_FLOWS_NARROW_H
#define RCAP_FLEET_FLOWS_NARROW_H

#include "engine/flows/record_filter.h"
#include "fleet/clickhouse/records.h"

struct flow_boxes {
	struct flow_box all[FLOW_BOXES_MAX];
	size_t count; /* 0 if any record may pass */
};

int flow_boxes_derive(struct flow_boxes *boxes, const struct record_filter *filter,
		      struct error *err);

/* Whether there are some, and each has one address at one end. */
bool flow_boxes_name_hosts(const struct flow_boxes *boxes);

#endif
