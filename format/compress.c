#include "format/compress.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

/* Higher levels gain little on packets and fall behind a fast link sooner. */
enum { LEVEL = 1 };
enum { LEAN_WINDOW_LOG = 15, LEAN_HASH_LOG = 12 };

/* An empty block, stored raw and marked as the last (RFC 8878, 3.1.1.2). */
const uint8_t frame_end[FRAME_END_BYTES] = { 1, 0, 0 };

struct compressor {
	ZSTD_CCtx *context;
	uint8_t piece[ZSTD_COMPRESSBOUND(FRAME_INPUT_MAX)];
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

/* An empty raw block is three zeros, and an empty run takes four bytes. */
void frame_pad(uint8_t *to, size_t bytes)
{
	enum { RUN_BLOCK = 2, RUN_BYTES = 4 };

	memset(to, 0, bytes);
	for (size_t run = 0; run < bytes % 3; run++)
		to[run * RUN_BYTES] = RUN_BLOCK;
	memcpy(to + bytes - FRAME_END_BYTES, frame_end, FRAME_END_BYTES);
}

void compressor_restart(struct compressor *compressor)
{
	ZSTD_CCtx_reset(compressor->context, ZSTD_reset_session_only);
}

uint8_t *compressor_piece(struct compressor *compressor, const void *data, size_t *bytes)
{
	ZSTD_outBuffer out = { compressor->piece, sizeof(compressor->piece), 0 };
	ZSTD_inBuffer in = { data, *bytes, 0 };
	size_t unflushed = ZSTD_compressStream2(compressor->context, &out, &in, ZSTD_e_flush);

	*bytes = out.pos;
	return unflushed ? NULL : compressor->piece;
}
