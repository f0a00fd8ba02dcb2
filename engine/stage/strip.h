/*
 * Takes the tunnels off one packet, where it lies. The packet keeps its link type: on a cooked or
 * raw link an inner Ethernet header is translated, and on Ethernet bare IP is given the addresses
 * around it. It keeps no state, and any thread may call, on a packet that it has borrowed.
 */
#ifndef RCAP_ENGINE_STAGE_STRIP_H
#define RCAP_ENGINE_STAGE_STRIP_H

#include "base/net/tunnel.h"

/* Why it went no deeper. */
enum strip_end {
	STRIP_DONE,
	STRIP_FRAGMENT,	 /* what is left is a fragment, perhaps of another tunnel's packet */
	STRIP_MALFORMED, /* what is left is a malformed tunnel */
	STRIP_TOO_DEEP,	 /* the packet is unchanged */
	STRIP_UNFIT,	 /* the same: its link type cannot hold what is inside */
};

/* Adds to `stripped` the tunnels that it takes off. */
enum strip_end strip(const struct tunnel_set *set, uint32_t linktype, struct packet *packet,
		     struct stripped *stripped);

/*
 * The same for each packet of a batch, with `batch->stripped` started afresh. Returns the mask of
 * those whose end is not STRIP_DONE.
 */
uint64_t strip_batch(const struct tunnel_set *set, struct batch *batch, uint8_t ends[BATCH_MAX]);

#endif
