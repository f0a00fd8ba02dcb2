#include "format/compress/xxh64.h"

#include "base/bytes.h"
#include "base/macros.h"

#define PRIME1 0x9e3779b185ebca87ULL
#define PRIME2 0xc2b2ae3d27d4eb4fULL
#define PRIME3 0x165667b19e3779f9ULL
#define PRIME4 0x85ebca77c2b2ae63ULL
#define PRIME5 0x27d4eb2f165667c5ULL

static uint64_t rotate(uint64_t value, unsigned bits)
{
	return value << bits | value >> (64 - bits);
}

static uint64_t mix(uint64_t lane, uint64_t word)
{
	return rotate(lane + word * PRIME2, 31) * PRIME1;
}

void xxh64_start(struct xxh64 *hash)
{
	*hash = (struct xxh64){ .lanes = { PRIME1 + PRIME2, PRIME2, 0, -PRIME1 } };
}

/* The lanes are kept in registers: the data might alias them, for all the compiler knows. */
static void add_stripes(struct xxh64 *hash, const uint8_t *at, size_t count)
{
	uint64_t a = hash->lanes[0], b = hash->lanes[1], c = hash->lanes[2], d = hash->lanes[3];

	for (; count--; at += XXH64_STRIPE) {
		a = mix(a, le64toh(load64(at)));
		b = mix(b, le64toh(load64(at + 8)));
		c = mix(c, le64toh(load64(at + 16)));
		d = mix(d, le64toh(load64(at + 24)));
	}
	memcpy(hash->lanes, (uint64_t[]){ a, b, c, d }, sizeof(hash->lanes));
}

void xxh64_add(struct xxh64 *hash, const uint8_t *data, size_t bytes)
{
	size_t held = hash->bytes % XXH64_STRIPE, lead = MIN(bytes, XXH64_STRIPE - held);

	hash->bytes += bytes;
	memcpy(hash->rest + held, data, lead);
	if (held + lead < XXH64_STRIPE)
		return;
	add_stripes(hash, hash->rest, 1);
	add_stripes(hash, data + lead, (bytes - lead) / XXH64_STRIPE);
	held = hash->bytes % XXH64_STRIPE;
	memcpy(hash->rest, data + bytes - held, held);
}

static uint64_t join_lanes(const uint64_t lanes[4])
{
	uint64_t sum = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) +
		       rotate(lanes[3], 18);

	for (unsigned i = 0; i < 4; i++)
		sum = (sum ^ mix(0, lanes[i])) * PRIME1 + PRIME4;
	return sum;
}

uint64_t xxh64_digest(const struct xxh64 *hash)
{
	const uint8_t *at = hash->rest, *end = at + hash->bytes % XXH64_STRIPE;
	uint64_t sum =
		hash->bytes + (hash->bytes < XXH64_STRIPE ? PRIME5 : join_lanes(hash->lanes));

	for (; end - at >= 8; at += 8)
		sum = rotate(sum ^ mix(0, le64toh(load64(at))), 27) * PRIME1 + PRIME4;
	for (; end - at >= 4; at += 4)
		sum = rotate(sum ^ le32toh(load32(at)) * PRIME1, 23) * PRIME2 + PRIME3;
	for (; at < end; at++)
		sum = rotate(sum ^ *at * PRIME5, 11) * PRIME1;
	sum = (sum ^ sum >> 33) * PRIME2;
	sum = (sum ^ sum >> 29) * PRIME3;
	return sum ^ sum >> 32;
}
