/*
 * A keyed hash of all that the copies of a packet have in common: an IP packet but for its TTL or
 * hop limit, DSCP, ECN and header checksum; or the type and payload of any other frame. Link
 * headers, tags and padding play no part. Any thread may call, on a batch that it has borrowed.
 */
#ifndef RCAP_ENGINE_STAGE_FINGERPRINT_H
#define RCAP_ENGINE_STAGE_FINGERPRINT_H

#include "base/net/packet.h"

enum { FINGERPRINT_BLOCK_WORDS = 256 };

/* Fill it with random bytes. Two different packets then agree with odds of about 1 in 2^64. */
struct fingerprint_key {
	uint64_t block[FINGERPRINT_BLOCK_WORDS];
	uint64_t head[2], sizes[2], chain[2], finish[2];
};

struct fingerprint {
	uint64_t tag, place;
};

/* The cache lines of a table, of which `place` picks one. It is fetched while hashing goes on. */
struct fingerprint_lines {
	const char *first;
	uint64_t mask;
};

/*
 * Returns the mask of the packets that got a fingerprint. The others could not be told from a
 * different packet, and so must never be taken for copies.
 */
uint64_t fingerprint_batch(const struct fingerprint_key *key, const struct batch *batch,
			   struct fingerprint_lines lines, struct fingerprint prints[BATCH_MAX]);

#endif
