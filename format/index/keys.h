/*
 * Which rows of the index a key sets. The builder and the search share it, and all of it is part of
 * the file format. Keys have no direction: a source and a destination set the same rows, and so
 * do the addresses outside and inside a tunnel. Addresses are also keyed by a few prefixes, so that
 * a search for a network needs few keys.
 */
#ifndef RCAP_FORMAT_INDEX_KEYS_H
#define RCAP_FORMAT_INDEX_KEYS_H

#include "base/bytes.h"
#include "base/net/packet.h"
#include "format/index/index.h"

/* The numbers are part of the format. */
enum key_kind {
	KEY_IPV4_8,
	KEY_IPV4_16,
	KEY_IPV4_24,
	KEY_IPV4,
	KEY_IPV6_32,
	KEY_IPV6_48,
	KEY_IPV6_64,
	KEY_IPV6,
	KEY_PORT_HIGH, /* its high byte, for ranges */
	KEY_PORT,
	KEY_PROTOCOL,
	KEY_ETHERTYPE,
	KEY_VLAN,
	KEY_TUNNEL_ID,
};

/* The keys that single out a flow get the most rows, and so the fewest false candidates. */
static ALWAYS_INLINE unsigned key_row_count(enum key_kind kind)
{
	if (kind == KEY_IPV4 || kind == KEY_IPV6 || kind == KEY_PORT || kind == KEY_TUNNEL_ID)
		return 3;
	return kind == KEY_IPV4_8 || kind == KEY_IPV6_32 ? 1 : 2;
}

static ALWAYS_INLINE uint64_t key_hash(enum key_kind kind, uint64_t value)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t hash = (value + (kind + 1) * golden) * golden;

	return (hash ^ hash >> 32) * golden;
}

static ALWAYS_INLINE unsigned key_row(uint64_t hash, unsigned which)
{
	return (unsigned)(hash >> (64 - ROW_BITS * (which + 1))) & ((1U << ROW_BITS) - 1);
}

static ALWAYS_INLINE uint64_t ipv6_key(const uint8_t *address)
{
	return key_hash(KEY_IPV6, be64toh(load64(address))) ^ be64toh(load64(address + 8));
}

/* 0 for a link type whose packets are not keyed. */
static inline uint32_t link_kind_bit(uint32_t linktype)
{
	return (uint32_t)((linktype == LINK_ETHERNET) | (linktype == LINK_RAW) << 1 |
			  (linktype == LINK_SLL) << 2 | (linktype == LINK_SLL2) << 3);
}

#endif
