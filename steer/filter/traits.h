/*
 * What a filter's text says that its compiled program no longer shows. These traits decide whether
 * VLAN tags are skipped, whether fragments are followed, and whether the filter is compiled once
 * for each direction. Any thread may call.
 */
#ifndef RCAP_STEER_FILTER_TRAITS_H
#define RCAP_STEER_FILTER_TRAITS_H

#include <stdbool.h>

struct filter_traits {
	unsigned terms;	      /* operands of `and`, `or` and the arithmetic operators */
	bool names_tags;      /* `vlan`, a tag's EtherType, or link bytes from the EtherType on */
	bool names_direction; /* `inbound` or `outbound` */
	bool tests_transport; /* ports, or bytes that may lie past the IP header */
	bool tests_tunnels;   /* `inner` or `tunnel id` */
};

/*
 * Takes any text, valid or not. `type_offset` is where the link header has its EtherType. The
 * filter within `inner (...)` has traits of its own, and adds only to the terms.
 */
struct filter_traits traits_of(const char *text, unsigned type_offset);

#endif
