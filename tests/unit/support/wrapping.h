/* Puts frames into random tunnels, for tests of what looks into them. */
#ifndef RCAP_TESTS_WRAPPING_H
#define RCAP_TESTS_WRAPPING_H

#include "tests/unit/support/frames.h"

enum { WRAPPING_DEPTH_MAX = 2 };

struct wrapping {
	struct frame outer; /* from 10.0.0.1 or .2, or fd00::1 or ::2 */
	bool is_ipv6, from_first;
	unsigned id_count;
	uint32_t ids[WRAPPING_DEPTH_MAX];
};

/* One of a few, some of which only GRE has room for. */
uint32_t random_tunnel_id(struct random *random);

/*
 * Wraps an Ethernet frame, and changes it into what can be seen of it in there: it may be cut
 * short, or lose its addresses. False if it is a tunnel itself, or has no whole link header.
 */
bool frame_wrap(struct wrapping *wrapping, struct frame *inner, uint32_t linktype,
		struct random *random);

#endif
