/*
 * Holds copies of a capture's first packets. Whether a repeated packet is a mirror's copy shows
 * only in those that follow, so the analysis reads these twice. It starts as zeroes, and one thread
 * at a time may use it.
 */
#ifndef RCAP_DECODE_RDMA_INPUT_FIRST_PACKETS_H
#define RCAP_DECODE_RDMA_INPUT_FIRST_PACKETS_H

#include <string.h>

#include "base/macros.h"
#include "base/net/packet.h"

enum { FIRST_PACKETS_MAX = 4096, FIRST_BYTES_MAX = 4 * MIB };

struct first_packets {
	uint32_t count, bytes;
	struct first_packet {
		struct packet packet;
		uint32_t linktype;
	} packets[FIRST_PACKETS_MAX];
	uint8_t data[FIRST_BYTES_MAX + PACKET_SLACK];
};

/* False if there is no room. */
static inline bool first_packets_add(struct first_packets *first, uint32_t linktype,
				     const struct packet *packet)
{
	struct first_packet *held = &first->packets[first->count];

	if (first->count == FIRST_PACKETS_MAX || packet->caplen > FIRST_BYTES_MAX - first->bytes)
		return false;
	*held = (struct first_packet){ *packet, linktype };
	held->packet.data = memcpy(first->data + first->bytes, packet->data, packet->caplen);
	held->packet.option_words = 0;
	first->bytes += packet->caplen;
	first->count++;
	return true;
}

#endif
