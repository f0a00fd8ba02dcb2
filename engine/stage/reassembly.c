#include "engine/stage/reassembly.h"

#include <netinet/ip.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/net/protocols.h"

enum fit { FIT_NEW, FIT_COPY, FIT_CLASH };

/* The Fragment header that made the packet a fragment. The parser has seen that there is one. */
static const uint8_t *fragment_header(const uint8_t *ip)
{
	const uint8_t *at = ip + IPV6_BYTES;

	for (uint8_t next = ip[6]; next != IPPROTO_FRAGMENT || !(load_be16(at + 2) & ~6U);) {
		uint32_t bytes = ipv6_extension_bytes(next, at);

		next = *at;
		at += bytes;
	}
	return at;
}

/* Fills in the fragment's piece, and returns the key of its datagram. */
static struct reassembly_key describe(struct held *fragment, const struct headers *headers)
{
	const struct stripped *stripped = &fragment->stripped;
	struct reassembly_key key = {
		.id = headers->fragment_id,
		.tunnel_id = stripped->id_count ? stripped->ids[stripped->id_count - 1] : 0,
		.ip_version = (uint16_t)headers->ip_version,
	};
	struct piece *piece = &fragment->piece;
	const uint8_t *payload;

	if (headers->ip_version == 4) {
		payload = headers->rest.data;
		key.protocol = headers->protocol;
		memcpy(key.addresses, headers->source, 8);
		piece->offset = headers->fragment_offset;
		piece->is_last = !headers->more_fragments;
	} else {
		const uint8_t *header = fragment_header(headers->ip);

		payload = header + EXTENSION_MIN_BYTES;
		key.id = load_be32(header + 4);
		memcpy(key.addresses, headers->source, sizeof(key.addresses));
		piece->offset = load_be16(header + 2) & ~7U;
		piece->is_last = !(header[3] & 1);
	}
	piece->ip_at = (uint32_t)(headers->ip - fragment->packet.data);
	piece->payload_at = (uint32_t)(payload - fragment->packet.data);
	piece->bytes = piece->ip_at + headers->ip_bytes - piece->payload_at;
	return key;
}

static struct partial_datagram **bucket_of(struct reassembly *reassembly,
					   const struct reassembly_key *key)
{
	uint64_t hash = hash_bytes(reassembly->seed, (const uint8_t *)key, sizeof(*key));

	return &reassembly->buckets[hash % ARRAY_SIZE(reassembly->buckets)];
}

static const uint8_t *payload_of(const struct held *fragment)
{
	return fragment->packet.data + fragment->piece.payload_at;
}

/* How much of its payload a snap length has left. */
static uint32_t captured_bytes(const struct held *fragment)
{
	return MIN(fragment->piece.bytes, fragment->packet.caplen - fragment->piece.payload_at);
}

static bool is_copy(const struct held *a, const struct held *b)
{
	return a->piece.bytes == b->piece.bytes && a->piece.is_last == b->piece.is_last &&
	       !memcmp(payload_of(a), payload_of(b), MIN(captured_bytes(a), captured_bytes(b)));
}

/* `kind` is what the fragment says of its datagram. */
static enum fit try_fit(const struct partial_datagram *datagram, const struct held *fragment,
			enum datagram_kind kind)
{
	const struct piece *new = &fragment->piece;

	if (datagram->kind == DATAGRAM_PLAIN)
		return new->offset ? FIT_NEW : kind == DATAGRAM_PLAIN ? FIT_COPY : FIT_CLASH;
	for (const struct held *held = datagram->pieces; held; held = held->piece.next) {
		const struct piece *low = held->piece.offset < new->offset ? &held->piece : new;
		const struct piece *high = low == new ? &held->piece : new;

		if (low->offset == high->offset)
			return is_copy(held, fragment) ? FIT_COPY : FIT_CLASH;
		if (low->is_last || low->offset + low->bytes > high->offset)
			return FIT_CLASH;
	}
	return datagram->piece_count < REASSEMBLY_PIECES_MAX ? FIT_NEW : FIT_CLASH;
}

static unsigned release_pieces(struct partial_datagram *datagram, enum held_state state)
{
	unsigned count = datagram->piece_count;

	for (struct held *held = datagram->pieces; held; held = held->piece.next)
		held->state = state;
	datagram->pieces = NULL;
	datagram->piece_count = 0;
	return count;
}

unsigned reassembly_end(struct partial_datagram *datagram, enum held_state state)
{
	struct partial_datagram **link = datagram->bucket;

	while (*link != datagram)
		link = &(*link)->next;
	*link = datagram->next;
	datagram->kind = DATAGRAM_UNUSED;
	return release_pieces(datagram, state);
}

/* Stray fragments inside a tunnel are the mirrored network's own, and no failure of ours. */
void reassembly_give_up(struct partial_datagram *datagram, struct passage *passage,
			enum stage_count reason)
{
	bool is_stray = datagram->kind == DATAGRAM_UNKNOWN && datagram->pieces->stripped.depth;
	unsigned count = reassembly_end(datagram, HELD_READY);

	if (!is_stray)
		passage_count(passage, reason, count);
}

/* The oldest datagram that lacks this fragment, or NULL. Gives up those that it contradicts. */
static struct partial_datagram *find(struct reassembly *reassembly, struct passage *passage,
				     struct partial_datagram **bucket,
				     const struct reassembly_key *key, const struct held *fragment,
				     enum datagram_kind kind)
{
	uint64_t now_ns = fragment->packet.time_ns;
	struct partial_datagram *oldest = NULL;
	unsigned copies = 0;

