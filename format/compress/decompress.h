/*
 * Streaming gzip and zstd decompression, of any number of members or frames in a row. The caller
 * owns a decompressor and fills its input. One thread at a time may use it.
 */
#ifndef RCAP_FORMAT_COMPRESS_DECOMPRESS_H
#define RCAP_FORMAT_COMPRESS_DECOMPRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

enum { COMPRESSION_MAGIC_BYTES = 4 };

enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_ZSTD };

struct decompressor {
	size_t input_used, input_bytes;
	bool inside_member; /* if the input ends here, the file was cut short */

	bool checks_member; /* the present one ends with a checksum */

	enum compression compression;
	const char *damage;
	void *state;	 /* NULL while it sleeps */
	uint8_t input[]; /* the caller refills it when it is used up */
};

enum compression compression_of(const uint8_t magic[COMPRESSION_MAGIC_BYTES]);

/* NULL if there is no memory. */
struct decompressor *decompressor_new(enum compression compression, size_t input_bytes);
void decompressor_free(struct decompressor *decompressor);

/* Gives up most of its memory. It cannot run until it is restarted. */
void decompressor_sleep(struct decompressor *decompressor);
/* Drops its input; the next begins a member. False if there is no memory. */
bool decompressor_restart(struct decompressor *decompressor);

/* The most memory that it can have touched, having taken and given this much. */
size_t decompressor_memory_bytes(const struct decompressor *decompressor, uint64_t taken_bytes,
				 uint64_t given_bytes);

/*
 * *bytes is the room at `to`, and is set to how much was produced. Returns NULL, or static text
 * that describes the damage. Every later call returns that again, until a restart.
 */
const char *decompressor_run(struct decompressor *decompressor, uint8_t *to, size_t *bytes);

#endif
