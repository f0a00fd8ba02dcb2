#include "format/compress/decompress.h"

#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/bytes.h"
#include "format/compress/compress.h"

/* Adding 16 to the window bits makes zlib accept gzip alone (zlib.h, inflateInit2). */
enum { GZIP_MAGIC = 0x1f8b, GZIP_ONLY_WINDOW = 16 + MAX_WBITS };

enum compression compression_of(const uint8_t magic[COMPRESSION_MAGIC_BYTES])
{
	uint32_t word = le32toh(load32(magic));

	if (load_be16(magic) == GZIP_MAGIC)
		return COMPRESSION_GZIP;
	if (word == ZSTD_MAGICNUMBER || (word & ~0xfU) == ZSTD_MAGIC_SKIPPABLE_START)
		return COMPRESSION_ZSTD;
	return COMPRESSION_NONE;
}

static void *gzip_new(void)
{
	z_stream *stream = calloc(1, sizeof(*stream));

	if (stream && inflateInit2(stream, GZIP_ONLY_WINDOW) == Z_OK)
		return stream;
	free(stream);
	return NULL;
}

struct decompressor *decompressor_new(enum compression compression, size_t input_bytes)
{
	struct decompressor *decompressor = malloc(sizeof(*decompressor) + input_bytes);

	if (!decompressor)
		return NULL;
	*decompressor = (struct decompressor){ .compression = compression };
	if (decompressor_restart(decompressor))
		return decompressor;
	free(decompressor);
	return NULL;
}

void decompressor_sleep(struct decompressor *decompressor)
{
	if (decompressor->compression == COMPRESSION_ZSTD) {
		ZSTD_freeDStream(decompressor->state);
	} else if (decompressor->state) {
		inflateEnd(decompressor->state);
		free(decompressor->state);
	}
	decompressor->state = NULL;
}

void decompressor_free(struct decompressor *decompressor)
{
	if (decompressor)
		decompressor_sleep(decompressor);
	free(decompressor);
}

bool decompressor_restart(struct decompressor *decompressor)
{
	bool is_gzip = decompressor->compression == COMPRESSION_GZIP;

	decompressor->input_used = decompressor->input_bytes = 0;
	decompressor->inside_member = false;
	decompressor->damage = NULL;
	if (!decompressor->state)
		decompressor->state = is_gzip ? gzip_new() : ZSTD_createDStream();
	else if (is_gzip)
		inflateReset(decompressor->state);
	else
		ZSTD_initDStream(decompressor->state);
	return decompressor->state;
}

static const char *run_gzip(struct decompressor *decompressor, uint8_t *to, size_t *bytes)
{
	z_stream *stream = decompressor->state;
	int result;

	stream->next_in = decompressor->input + decompressor->input_used;
	stream->avail_in = (uInt)(decompressor->input_bytes - decompressor->input_used);
	stream->next_out = to;
	stream->avail_out = (uInt)*bytes;
	result = inflate(stream, Z_NO_FLUSH);
	decompressor->input_used = decompressor->input_bytes - stream->avail_in;
	decompressor->inside_member = result != Z_STREAM_END;
	*bytes -= stream->avail_out;
	if (result == Z_STREAM_END)
		result = inflateReset(stream);
	if (result == Z_OK || result == Z_BUF_ERROR)
		return NULL;
	return stream->msg ? stream->msg : zError(result);
}

static const char *run_zstd(struct decompressor *decompressor, uint8_t *to, size_t *bytes)
{
	ZSTD_inBuffer in = { decompressor->input, decompressor->input_bytes,
			     decompressor->input_used };
	ZSTD_outBuffer out = { to, *bytes, 0 };
	size_t result = ZSTD_decompressStream(decompressor->state, &out, &in);

	decompressor->input_used = in.pos;
	decompressor->inside_member = result != 0;
	*bytes = out.pos;
	/* The limit is libzstd's default. */
	if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge)
		return "its zstd window is over the limit of 128 MiB; pipe it from zstd -dc "
		       "--long=31";
	return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

size_t decompressor_memory_bytes(const struct decompressor *decompressor, uint64_t taken_bytes,
				 uint64_t given_bytes)
{
	enum { GZIP_STATE_BYTES = 40 * KIB, ZSTD_STATE_BYTES = 96 * KIB };
	uint64_t ahead_bytes = decompressor->inside_member ? ZSTD_BLOCKSIZE_MAX : 0;

	if (!decompressor->state)
		return 0;
	if (decompressor->compression == COMPRESSION_GZIP)
		return GZIP_STATE_BYTES;
	return MIN(ZSTD_sizeof_DStream(decompressor->state),
		   ZSTD_STATE_BYTES + MIN(taken_bytes, ZSTD_BLOCKSIZE_MAX) + given_bytes +
			   ahead_bytes);
}

/* gzip always has a checksum. If a zstd frame's header is not in sight, assume that it has one. */
static bool next_member_is_checked(const struct decompressor *decompressor)
{
	size_t at = decompressor->input_used + FRAME_DESCRIPTOR;

	return decompressor->compression == COMPRESSION_GZIP || at >= decompressor->input_bytes ||
	       decompressor->input[at] & FRAME_HAS_CHECKSUM;
}

const char *decompressor_run(struct decompressor *decompressor, uint8_t *to, size_t *bytes)
{
	if (decompressor->damage || (!decompressor->inside_member &&
				     decompressor->input_used == decompressor->input_bytes)) {
		*bytes = 0;
		return decompressor->damage;
	}
	if (!decompressor->inside_member)
		decompressor->checks_member = next_member_is_checked(decompressor);
	decompressor->damage = decompressor->compression == COMPRESSION_GZIP
				       ? run_gzip(decompressor, to, bytes)
				       : run_zstd(decompressor, to, bytes);
	decompressor->inside_member |= !!decompressor->damage;
	return decompressor->damage;
}
