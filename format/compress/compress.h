/*
 * Writes zstd (RFC 8878) so that a file is valid after every write. A frame is built from pieces,
 * each of whole blocks. A "frame end" is an empty last block and the checksum so far. The writer
 * puts one after each piece, and overwrites it with the next piece.
 *
 * The caller owns a compressor, and one thread at a time may use it. The frame_*() functions keep
 * no state.
 */
#ifndef RCAP_FORMAT_COMPRESS_COMPRESS_H
#define RCAP_FORMAT_COMPRESS_COMPRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define FRAME_INPUT_MAX MIB

enum {
	FRAME_BLOCK_HEAD = 3,
	FRAME_CHECKSUM_BYTES = 4,
	FRAME_END_BYTES = FRAME_BLOCK_HEAD + FRAME_CHECKSUM_BYTES,
	/* The byte of a frame's header that says what the frame has (RFC 8878, 3.1.1.1.1). */
	FRAME_DESCRIPTOR = 4,
	FRAME_HAS_CHECKSUM = 0x04,
	/* Wireshark reads a file in steps of this size, and looks for the magic number of the next
	 * frame at the start of the last step. So every frame begins at a multiple of it. */
	FRAME_ALIGNMENT = 131075,
	FRAME_PADDING_MIN = 6 + FRAME_END_BYTES,
	FRAME_PADDING_MAX = 16384,
};

/* Types of block, in bits 1 and 2 of its head (RFC 8878, 3.1.1.2.2). */
enum { BLOCK_RAW, BLOCK_RLE };

struct compressor;

struct compressor *compressor_new(struct error *err);
void compressor_free(struct compressor *compressor);
/* Before its first piece: it will look less far back, and need a fraction of the memory. */
void compressor_make_lean(struct compressor *compressor);

/* The most that a piece of this much input can take, with the frame's header and end. */
size_t frame_bytes_max(size_t input_bytes);
/* The most input whose piece is sure to fit. */
size_t frame_input_max(size_t frame_bytes);

bool frame_has_magic(const void *at, size_t bytes);
/* An empty last block, and the checksum. */
void frame_end(uint8_t to[FRAME_END_BYTES], uint32_t checksum);
/* Empty blocks that end the frame: from FRAME_PADDING_MIN to FRAME_PADDING_MAX bytes of them. */
void frame_pad(uint8_t *to, size_t bytes, uint32_t checksum);

/* The next piece will begin a new frame. */
void compressor_restart(struct compressor *compressor);
/*
 * Returns one piece, valid until the next call, and sets *bytes to its size. The frame's end lies
 * after it, for whoever wants it. NULL: no memory.
 */
uint8_t *compressor_piece(struct compressor *compressor, const void *data, size_t *bytes);
/* Of the frame so far. */
uint32_t compressor_checksum(const struct compressor *compressor);

#endif
