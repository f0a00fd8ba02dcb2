/* Models of what a card and a packet socket deliver. They share no code with the product. */
#ifndef RCAP_TESTS_DELIVERY_H
#define RCAP_TESTS_DELIVERY_H

#include <linux/filter.h>

#include "base/net/match.h"
#include "tests/unit/support/frames.h"

/* Whether a card would take the rule, by the terms of base/net/match.h. */
bool card_takes_rule(const struct match *rule);

/* This card parses no tunnel, so inner rules match nothing. */
bool card_delivers(const struct match *rules, size_t count, const struct frame *frame);

/* How a frame passes a packet socket. */
struct passage {
	bool sent, loopback;
	bool tag_offloaded; /* the outer tag is in the metadata, as it always is on receipt */
};

/* How many bytes of the frame the socket's reader gets, with its tag or cooked header put back. */
uint32_t socket_delivers(const struct sock_fprog *program, const struct frame *frame,
			 struct passage passage);

/* A random frame that a kernel could hold: not cut by a snap length, and with a link header. */
struct frame frame_random_live(struct random *random, uint32_t linktype);

#endif
