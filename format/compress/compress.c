#include "format/compress/compress.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/bytes.h"
#include "format/compress/xxh64.h"

/* Higher levels gain little on packets and fall behind a fast link sooner. */
enum { LEVEL = 1 };
enum { LEAN_WINDOW_LOG = 15, LEAN_HASH_LOG = 12 };

struct compressor {
	ZSTD_CCtx *context;
	struct xxh64 hash; /* of the frame's input */
	uint8_t piece[ZSTD_COMPRESSBOUND(FRAME_INPUT_MAX) + FRAME_END_BYTES];
};

struct compressor *compressor_new(struct error *err)
{
	struct compressor *compressor = malloc(sizeof(*compressor));

	if (!compressor || !(compressor->context = ZSTD_createCCtx())) {
		fail(err, ENOMEM, NULL, "cannot start the compressor");
		free(compressor);
		return NULL;
	}
	ZSTD_CCtx_setParameter(compressor->context, ZSTD_c_compressionLevel, LEVEL);
	xxh64_start(&compressor->hash);
	return compressor;
}

void compressor_free(struct compressor *compressor)
{
	if (compressor)
		ZSTD_freeCCtx(compressor->context);
	free(compressor);
}

void compressor_make_lean(struct compressor *compressor)
{
	ZSTD_CCtx_setParameter(compressor->context, ZSTD_c_windowLog, LEAN_WINDOW_LOG);
	ZSTD_CCtx_setParameter(compressor->context, ZSTD_c_hashLog, LEAN_HASH_LOG);
}

size_t frame_bytes_max(size_t input_bytes)
{
	return ZSTD_compressBound(input_bytes);
}

size_t frame_input_max(size_t frame_bytes)
{
	size_t input = MIN(frame_bytes, FRAME_INPUT_MAX);

	while (input && frame_bytes_max(input) > frame_bytes)
		input -= MIN(input, frame_bytes_max(input) - frame_bytes);
	return input;
}

bool frame_has_magic(const void *at, size_t bytes)
{
	return bytes >= sizeof(uint32_t) && le32toh(load32(at)) == ZSTD_MAGICNUMBER;
}

/* An empty block, stored raw and marked as the last (RFC 8878, 3.1.1.2), and the checksum. */
void frame_end(uint8_t to[FRAME_END_BYTES], uint32_t checksum)
{
	static const uint8_t last_block[] = { 1, 0, 0 };

	store32(mempcpy(to, last_block, sizeof(last_block)), htole32(checksum));
}

/*
 * An empty raw block is three zeros, and an empty RLE block takes four bytes. At most two of the
 * second kind make the rest a multiple of three.
 */
void frame_pad(uint8_t *to, size_t bytes, uint32_t checksum)
{
	memset(to, 0, bytes);
	for (size_t run = 0; run < (bytes - FRAME_END_BYTES) % FRAME_BLOCK_HEAD; run++)
		to[run * (FRAME_BLOCK_HEAD + 1)] = BLOCK_RLE << 1;
	frame_end(to + bytes - FRAME_END_BYTES, checksum);
}

void compressor_restart(struct compressor *compressor)
{
	ZSTD_CCtx_reset(compressor->context, ZSTD_reset_session_only);
	xxh64_start(&compressor->hash);
}

uint8_t *compressor_piece(struct compressor *compressor, const void *data, size_t *bytes)
{
	ZSTD_outBuffer out = { compressor->piece, sizeof(compressor->piece) - FRAME_END_BYTES, 0 };
	ZSTD_inBuffer in = { data, *bytes, 0 };
	size_t unflushed = ZSTD_compressStream2(compressor->context, &out, &in, ZSTD_e_flush);

	*bytes = out.pos;
	if (unflushed)
		return NULL;
	/* Set here and not through libzstd, which would hash everything a second time. */
	if (!compressor->hash.bytes)
		compressor->piece[FRAME_DESCRIPTOR] |= FRAME_HAS_CHECKSUM;
	xxh64_add(&compressor->hash, data, in.size);
	frame_end(compressor->piece + out.pos, compressor_checksum(compressor));
	return compressor->piece;
}

uint32_t compressor_checksum(const struct compressor *compressor)
{
	return (uint32_t)xxh64_digest(&compressor->hash);
}
