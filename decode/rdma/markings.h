/*
 * Counts the RoCE packets from one host to another by their DSCP and PCP, from which switches
 * choose their priority. It starts as zeroes, and belongs to the analysis.
 */
#ifndef RCAP_DECODE_RDMA_MARKINGS_H
#define RCAP_DECODE_RDMA_MARKINGS_H

#include "decode/rdma/input/frame.h"

enum { MARKINGS_MAX = 131072 };

/* Data is bulk if its message is longer than any clear-to-send, which may have its own priority. */
enum cargo { CARGO_BULK, CARGO_SMALL, CARGO_CONTROL, CARGO_KINDS };

struct marking {
	struct marking_key {
		uint8_t source[16], destination[16]; /* as in struct half_key */
		int32_t dscp, pcp;		     /* -1 for none */
	} key;
	uint64_t packets[CARGO_KINDS];
	/* Of the packet with the fewest hops. With none, the MAC address is its sender's own. */
	uint8_t mac[6], hops;
};

struct markings {
	uint64_t left_out; /* packets */
	uint32_t count, slots[2 * MARKINGS_MAX];
	struct marking entries[MARKINGS_MAX];
};

/* CNPs are passed over, since they are meant to have a priority of their own. */
void markings_note(struct markings *markings, const struct rdma_frame *frame, uint64_t seed);

#endif
