/*
 * The hash is NH, of UMAC (RFC 4418, 5.2.2), on 64-bit words: a sum of products, one for each 16
 * bytes. No product waits for another, so it keeps up with memory.
 */
#include "engine/stage/fingerprint.h"

#include "base/net/checksum.h"
#include "base/net/headers_walk.h"
#include "base/vector/prefetch.h"

enum {
	PAIR_BYTES = 16,
	PADDED_PAYLOAD_BYTES = ETH_ZLEN - ETH_HLEN,
	ARP_FIXED_BYTES = 8,
};

/* What is hashed. `head` stands for the bytes that had to be masked or gathered. */
struct content {
	uint64_t head[2];
	const uint8_t *body;
	size_t bytes;
	uint64_t type; /* 0 for a whole IP packet, whose head gives its length */
};

static ALWAYS_INLINE __uint128_t product(const uint64_t *key, uint64_t first, uint64_t second)
{
	return (__uint128_t)(first + key[0]) * (second + key[1]);
}

static ALWAYS_INLINE __uint128_t product_at(const uint64_t *key, const uint8_t *data)
{
	return product(key, load64(data), load64(data + 8));
}

/* For at most a cache line. It reads on into PACKET_SLACK, and masks that off. */
static ALWAYS_INLINE __uint128_t sum_short(const uint64_t *key, const uint8_t *data, size_t bytes)
{
	static const uint8_t ones[2 * PAIR_BYTES] = { [0 ... PAIR_BYTES - 1] = 0xff };
	size_t last = (bytes - !!bytes) & -(size_t)PAIR_BYTES;
	const uint8_t *mask = ones + PAIR_BYTES - (bytes - last);
	__uint128_t sum = product(key + last / 8, load64(data + last) & load64(mask),
				  load64(data + last + 8) & load64(mask + 8));

#pragma GCC unroll 3
	for (size_t at = 0; at < CACHE_LINE - PAIR_BYTES; at += PAIR_BYTES)
		if (at < last)
			sum += product_at(key + at / 8, data + at);
	return sum;
}

static ALWAYS_INLINE __uint128_t stir(const uint64_t *key, __uint128_t sum)
{
	sum = product(key, (uint64_t)sum, (uint64_t)(sum >> 64));
	return sum ^ sum >> 64;
}

static __attribute__((noinline)) __uint128_t
sum_long(const struct fingerprint_key *key, const uint8_t *data, size_t bytes, bool prefetches)
{
	const uint64_t *words = key->block;
	__uint128_t sum = 0;

	for (; bytes > CACHE_LINE; bytes -= CACHE_LINE, data += CACHE_LINE) {
		if (prefetches)
			prefetch_ahead_of(data + CACHE_LINE);
		sum += product_at(words, data);
		sum += product_at(words + 2, data + 16);
		sum += product_at(words + 4, data + 32);
		sum += product_at(words + 6, data + 48);
		words += 8;
		/* The key comes round again, so without a stir, blocks could change places. */
		if (UNLIKELY(words == key->block + FINGERPRINT_BLOCK_WORDS)) {
			words = key->block;
			sum = stir(key->chain, sum);
		}
	}
	return sum + sum_short(words, data, bytes);
}

static ALWAYS_INLINE struct fingerprint hash(const struct fingerprint_key *key,
					     const struct content *content, bool prefetches)
{
	__uint128_t sum = content->bytes <= CACHE_LINE
				  ? sum_short(key->block, content->body, content->bytes)
				  : sum_long(key, content->body, content->bytes, prefetches);

	sum += product(key->head, content->head[0], content->head[1]);
	if (content->type)
		sum += product(key->sizes, content->type, content->bytes);
	sum = stir(key->finish, sum);
	return (struct fingerprint){ (uint64_t)sum, (uint64_t)(sum >> 64) };
}

static ALWAYS_INLINE struct content ip_content(const uint8_t *ip, bool six, uint32_t bytes)
{
	return (struct content){
		.head = { load64(ip) & htobe64(six ? 0xf00fffffffffff00 : 0xff00ffffffffffff),
			  load64(ip + 8) & htobe64(six ? UINT64_MAX : 0x00ff0000ffffffff) },
		.body = ip + PAIR_BYTES,
		.bytes = bytes - PAIR_BYTES,
	};
}

/* Whether a packet that was cut short has an ID or a checksum, to speak for the missing bytes. */
static bool is_identified(const struct headers *headers)
{
	uint32_t at;

	if (headers->fragment_id || headers->is_fragment)
		return true;
	switch (headers->flaw ? IPPROTO_NONE : headers->protocol) {
	case IPPROTO_TCP:
		at = TCP_CHECKSUM_OFFSET;
		break;
	case IPPROTO_UDP:
		at = 6;
		break;
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		at = 2;
		break;
	default:
		return false;
	}
	return at + 2 <= headers->rest.captured && load16(headers->rest.data + at);
}

