/*
 * Holds the packets of each capture point until all have been read and the clocks are known. It
 * then gives them back, as often as asked, merged by one clock. The first SPOOL_MEMORY_BYTES stay
 * in memory, and the rest go to a temporary file. For one thread at a time.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_SPOOL_H
#define RCAP_DECODE_RDMA_POINTS_SPOOL_H

#include "base/error.h"
#include "decode/rdma/points/clocks.h"

#define SPOOL_MEMORY_BYTES (32 * MIB)

struct point_packet {
	struct packet packet;
	struct packet_identity identity;
	uint32_t linktype;
	uint16_t point;
};

struct spool;

/* NULL for want of memory. */
struct spool *spool_new(unsigned points);
void spool_free(struct spool *spool);

/* Copies the packet. */
int spool_add(struct spool *spool, const struct point_packet *packet, struct error *err);

/* Starts from the first packet. Borrows the clocks, one for each point. */
int spool_rewind(struct spool *spool, const struct point_clock *clocks, struct error *err);
/* Lends a packet, with its time and point as its clock has them. 1, or 0 at the end, or -1. */
int spool_next(struct spool *spool, struct point_packet *packet, struct error *err);

#endif
