/*
 * Checks several small fields of a packet against their ranges at once, in one 64-bit word ("SIMD
 * within a register"). The fast match and the classifier's index both use it.
 *
 * Each field has a lane of the word, with a spare bit above it that is 0 in the packet's word. Let
 * `spare` be the value of that bit:
 *
 *   field + (spare - low)    has the spare bit set if and only if field >= low
 *   (spare + high) - field   has the spare bit set if and only if field <= high
 *
 * Neither carries into the next lane. So one addition and one subtraction test every lane, and the
 * packet is in all the ranges if all the spare bits are set in both results.
 */
#ifndef RCAP_STEER_ANALYSIS_SWAR_H
#define RCAP_STEER_ANALYSIS_SWAR_H

#include "base/net/bpf_fields.h"

/* The lowest bit of each lane. Each user puts its other fields from bit 43 up. */
enum { LANE_DST_PORT = 0, LANE_SRC_PORT = 17, LANE_PROTOCOL = 34 };

struct lane_bounds {
	uint64_t add, subtract_from; /* spare - low, and spare + high, for all the lanes */
};

/* Not 0 if a lane is out of its range. A macro, so that `word` can also be a vector of words. */
#define LANES_MISS(bounds, word, spares) \
	(~(((word) + (bounds).add) & ((bounds).subtract_from - (word))) & (spares))

/* The three lanes above, from the protocol and the four bytes of the ports. */
static ALWAYS_INLINE uint64_t transport_lanes(uint64_t protocol, const uint8_t *header)
{
	uint64_t ports = load_be32(header);

	/* Adding the source port to itself moves it up past the other port's spare bit. */
	return protocol << LANE_PROTOCOL | (ports + (ports & 0xffff0000));
}

#endif
