/*
 * Parses a packet of an InfiniBand link, whose transport headers are those of RoCE. The results
 * point into the packet and into the caller's struct infiniband. Any thread may call.
 */
#ifndef RCAP_DECODE_RDMA_INPUT_INFINIBAND_H
#define RCAP_DECODE_RDMA_INPUT_INFINIBAND_H

#include "decode/roce.h"

/* Follows the two of RoCE, and iWARP, in enum rdma_protocol. */
enum { INFINIBAND_VERSION = 4 };

enum { FECN_BIT = 0x80 };

/* What struct roce has no room for. */
struct infiniband {
	uint8_t source[16], destination[16]; /* the LIDs, in the form of IPv6 addresses */
	const uint8_t *fecn;		     /* the byte that has FECN_BIT */
};

/*
 * Returns false for a raw packet, which has no transport headers. Raises *wirelen to the length
 * that the packet's own header gives.
 */
bool infiniband_parse(struct roce *roce, struct infiniband *link, struct slice packet,
		      uint32_t *wirelen);

/* The LID that an address stands for, or -1. */
int infiniband_lid(const uint8_t address[16]);

#endif
