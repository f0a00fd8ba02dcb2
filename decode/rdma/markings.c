#include "decode/rdma/markings.h"

#include "decode/rdma/slots.h"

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

static void set_addresses(struct marking_key *key, const struct roce *roce)
{
	if (roce->address_bytes == 16) {
		memcpy(key->source, roce->source, 16);
		memcpy(key->destination, roce->destination, 16);
		return;
	}
	key->source[10] = key->source[11] = key->destination[10] = key->destination[11] = 0xff;
	memcpy(key->source + 12, roce->source, 4);
	memcpy(key->destination + 12, roce->destination, 4);
}

void markings_note(struct markings *markings, const struct rdma_frame *frame, uint64_t seed)
{
	const struct headers *headers = &frame->headers;
	const struct roce *roce = &frame->roce;
	struct marking_key key = { .dscp = dscp_of(headers), .pcp = pcp_of(headers) };
	uint8_t hops = hops_of(headers);
	struct marking *marking;
	uint32_t *slot;

	if (roce->kind == ROCE_CNP)
		return;
	set_addresses(&key, roce);
	slot = SLOT_FIND(markings->slots, ARRAY_SIZE(markings->slots), markings->entries, &key,
			 seed);
	if (UNLIKELY(!*slot)) {
		if (markings->count == MARKINGS_MAX) {
			markings->left_out++;
			return;
		}
		markings->entries[markings->count] =
			(struct marking){ .key = key, .hops = UINT8_MAX };
		*slot = ++markings->count;
	}
	marking = &markings->entries[*slot - 1];
	if (UNLIKELY(hops < marking->hops)) {
		marking->hops = hops;
		if (frame->sender)
			memcpy(marking->mac, frame->sender, sizeof(marking->mac));
	}
	marking->packets[cargo_of(roce)]++;
}
