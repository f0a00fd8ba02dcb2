/*
 * Packets and batches, as every source lends them to a worker. The data belongs to the source, and
 * is valid only until the batch is released. A batch is used by one thread.
 */
#ifndef RCAP_BASE_NET_PACKET_H
#define RCAP_BASE_NET_PACKET_H

#include <stdbool.h>
#include <stdint.h>

enum {
	BATCH_MAX = 64, /* so that a uint64_t picks packets out of a batch */
	SNAPLEN_MAX = 262144,
	/* Sources keep this many bytes readable past the end of a packet, whatever they hold, so
	 * that filters and copies can work in whole vectors. */
	PACKET_SLACK = 64,
};

/* Link types are the numbers that files hold (LINKTYPE_), not libpcap's DLT_ values. */
enum {
	LINK_ETHERNET = 1,
	LINK_RAW = 101,
	LINK_SLL = 113,
	LINK_SLL2 = 276,
};

/* The values are those of pcapng's packet flags. */
enum direction { DIRECTION_ANY, DIRECTION_IN, DIRECTION_OUT };

/* What an offload has left in a TCP, UDP or SCTP checksum. Only a packet socket can tell. */
enum checksum {
	CHECKSUM_AS_ON_WIRE,
	CHECKSUM_UNFINISHED, /* left for an adapter to finish, in a tunnel's inner packet if any */
	CHECKSUM_SEGMENTED,  /* the same, in a frame that stands for several on the wire */
	CHECKSUM_STALE,	     /* of such a frame, whose parts the adapter found sound and merged */
};

struct packet {
	const uint8_t *data; /* as on the wire, VLAN tags in place */
	uint64_t time_ns;    /* since the Unix epoch */
	uint32_t caplen, wirelen;
	uint16_t link;	       /* which interface: an index into the capture's link table */
	uint8_t direction;     /* enum direction; DIRECTION_ANY if unknown */
	uint8_t trapped;       /* a flow rule has kept it from the host, so it must be recorded */
	uint16_t option_words; /* pcapng options that follow its padded data, in 32-bit words */
	uint8_t checksum;      /* enum checksum */
};

struct batch {
	struct packet packets[BATCH_MAX]; /* first, so that aligning a batch aligns them */
	unsigned count;
	uint32_t linktype;     /* of all its packets */
	uint64_t watermark_ns; /* later batches should hold nothing older */
	/* More packets are waiting in the memory behind these, so prefetch_ahead_of() is of use. */
	bool has_backlog;
	bool has_gaps; /* the source keeps a header of its own in the cache line before each packet
			*/
	/* By packet, if `decap` has been at work on the batch; or NULL. See tunnel.h. */
	struct stripped *stripped;
};

/* The mask that picks a batch's first `count` packets. */
static inline uint64_t batch_mask(unsigned count)
{
	return count < BATCH_MAX ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

/* How many packets a mask picks. Plain x86-64 counts bits by a call, which a full batch spares. */
static inline uint64_t mask_count(uint64_t mask)
{
	return mask == UINT64_MAX ? BATCH_MAX : (uint64_t)__builtin_popcountll(mask);
}

/* The mask that picks the packets of one direction; with DIRECTION_ANY, those that have none. */
static inline uint64_t batch_going(const struct batch *batch, enum direction direction)
{
	uint64_t mask = 0;

	for (unsigned i = batch->count; i--;)
		mask = mask << 1 | (batch->packets[i].direction == direction);
	return mask;
}

static inline unsigned batch_highest_link(const struct batch *batch)
{
	unsigned highest = 0;

	for (unsigned i = 0; i < batch->count; i++)
		if (batch->packets[i].link > highest)
			highest = batch->packets[i].link;
	return highest;
}

#endif
