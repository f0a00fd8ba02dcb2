/*
 * What a flow meter needs to know of one packet. Workers make these, so that parsing is spread over
 * all of them, and send them down a lane in place of the packets. The writer at its end then has
 * both directions of each flow, in time order. Any thread may call.
 */
#ifndef RCAP_BASE_FLOW_SUMMARY_H
#define RCAP_BASE_FLOW_SUMMARY_H

#include "base/flow/record.h"
#include "base/net/packet.h"

enum fragment_kind { FRAGMENT_NONE, FRAGMENT_FIRST, FRAGMENT_LATER };

struct packet_summary {
	struct flow_tuple tuple; /* FLOW_SRC sent the packet */
	uint32_t fragment_id;
	/* Its length, or for a last fragment minus its offset, in units of 8 bytes. So those of a
	 * whole datagram add up to zero. */
	int16_t fragment_balance;
	uint8_t fragment_kind;
	uint8_t tcp_flags;
};

_Static_assert(sizeof(struct packet_summary) == PACKET_SLACK, "a lane copies it as one block");

/* What is counted of an IP packet. Any other counts as its whole frame. */
enum counted_bytes { COUNT_FRAME_BYTES, COUNT_IP_BYTES };

/* A batch in which each packet's data is its summary, and its wire length the bytes to count. */
struct summary_batch {
	struct packet_summary summaries[BATCH_MAX];
	struct batch batch;
};

/* Fills in the packets that the mask picks. Every packet has a summary, however broken it is. */
void summary_batch_fill(struct summary_batch *to, const struct batch *batch, uint64_t mask,
			enum counted_bytes counted);

#endif
