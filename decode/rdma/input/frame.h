/*
 * Finds what a captured packet holds for the RDMA analysis, however it was recorded: in a mirror's
 * tunnel, cut short by a switch, or in an ERF record. It keeps no state, so any thread may call.
 */
#ifndef RCAP_DECODE_RDMA_INPUT_FRAME_H
#define RCAP_DECODE_RDMA_INPUT_FRAME_H

#include "decode/rdma/input/infiniband.h"

enum rdma_frame_kind {
	FRAME_ROCE, /* or InfiniBand */
	FRAME_PAUSE,
	FRAME_TCP, /* which may be iWARP */
	FRAME_FLAWED,
	FRAME_UNREAD,
	FRAME_OTHER,
};

/* Why a packet that may hold RDMA could not be looked into. */
enum unread_cause {
	UNREAD_LINK_TYPE,
	UNREAD_FRAGMENT,
	UNREAD_ENCRYPTED,
	UNREAD_TUNNEL,
	UNREAD_CAUSES,
};

/* It points into the packet and into itself. */
struct rdma_frame {
	enum rdma_frame_kind kind;
	enum flaw flaw;		 /* of FRAME_FLAWED */
	enum unread_cause cause; /* of FRAME_UNREAD */
	uint32_t bytes;		 /* on the wire that was mirrored */
	struct headers headers;	 /* the innermost; all zeroes for InfiniBand */
	const uint8_t *sender;	 /* its MAC address, on a cooked link too; or NULL */
	struct roce roce;
	struct pause pause;
	struct infiniband infiniband;
};

void frame_read(struct rdma_frame *frame, uint32_t linktype, const struct packet *packet);

#endif
