/*
 * The Community ID, version 1 with seed 0: the name that Suricata, Zeek and Wireshark also give a
 * flow. It is the same for both directions, and for all tenants. Any thread may call.
 */
#ifndef RCAP_BASE_FLOW_COMMUNITY_ID_H
#define RCAP_BASE_FLOW_COMMUNITY_ID_H

#include "base/flow/record.h"

/* "1:", and a SHA-1 digest in base64. */
enum { COMMUNITY_ID_LENGTH = 30 };

static inline bool flow_has_community_id(const struct flow_tuple *tuple)
{
	return tuple->ip_version && !tuple->lacks_ports;
}

/* For a flow that has one. Returns the text. */
char *community_id_format(const struct flow_tuple *tuple, char text[COMMUNITY_ID_LENGTH + 1]);

#endif
