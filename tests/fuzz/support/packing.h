/* Compresses a file in pieces, each of which a reader gets in a fill of its own. */
#ifndef RCAP_TESTS_PACKING_H
#define RCAP_TESTS_PACKING_H

#include "tests/fuzz/support/fuzz.h"

enum packing {
	PACKING_NONE,
	PACKING_GZIP_MEMBERS,
	PACKING_ZSTD_FRAMES,
	PACKING_ZSTD_BLOCKS, /* of one frame, as rcap writes them */
	PACKINGS,
};

void scratch_write_packed(const char *path, struct bytes contents, enum packing packing,
			  size_t piece_bytes);

#endif
