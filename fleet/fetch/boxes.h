/*
 * Says which flow records may stand for packets that a fetch selects. It goes by addresses alone,
 * since a record and a filter disagree on the protocol and the ports of fragments and of IPv6 with
 * extension headers. Any thread may call.
 */
#ifndef RCAP_FLEET_FETCH_BOXES_H
#define RCAP_FLEET_FETCH_BOXES_H

#include "fleet/fetch/sought.h"
#include "fleet/flows/narrow.h"

/*
 * Leaves none if any record may. A flow of --flow whose tuple is not known is taken to have no
 * record.
 */
void boxes_for_packets(struct flow_boxes *boxes, const struct sought_packets *sought,
		       const struct daemon_config *config);

#endif
