/*
 * Finishes the TCP, UDP and SCTP checksums that an offload has left undone. A host leaves them to
 * its adapter, so a packet socket sees them unfinished in sent frames, on a veth, and after GRO. An
 * IDS would take such frames for corrupt. Any thread may call, on packets that it has borrowed.
 */
#ifndef RCAP_BASE_NET_CHECKSUM_H
#define RCAP_BASE_NET_CHECKSUM_H

#include <stddef.h>

#include "base/net/packet.h"

/* The Internet checksum's sum of big-endian words, added to `start`; folded, and not inverted. */
uint16_t checksum_add(uint32_t start, const uint8_t *data, size_t bytes);
/* The sum of the pseudo-header, for an IPv4 or IPv6 header. */
uint16_t checksum_of_pseudo_header(const uint8_t *ip, uint8_t protocol, uint32_t bytes);

/* What checksum_finish() has replaced: at most SCTP's two words, and a tunnel's one. */
struct checksum_undo {
	unsigned count;
	struct {
		uint8_t *at;
		uint16_t value;
	} words[3];
};

/*
 * Writes the checksums that the wire would carry into the packet's own data. It leaves alone a
 * packet that is CHECKSUM_AS_ON_WIRE, one that was cut short, and one that it cannot parse.
 */
void checksum_finish(const struct packet *packet, uint32_t linktype, struct checksum_undo *undo);
/* Puts back what checksum_finish() replaced. */
void checksum_restore(const struct checksum_undo *undo);

#endif
