/*
 * zstd, as one frame that is built piece by piece. Wireshark takes a large file of several frames
 * for a damaged one. The frame has no checksum, so that frame_end can follow any piece and make a
 * valid file of it. For one thread at a time.
 */
#ifndef RCAP_FORMAT_COMPRESS_H
#define RCAP_FORMAT_COMPRESS_H

#include <stdint.h>

#include "base/error.h"

#define FRAME_INPUT_MAX MIB

enum { FRAME_END_BYTES = 3 };

extern const uint8_t frame_end[FRAME_END_BYTES];

struct compressor;

struct compressor *compressor_new(struct error *err);
void compressor_free(struct compressor *compressor);
/* Before its first piece: it will look less far back, and need a fraction of the memory. */
void compressor_make_lean(struct compressor *compressor);

/* The most that a piece of this much input can take, with the frame's header and end. */
size_t frame_bytes_max(size_t input_bytes);
/* The most input whose piece is sure to fit. */
size_t frame_input_max(size_t frame_bytes);

/* The next piece will begin a new frame. */
void compressor_restart(struct compressor *compressor);
/* Returns one piece, valid until the next call, and sets *bytes to its size. NULL: no memory. */
uint8_t *compressor_piece(struct compressor *compressor, const void *data, size_t *bytes);

#endif
