/* zstd, in independent frames: a file of them is valid after any one. For one thread at a time. */
#ifndef RCAP_FORMAT_COMPRESS_H
#define RCAP_FORMAT_COMPRESS_H

#include <stdint.h>

#include "base/error.h"

#define FRAME_INPUT_MAX MIB

struct compressor;

struct compressor *compressor_new(struct error *err);
void compressor_free(struct compressor *compressor);

/* The most that a frame of this much input can take. */
size_t frame_bytes_max(size_t input_bytes);
/* The most input whose frame is sure to fit. */
size_t frame_input_max(size_t frame_bytes);

/* Returns one frame, valid until the next call, and sets *bytes to its size. NULL: no memory. */
uint8_t *compressor_frame(struct compressor *compressor, const void *data, size_t *bytes);

#endif
