/*
 * Spreads a feed's packets over its targets, by their pair of addresses. It keeps no state, so both
 * directions of a flow, and its fragments, go to one target whichever worker sees them, and after
 * a restart too. Any thread may use a `struct balance`.
 *
 * A tunnel goes by its outer addresses: a later fragment of it has no others.
 */
#ifndef RCAP_ENGINE_OUTPUT_BALANCE_H
#define RCAP_ENGINE_OUTPUT_BALANCE_H

#include "base/net/packet.h"
#include "steer/rules/rules.h"

/* All zeroes has no targets. */
struct balance {
	unsigned count;
	uint64_t keys[FEED_TARGETS_MAX];
};

/* A target is known by its name, and a FIFO by the last part of its path. */
void balance_add(struct balance *balance, const char *target);

/* Divides the packets of the mask: `shares` gets a mask for each target. */
void balance_split(const struct balance *balance, const struct batch *batch, uint64_t mask,
		   uint64_t shares[FEED_TARGETS_MAX]);

#endif