/* Only ARP and 802.3 say where they end. A short frame of another type is padded with zeros. */
static uint32_t unpadded_bytes(const struct headers *headers, const struct slice *payload)
{
	const uint8_t *data = payload->data;
	uint32_t bytes = payload->captured;

	if (headers->ethertype == ETH_P_ARP && bytes >= ARP_FIXED_BYTES &&
	    bytes <= PADDED_PAYLOAD_BYTES + ETH_FCS_LEN)
		return MIN(bytes, ARP_FIXED_BYTES + 2U * (data[4] + data[5]));
	if (headers->macs && headers->ethertype && headers->ethertype <= ETH_DATA_LEN)
		return MIN(bytes, headers->ethertype);
	if (bytes <= PADDED_PAYLOAD_BYTES)
		while (bytes && !data[bytes - 1])
			bytes--;
	return bytes;
}

/* To 01:80:c2:00:00:0X, which no bridge forwards. Only its source may tell it from the next. */
static bool is_link_local(const uint8_t *macs)
{
	return macs && !memcmp(macs, "\x01\x80\xc2\0\0", 5) && macs[5] < 16;
}

static bool find_content(struct content *content, uint32_t linktype, const struct packet *packet)
{
	struct headers headers = {
		.rest = { packet->data, packet->caplen, MAX(packet->wirelen, packet->caplen) },
	};
	struct slice payload;
	uint32_t bytes;

	walk_link(&headers, linktype);
	walk_tags(&headers, VIEW_HOST);
	/* A port repeats its pause frames to the byte, well within a millisecond. */
	if (headers.flaw || headers.ethertype == ETH_P_PAUSE)
		return false;
	payload = headers.rest;
	if (headers.ethertype == ETH_P_IP)
		walk_ipv4(&headers, VIEW_HOST);
	else if (headers.ethertype == ETH_P_IPV6)
		walk_ipv6(&headers, VIEW_HOST);
	if (headers.ip) {
		bytes = MIN(payload.length, headers.ip_bytes ?: UINT32_MAX);
		*content = ip_content(headers.ip, headers.ip_version == 6,
				      MIN(payload.captured, bytes));
		if (payload.captured < bytes || bytes != headers.ip_bytes)
			content->type = (uint64_t)bytes << 32;
		return payload.captured >= bytes || is_identified(&headers);
	}
	*content = (struct content){ .body = payload.data,
				     .bytes = unpadded_bytes(&headers, &payload),
				     .type = headers.ethertype };
	if (!headers.ethertype) /* then the link header may be all that says what this is */
		*content = (struct content){ .body = packet->data,
					     .bytes = packet->caplen,
					     .type = (linktype + 1) << 16 };
	else if (is_link_local(headers.macs))
		memcpy(content->head, headers.macs, 2 * (size_t)ETH_ALEN);
	return payload.captured == payload.length;
}

/* A copy that this host sent has an unfinished checksum, and the same from a mirror has not. */
static __attribute__((noinline)) bool fingerprint_any(const struct fingerprint_key *key,
						      const struct batch *batch,
						      const struct packet *packet,
						      struct fingerprint *print)
{
	struct checksum_undo undo;
	struct content content;
	bool found;

	checksum_finish(packet, batch->linktype, &undo);
	found = find_content(&content, batch->linktype, packet);
	if (found)
		*print = hash(key, &content, batch->has_backlog);
	checksum_restore(&undo);
	return found;
}

/* A short cut for whole IP packets on Ethernet with at most one tag. */
static ALWAYS_INLINE bool find_usual_content(struct content *content, const struct packet *packet)
{
	const uint8_t *ip = packet->data + ETH_HLEN;
	uint32_t bytes;

	if (load_be16(ip - 2) == ETH_P_8021Q)
		ip += TAG_BYTES;
	if (load_be16(ip - 2) == ETH_P_IP && *ip == 0x45 &&
	    (bytes = load_be16(ip + 2)) >= IPV4_BYTES)
		*content = ip_content(ip, false, bytes);
	else if (load_be16(ip - 2) == ETH_P_IPV6 && *ip >> 4 == 6 &&
		 (bytes = IPV6_BYTES + load_be16(ip + 4)) > IPV6_BYTES)
		*content = ip_content(ip, true, bytes);
	else
		return false;
	return (size_t)(ip - packet->data) + bytes <= packet->caplen && !packet->checksum;
}

uint64_t fingerprint_batch(const struct fingerprint_key *key, const struct batch *batch,
			   struct fingerprint_lines lines, struct fingerprint prints[BATCH_MAX])
{
	const struct packet *packet = batch->packets, *end = packet + batch->count;
	bool is_ethernet = batch->linktype == LINK_ETHERNET, prefetches = batch->has_backlog;
	uint64_t mask = batch_mask(batch->count);

	for (; packet < end; packet++, prints++) {
		struct content content;

		if (LIKELY(is_ethernet && find_usual_content(&content, packet))) {
			*prints = hash(key, &content, prefetches);
		} else if (!fingerprint_any(key, batch, packet, prints)) {
			mask &= ~(UINT64_C(1) << (packet - batch->packets));
			continue;
		}
		__builtin_prefetch(lines.first + (prints->place & lines.mask) * CACHE_LINE, 1);
	}
	return mask;
}
