/* A set-associative cache. In each set, the least recently used entry gives way to a new one. */
#include "decode/summary/conversations.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/bytes.h"

enum { SET_BITS = 13, WAYS = 8 };

struct end {
	uint8_t address[16], port[2];
	uint16_t ip_version;
};

struct conversation {
	struct end ends[2]; /* the lesser first */
	uint32_t origins[2];
	uint64_t used; /* 0 if the entry is free */
};

struct conversations {
	uint64_t clock;
	struct conversation sets[1 << SET_BITS][WAYS];
};

struct conversations *conversations_new(void)
{
	return calloc(1, sizeof(struct conversations));
}

static struct end end_of(const struct headers *headers, const uint8_t *address, size_t port_offset)
{
	struct end end = { .ip_version = (uint16_t)headers->ip_version };

	memcpy(end.address, address, headers->ip_version == 4 ? 4 : 16);
	memcpy(end.port, headers->rest.data + port_offset, sizeof(end.port));
	return end;
}

/* The entry for these ends. If there is none, the oldest of the set is cleared for them. */
static struct conversation *find(struct conversations *conversations, const struct end ends[2])
{
	struct conversation *set, *oldest;
	uint64_t hash = 0;

	for (size_t i = 0; i < 2 * sizeof(*ends); i += sizeof(hash)) {
		hash = (hash ^ load64((const uint8_t *)ends + i)) * UINT64_C(0x9e3779b97f4a7c15);
		hash ^= hash >> 32;
	}
	oldest = set = conversations->sets[hash >> (64 - SET_BITS)];
	for (struct conversation *way = set; way < set + WAYS; way++) {
		if (!memcmp(way->ends, ends, sizeof(way->ends)))
			return way;
		if (way->used < oldest->used)
			oldest = way;
	}
	*oldest = (struct conversation){ .ends = { ends[0], ends[1] } };
	return oldest;
}

struct origins conversations_follow(struct conversations *conversations,
				    const struct headers *headers)
{
	const uint8_t *tcp = headers->rest.data;
	struct end from = end_of(headers, headers->source, 0);
	struct end to = end_of(headers, headers->destination, 2), ends[2];
	unsigned sender = memcmp(&from, &to, sizeof(from)) > 0, receiver = !sender;
	struct conversation *conversation;
	bool is_new;

	ends[sender] = from;
	ends[receiver] = to;
	conversation = find(conversations, ends);
	is_new = !conversation->used || tcp[13] & TH_SYN;
	conversation->used = ++conversations->clock;
	if (is_new) {
		conversation->origins[sender] = load_be32(tcp + 4);
		conversation->origins[receiver] = load_be32(tcp + 8) - 1;
	}
	return (struct origins){ conversation->origins[sender], conversation->origins[receiver],
				 is_new };
}
