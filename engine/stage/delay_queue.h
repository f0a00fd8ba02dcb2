/*
 * Copies of packets that wait to be passed on, first in and first out, in a ring of fixed size.
 * For one worker.
 */
#ifndef RCAP_ENGINE_STAGE_DELAY_QUEUE_H
#define RCAP_ENGINE_STAGE_DELAY_QUEUE_H

#include "base/net/tunnel.h"

enum held_state {
	HELD_READY,
	HELD_WAITING, /* for the rest of its datagram */
	HELD_SPENT,   /* it went into a reassembled packet */
};

/* Where a fragment belongs. It is reassembly.c's. */
struct piece {
	struct partial_datagram *datagram;
	struct held *next;	/* by offset */
	uint32_t offset, bytes; /* in the datagram's payload */
	uint32_t ip_at, payload_at;
	bool is_last;
};

struct held {
	struct packet packet; /* its data and options follow this struct */
	struct stripped stripped;
	uint32_t linktype;
	enum held_state state;
	union {
		struct piece piece;
		uint64_t awaited; /* pick.c's: the hash of the datagram */
	};
};

/* Set `memory` and `bytes`, and zero the rest. It leaves PACKET_SLACK unused at the end. */
struct delay_queue {
	uint8_t *memory;
	size_t bytes;
	size_t head, tail;
	size_t wrap; /* where the older copies end, if the newer ones start again at 0; or 0 */
};

/* Appends a copy, which is ready. NULL if there is no room. */
struct held *delay_queue_push(struct delay_queue *queue, const struct packet *packet,
			      const struct stripped *stripped, uint32_t linktype);
/* Removes the first. Its memory is good until the next push. */
void delay_queue_pop(struct delay_queue *queue);

/* NULL if it is empty. */
static inline struct held *delay_queue_first(const struct delay_queue *queue)
{
	return queue->tail ? (struct held *)(queue->memory + queue->head) : NULL;
}

#endif
