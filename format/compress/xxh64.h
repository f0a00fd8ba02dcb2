/*
 * XXH64 with seed 0, of which zstd makes a frame's checksum (RFC 8878, 3.1.1). libzstd gives that
 * only by ending the frame, and an open file needs it after every write. The caller owns the state.
 */
#ifndef RCAP_FORMAT_COMPRESS_XXH64_H
#define RCAP_FORMAT_COMPRESS_XXH64_H

#include <stddef.h>
#include <stdint.h>

enum { XXH64_STRIPE = 32 };

struct xxh64 {
	uint64_t lanes[4];
	uint64_t bytes;
	uint8_t rest[XXH64_STRIPE]; /* of the last, partial stripe */
};

void xxh64_start(struct xxh64 *hash);
void xxh64_add(struct xxh64 *hash, const uint8_t *data, size_t bytes);
/* Of all that was added so far. More may follow. */
uint64_t xxh64_digest(const struct xxh64 *hash);

#endif
