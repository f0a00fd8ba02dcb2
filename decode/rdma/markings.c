#include "decode/rdma/markings.h"

#include <endian.h>

#include "base/hash.h"

enum {
	/* NCCL's has 64 bytes for each of up to 8 receives. */
	CLEAR_TO_SEND_BYTES_MAX = 512,
	TAG_BYTES = 4,
};

static enum cargo cargo_of(const struct roce *roce)
{
	bool is_data = roce->kind == ROCE_SEND || roce->kind == ROCE_WRITE ||
		       roce->kind == ROCE_READ_RESPONSE;

	if (!is_data || roce->cm_message)
		return CARGO_CONTROL;
	return roce->starts && roce->ends && roce->payload_bytes <= CLEAR_TO_SEND_BYTES_MAX
		       ? CARGO_SMALL
		       : CARGO_BULK;
}

static int dscp_of(const struct headers *headers)
{
	if (!headers->ip)
		return -1;
	return headers->ip_version == 4 ? headers->ip[1] >> 2 : load_be16(headers->ip) >> 6 & 0x3f;
}

/* Of the outer tag. */
static int pcp_of(const struct headers *headers)
{
	if (!headers->tag_count)
		return -1;
	if (headers->macs)
		return headers->macs[MAC_PAIR_BYTES + 2] >> 5;
	return headers->ip ? *(headers->ip - (size_t)TAG_BYTES * headers->tag_count) >> 5 : -1;
}

/* Hosts start with a TTL of 64, 128 or 255. */
static uint8_t hops_of(const struct headers *headers)
{
	unsigned ttl = headers->ip ? headers->ip[headers->ip_version == 4 ? 8 : 7] : 64;

	return (uint8_t)((ttl <= 64 ? 64 : ttl <= 128 ? 128 : 255) - ttl);
}

/* A key in whole words, which stay in registers: every packet is looked up. */
struct marking_words {
	uint64_t source[2], destination[2];
	int32_t dscp, pcp;
};

static ALWAYS_INLINE void load_address(uint64_t words[2], const uint8_t *address, unsigned bytes)
{
	words[0] = bytes == 16 ? load64(address) : 0;
	words[1] = bytes == 16 ? load64(address + 8)
			       : htobe64(UINT64_C(0xffff) << 32 | load_be32(address));
}

static ALWAYS_INLINE bool has_key(const struct marking_key *key, const struct marking_words *words)
{
	return !((load64(key->source) ^ words->source[0]) |
		 (load64(key->source + 8) ^ words->source[1]) |
		 (load64(key->destination) ^ words->destination[0]) |
		 (load64(key->destination + 8) ^ words->destination[1]) |
		 (uint32_t)((key->dscp ^ words->dscp) | (key->pcp ^ words->pcp)));
}

static ALWAYS_INLINE uint32_t *find_slot(struct markings *markings,
					 const struct marking_words *words, uint64_t seed)
{
	uint64_t secret = hash_mix(seed, 1),
		 marks = (uint64_t)(words->dscp + 1) << 4 | (uint64_t)(words->pcp + 1);
	uint64_t hash = hash_fold(
		hash_fold(words->source[0] ^ secret, words->source[1] ^ ~seed) ^ marks,
		hash_fold(words->destination[0] ^ ~secret, words->destination[1] ^ ~seed));
	size_t at = hash % ARRAY_SIZE(markings->slots);

	while (markings->slots[at] &&
	       !has_key(&markings->entries[markings->slots[at] - 1].key, words))
		at = (at + 1) % ARRAY_SIZE(markings->slots);
	return &markings->slots[at];
}

static void add_marking(struct markings *markings, struct marking_words words)
{
	struct marking *marking = &markings->entries[markings->count++];

	*marking = (struct marking){ .key = { .dscp = words.dscp, .pcp = words.pcp },
				     .hops = UINT8_MAX };
	memcpy(marking->key.source, words.source, sizeof(words.source));
	memcpy(marking->key.destination, words.destination, sizeof(words.destination));
}

void markings_note(struct markings *markings, const struct rdma_frame *frame, uint64_t seed)
{
	const struct headers *headers = &frame->headers;
	const struct roce *roce = &frame->roce;
	struct marking_words words = { .dscp = dscp_of(headers), .pcp = pcp_of(headers) };
	uint8_t hops = hops_of(headers);
	struct marking *marking;
	uint32_t *slot;

	if (roce->kind == ROCE_CNP)
		return;
	load_address(words.source, roce->source, roce->address_bytes);
	load_address(words.destination, roce->destination, roce->address_bytes);
	slot = find_slot(markings, &words, seed);
	if (UNLIKELY(!*slot)) {
		if (markings->count == MARKINGS_MAX) {
			markings->left_out++;
			return;
		}
		add_marking(markings, words);
		*slot = markings->count;
	}
	marking = &markings->entries[*slot - 1];
	if (UNLIKELY(hops < marking->hops)) {
		marking->hops = hops;
		if (frame->sender)
			memcpy(marking->mac, frame->sender, sizeof(marking->mac));
	}
	marking->packets[cargo_of(roce)]++;
}
