#include "tests/fuzz/support/packing.h"

#include <stdio.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

#include "format/compress/compress.h"

static void write_gzip(FILE *out, struct bytes piece)
{
	enum { GZIP_WINDOW = 16 + MAX_WBITS, LEAST_MEMORY = 1 };
	static uint8_t member[2 * FRAME_INPUT_MAX];
	static z_stream stream;

	if (!stream.state)
		require(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, LEAST_MEMORY,
				     Z_FIXED) == Z_OK);
	stream.next_in = piece.data;
	stream.avail_in = piece.count;
	stream.next_out = member;
	stream.avail_out = sizeof(member);
	require(deflate(&stream, Z_FINISH) == Z_STREAM_END);
	fwrite(member, 1, stream.total_out, out);
	deflateReset(&stream);
}

static void write_zstd(FILE *out, struct bytes piece, bool ends_frame)
{
	static struct compressor *compressor;
	const uint8_t *packed;

	if (!compressor) {
		compressor = compressor_new(&(struct error){ 0 });
		require(compressor);
		compressor_make_lean(compressor);
	}
	packed = compressor_piece(compressor, piece.data, &piece.count);
	require(packed);
	fwrite(packed, 1, piece.count, out);
	if (!ends_frame)
		return;
	fwrite(packed + piece.count, 1, FRAME_END_BYTES, out);
	compressor_restart(compressor);
}

void scratch_write_packed(const char *path, struct bytes contents, enum packing packing,
			  size_t piece_bytes)
{
	size_t count;
	char *packed;
	FILE *out = open_memstream(&packed, &count);

	require(out);
	while (contents.count) {
		struct bytes piece = take_bytes(&contents, piece_bytes);

		if (packing == PACKING_NONE)
			fwrite(piece.data, 1, piece.count, out);
		else if (packing == PACKING_GZIP_MEMBERS)
			write_gzip(out, piece);
		else
			write_zstd(out, piece, packing == PACKING_ZSTD_FRAMES || !contents.count);
	}
	require(!fclose(out));
	scratch_write(path, (struct bytes){ (uint8_t *)packed, count });
	free(packed);
}
