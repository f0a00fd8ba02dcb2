#include "engine/stage/backlog.h"

#include <string.h>

static size_t data_bytes(const struct packet *packet)
{
	return ROUND_UP((size_t)packet->caplen, 4) + 4 * (size_t)packet->option_words;
}

static size_t held_bytes(const struct packet *packet)
{
	return ROUND_UP(sizeof(struct held) + data_bytes(packet), (size_t)CACHE_LINE);
}

struct held *backlog_push(struct backlog *backlog, const struct packet *packet,
			  const struct stripped *stripped, uint32_t linktype)
{
	size_t bytes = held_bytes(packet);
	struct held *held;

	if (backlog->tail + bytes >
	    (backlog->wrap ? backlog->head : backlog->bytes - PACKET_SLACK)) {
		if (backlog->wrap || bytes > backlog->head)
			return NULL;
		backlog->wrap = backlog->tail;
		backlog->tail = 0;
	}
	held = (struct held *)(backlog->memory + backlog->tail);
	backlog->tail += bytes;
	*held = (struct held){ .packet = *packet, .stripped = *stripped, .linktype = linktype };
	held->packet.data = memcpy(held + 1, packet->data, data_bytes(packet));
	return held;
}

void backlog_pop(struct backlog *backlog)
{
	backlog->head += held_bytes(&backlog_first(backlog)->packet);
	if (backlog->head == backlog->wrap)
		backlog->head = backlog->wrap = 0;
	else if (!backlog->wrap && backlog->head == backlog->tail)
		backlog->head = backlog->tail = 0; /* the start is still in the cache */
}
