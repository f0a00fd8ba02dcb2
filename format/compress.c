#include "format/compress.h"

#include <errno.h>
#include <stdlib.h>
#include <zstd.h>

/* Higher levels gain little on packets and fall behind a fast link sooner. */
enum { LEVEL = 1 };

struct compressor {
	ZSTD_CCtx *context;
	uint8_t frame[ZSTD_COMPRESSBOUND(FRAME_INPUT_MAX)];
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
	ZSTD_CCtx_setParameter(compressor->context, ZSTD_c_checksumFlag, 1);
	return compressor;
}

void compressor_free(struct compressor *compressor)
{
	if (compressor)
		ZSTD_freeCCtx(compressor->context);
	free(compressor);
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

uint8_t *compressor_frame(struct compressor *compressor, const void *data, size_t *bytes)
{
	*bytes = ZSTD_compress2(compressor->context, compressor->frame, sizeof(compressor->frame),
				data, *bytes);
	return ZSTD_isError(*bytes) ? NULL : compressor->frame;
}
