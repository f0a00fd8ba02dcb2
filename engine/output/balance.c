/*
 * Rendezvous hashing: each target scores the pair of addresses, and the highest score wins. So a
 * new target takes an even share from the others and moves nothing between them, and the order in
 * which targets are named does not matter.
 *
 * The hash has no seed and must never change, or an upgrade would move flows between sensors.
 */
#include "engine/output/balance.h"

#include <endian.h>

#include "base/flow/carriers.h"
#include "base/net/headers_walk.h"

enum {
	ARP_IPV4_BYTES = 28,
	ARP_SIZES_OFFSET = 4,
	ARP_SENDER_OFFSET = 14,
	ARP_TARGET_OFFSET = 24,
};

/* The last step of SplitMix64. Each bit changes half of the result, so a subnet spreads evenly. */
static ALWAYS_INLINE uint64_t scramble(uint64_t word)
{
	word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
	return word ^ word >> 31;
}

void balance_add(struct balance *balance, const char *target)
{
	const char *slash = strrchr(target, '/');
	uint64_t key = 0;

	for (const char *at = slash ? slash + 1 : target; *at; at++)
		key = scramble(key + (uint8_t)*at);
	/* FIFOs in different directories may have one name. */
	for (unsigned i = 0; i < balance->count; i++)
		if (balance->keys[i] == key)
			key = scramble(key);
	balance->keys[balance->count++] = key;
}

static ALWAYS_INLINE uint64_t hash_ipv4(const uint8_t *address)
{
	return scramble(load_be32(address));
}

static ALWAYS_INLINE uint64_t hash_ipv6(const uint8_t *address)
{
	return scramble(scramble(be64toh(load64(address))) + be64toh(load64(address + 8)));
}

static uint64_t hash_mac(const uint8_t *address)
{
	return scramble((uint64_t)load_be16(address) << 32 | load_be32(address + 2));
}

/* A sum is the same in both directions. */
static ALWAYS_INLINE uint64_t hash_ip_pair(const struct headers *headers)
{
	return headers->ip_version == 4
		       ? hash_ipv4(headers->source) + hash_ipv4(headers->destination)
		       : hash_ipv6(headers->source) + hash_ipv6(headers->destination);
}

/* Often only one direction of a flow has MPLS labels, so the IP addresses behind them count. */
static __attribute__((noinline)) uint64_t hash_other(uint32_t linktype, const struct packet *packet)
{
	struct headers headers;
	const struct slice *rest = &headers.rest;

	headers_parse(&headers, linktype, packet);
	if (headers.ip_version)
		return hash_ip_pair(&headers);
	if (headers.ethertype == ETH_P_ARP && rest->captured >= ARP_IPV4_BYTES &&
	    load_be16(rest->data + ARP_SIZES_OFFSET) == (ETH_ALEN << 8 | sizeof(struct in_addr)))
		return hash_ipv4(rest->data + ARP_SENDER_OFFSET) +
		       hash_ipv4(rest->data + ARP_TARGET_OFFSET);
	carriers_walk(&headers, linktype);
	if (headers.ip_version)
		return hash_ip_pair(&headers);
	return headers.macs ? hash_mac(headers.macs) + hash_mac(headers.macs + ETH_ALEN) : 0;
}

static ALWAYS_INLINE uint64_t hash_pair(uint32_t linktype, const struct packet *packet)
{
	struct headers headers;

	if (LIKELY(linktype == LINK_ETHERNET)) {
		headers_walk(&headers, LINK_ETHERNET, packet, VIEW_HOST);
		if (LIKELY(headers.ip_version))
			return hash_ip_pair(&headers);
	}
	return hash_other(linktype, packet);
}

static ALWAYS_INLINE unsigned choose_target(const struct balance *balance, uint64_t pair)
{
	uint64_t best = 0;

	/* The target's number rides in the score's low bits, so that the loop has no branch. */
	for (unsigned i = 0; i < balance->count; i++) {
		uint64_t score = scramble(pair ^ balance->keys[i]) * FEED_TARGETS_MAX + i;

		best = MAX(best, score);
	}
	return best % FEED_TARGETS_MAX;
}

void balance_split(const struct balance *balance, const struct batch *batch, uint64_t mask,
		   uint64_t shares[FEED_TARGETS_MAX])
{
	memset(shares, 0, balance->count * sizeof(*shares));
	for (; mask; mask &= mask - 1) {
		const struct packet *packet = &batch->packets[__builtin_ctzll(mask)];

		shares[choose_target(balance, hash_pair(batch->linktype, packet))] |= mask & -mask;
	}
}
