/*
 * A quick hash for tables in memory. It does not resist an attacker, and its values depend on the
 * host's byte order, so they must never be stored. Any thread may call these.
 */
#ifndef RCAP_BASE_HASH_H
#define RCAP_BASE_HASH_H

#include "base/bytes.h"

/* Multiplying by 2^64 over the golden ratio mixes upwards, and the shift brings that back down. */
static inline uint64_t hash_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

/* Both halves of the product. With a secret in each factor, senders cannot aim at the result. */
static inline uint64_t hash_fold(uint64_t a, uint64_t b)
{
	__uint128_t product = (__uint128_t)a * b;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(uint64_t hash, const uint8_t *data, size_t bytes)
{
	uint64_t tail = 0;

	hash = hash_mix(hash, bytes);
	for (; bytes >= sizeof(tail); data += sizeof(tail), bytes -= sizeof(tail))
		hash = hash_mix(hash, load64(data));
	memcpy(&tail, data, bytes);
	return hash_mix(hash_mix(hash, tail), 0);
}

#endif
