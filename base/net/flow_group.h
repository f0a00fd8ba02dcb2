/*
 * An adapter keeps the entries of a flow table in groups, and probably looks every packet up in
 * each, the host's packets too. The first six masks in a table get a large group each. Every entry
 * of a later mask gets a group to itself (Linux fs_core.c:alloc_auto_flow_group). Any thread may
 * call.
 */
#ifndef RCAP_BASE_NET_FLOW_GROUP_H
#define RCAP_BASE_NET_FLOW_GROUP_H

#include "base/net/match.h"

enum {
	FLOW_GROUPS_LARGE = 6,
	FLOW_GROUPS_BUDGET = 16, /* for one table */
};

/* Whether it names IPv4 or IPv6. */
bool match_is_ip(const struct match *rule);
bool match_has_addresses(const struct match *rule);
bool match_has_ports(const struct match *rule);

/* Orders rules by what the adapter takes for their masks. Equal ones can share a large group. */
int flow_group_compare(const struct match *a, const struct match *b);

#endif
