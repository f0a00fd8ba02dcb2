/* What a filter's text says that its compiled program no longer shows. */
#ifndef RCAP_STEER_WORDING_H
#define RCAP_STEER_WORDING_H

#include <stdbool.h>

struct wording {
	unsigned terms;	 /* operands of `and`, `or` and the arithmetic operators */
	bool names_tags; /* `vlan`, a tag's EtherType, or link bytes from the EtherType on */
	bool shift_trap; /* a `vlan` that need not hold moves the offsets of what follows */
};

/* Takes any text, valid or not. */
struct wording wording_scan(const char *text, unsigned type_offset);

#endif
