/*
 * Finds IP behind the headers that only carry it, as a tag does: PPP, PPPoE, MPLS with its Ethernet
 * pseudowires, and Arista's timestamps. Any thread may call.
 */
#ifndef RCAP_BASE_FLOW_CARRIERS_H
#define RCAP_BASE_FLOW_CARRIERS_H

#include "base/net/headers.h"

/* Goes on where headers_parse() found no IP. It spoils the tags and the EtherType. */
void carriers_walk(struct headers *headers, uint32_t linktype);

#endif
