/*
 * Finds filters that libpcap accepts but that are unlikely to mean what their authors think, such
 * as `vlan 100 or vlan 200`, whose second test looks for an inner tag. Any thread may call.
 */
#ifndef RCAP_STEER_FILTER_PITFALLS_H
#define RCAP_STEER_FILTER_PITFALLS_H

#include "steer/filter/lexer.h"

struct pitfalls {
	enum shift shift; /* a keyword that moves later offsets even for packets that fail it */
	bool misses_ipv6; /* by `tcp[...]` or the like, with no sign that only IPv4 is meant */
};

/* Takes any text, valid or not. */
struct pitfalls pitfalls_find(const char *text);

/* One line of static text, or NULL if there is nothing to warn of. */
const char *pitfalls_warning(struct pitfalls pitfalls);

#endif