	for (struct partial_datagram *datagram = *bucket; datagram; datagram = datagram->next) {
		uint64_t apart_ns =
			MAX(now_ns, datagram->begun_ns) - MIN(now_ns, datagram->begun_ns);
		enum fit fit;

		if (memcmp(&datagram->key, key, sizeof(*key)) != 0)
			continue;
		fit = apart_ns > reassembly->timeout_ns ? FIT_CLASH
							: try_fit(datagram, fragment, kind);
		if (fit == FIT_NEW)
			return datagram;
		if (fit == FIT_CLASH)
			reassembly_give_up(datagram, passage, COUNT_UNASSEMBLED);
		else if (!copies++)
			oldest = datagram;
	}
	if (copies >= REASSEMBLY_COPIES_MAX)
		reassembly_give_up(oldest, passage, COUNT_REASSEMBLY_FULL);
	return NULL;
}

static struct partial_datagram *begin(struct reassembly *reassembly, struct passage *passage,
				      struct partial_datagram **bucket,
				      const struct reassembly_key *key, uint64_t now_ns)
{
	struct partial_datagram *datagram =
		&reassembly->datagrams[reassembly->begun++ % REASSEMBLY_DATAGRAMS];

	if (datagram->kind != DATAGRAM_UNUSED)
		reassembly_give_up(datagram, passage, COUNT_REASSEMBLY_FULL);
	*datagram = (struct partial_datagram){
		.key = *key, .bucket = bucket, .begun_ns = now_ns, .kind = DATAGRAM_UNKNOWN
	};
	while (*bucket)
		bucket = &(*bucket)->next;
	return *bucket = datagram;
}

static void insert(struct partial_datagram *datagram, struct held *fragment)
{
	struct piece *piece = &fragment->piece;
	struct held **link = &datagram->pieces;

	while (*link && (*link)->piece.offset < piece->offset)
		link = &(*link)->piece.next;
	piece->datagram = datagram;
	piece->next = *link;
	*link = fragment;
	fragment->state = HELD_WAITING;
	datagram->piece_count++;
	datagram->bytes += piece->bytes;
	if (piece->is_last)
		datagram->total_bytes = piece->offset + piece->bytes;
}

struct partial_datagram *reassembly_add(struct reassembly *reassembly, struct passage *passage,
					struct held *fragment)
{
	enum datagram_kind kind = DATAGRAM_UNKNOWN;
	struct partial_datagram *datagram, **bucket;
	struct reassembly_key key;
	struct headers headers;
	struct tunnel tunnel;

	headers_parse(&headers, fragment->linktype, &fragment->packet);
	key = describe(fragment, &headers);
	key.recorder = (uint16_t)recorder_of(reassembly->recorders, &fragment->packet);
	bucket = bucket_of(reassembly, &key);
	/* One that looks malformed may only be too short to hold its headers. */
	if (!fragment->piece.offset)
		kind = tunnel_find(&tunnel, reassembly->set, &headers) == TUNNEL_NONE
			       ? DATAGRAM_PLAIN
			       : DATAGRAM_TUNNEL;
	datagram = find(reassembly, passage, bucket, &key, fragment, kind);
	if (!datagram)
		datagram = begin(reassembly, passage, bucket, &key, fragment->packet.time_ns);
	if (kind != DATAGRAM_UNKNOWN)
		datagram->kind = kind;
	insert(datagram, fragment);
	if (datagram->kind == DATAGRAM_PLAIN)
		release_pieces(datagram, HELD_READY);
	if (!datagram->total_bytes || datagram->bytes < datagram->total_bytes)
		return NULL;
	if (datagram->kind == DATAGRAM_TUNNEL)
		return datagram;
	reassembly_end(datagram, HELD_READY);
	return NULL;
}

/* Makes the first fragment's IP header that of the whole. Its checksum is of no more use. */
static bool mend_header(uint8_t *ip, uint32_t header_bytes, uint32_t payload_bytes)
{
	uint32_t length = header_bytes + payload_bytes;

	if (*ip >> 4 == 4) {
		store_be16(ip + 2, (uint16_t)length);
		store_be16(ip + 6, 0);
	} else {
		length -= IPV6_BYTES;
		store_be16(ip + 4, (uint16_t)length);
		store_be16(ip + header_bytes - EXTENSION_MIN_BYTES + 2, 0);
	}
	return length <= UINT16_MAX;
}

bool reassembly_join(const struct partial_datagram *datagram, uint8_t *room, struct packet *packet)
{
	const struct held *first = datagram->pieces;
	const struct piece *piece = &first->piece;
	uint8_t *end = mempcpy(room, first->packet.data, piece->payload_at);
	bool is_cut = false;

	if (!mend_header(room + piece->ip_at, piece->payload_at - piece->ip_at, datagram->bytes))
		return false;
	*packet = first->packet;
	for (const struct held *held = first; held; held = held->piece.next) {
		if (!is_cut)
			end = mempcpy(end, payload_of(held), captured_bytes(held));
		is_cut |= captured_bytes(held) < held->piece.bytes;
		packet->trapped |= held->packet.trapped;
	}
	packet->data = room;
	packet->caplen = (uint32_t)(end - room);
	packet->wirelen = piece->payload_at + datagram->bytes;
	packet->checksum = CHECKSUM_AS_ON_WIRE;
	memcpy(room + ROUND_UP(packet->caplen, 4),
	       first->packet.data + ROUND_UP(first->packet.caplen, 4),
	       4 * (size_t)packet->option_words);
	/* A length that disagrees shows fragments of two datagrams that had one ID. */
	return datagram->key.protocol != IPPROTO_UDP ||
	       packet->caplen < piece->payload_at + UDP_BYTES ||
	       load_be16(room + piece->payload_at + 4) == datagram->bytes;
}
