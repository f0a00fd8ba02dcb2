#include "engine/stage/delay_queue.h"

#include <string.h>

static size_t data_bytes(const struct packet *packet)
{
	return ROUND_UP((size_t)packet->caplen, 4) + 4 * (size_t)packet->option_words;
}

static size_t held_bytes(const struct packet *packet)
{
	return ROUND_UP(sizeof(struct held) + data_bytes(packet), (size_t)CACHE_LINE);
}

struct held *delay_queue_push(struct delay_queue *queue, const struct packet *packet,
			      const struct stripped *stripped, uint32_t linktype)
{
	size_t bytes = held_bytes(packet);
	struct held *held;

	if (queue->tail + bytes > (queue->wrap ? queue->head : queue->bytes - PACKET_SLACK)) {
		if (queue->wrap || bytes > queue->head)
			return NULL;
		queue->wrap = queue->tail;
		queue->tail = 0;
	}
	held = (struct held *)(queue->memory + queue->tail);
	queue->tail += bytes;
	*held = (struct held){ .packet = *packet, .stripped = *stripped, .linktype = linktype };
	held->packet.data = memcpy(held + 1, packet->data, data_bytes(packet));
	return held;
}

void delay_queue_pop(struct delay_queue *queue)
{
	queue->head += held_bytes(&delay_queue_first(queue)->packet);
	if (queue->head == queue->wrap)
		queue->head = queue->wrap = 0;
	else if (!queue->wrap && queue->head == queue->tail)
		queue->head = queue->tail = 0; /* the start is still in the cache */
}
