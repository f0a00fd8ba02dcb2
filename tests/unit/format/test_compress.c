/* libzstd judges the checksum that ends a frame, after any piece and after any padding. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <zstd.h>

#include "format/compress/compress.h"
#include "tests/unit/support/random.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { FRAMES = 200, PIECES = 8, PIECE_MAX = 300, ROOM = 8192 };

static void assert_valid_and_checked(uint8_t *frame, size_t bytes, const uint8_t *plain,
				     size_t plain_bytes)
{
	uint8_t again[ROOM];

	assert_int_equal(ZSTD_decompress(again, sizeof(again), frame, bytes), plain_bytes);
	assert_memory_equal(again, plain, plain_bytes);
	frame[bytes - 1] ^= 1;
	assert_true(ZSTD_isError(ZSTD_decompress(again, sizeof(again), frame, bytes)));
}

static void test_frame_may_end_after_any_piece(void **state)
{
	struct compressor *compressor = compressor_new(&(struct error){ 0 });
	struct random random = random_seeded(1);
	uint8_t plain[ROOM], frame[ROOM];

	(void)state;
	for (unsigned i = 0; i < FRAMES; i++) {
		size_t plain_bytes = 0, bytes = 0, padding = FRAME_PADDING_MIN + i;

		random_fill(&random, plain, PIECES * PIECE_MAX);
		for (unsigned n = 0; n < PIECES; n++) {
			size_t input = 1 + random_below(&random, i & 1 ? PIECE_MAX : 20),
			       size = input;
			const uint8_t *piece =
				compressor_piece(compressor, plain + plain_bytes, &size);

			assert_true(size + FRAME_END_BYTES <= frame_bytes_max(input));
			memcpy(frame + bytes, piece, size + FRAME_END_BYTES);
			plain_bytes += input;
			bytes += size;
			assert_valid_and_checked(frame, bytes + FRAME_END_BYTES, plain,
						 plain_bytes);
		}
		frame_pad(frame + bytes, padding, compressor_checksum(compressor));
		assert_valid_and_checked(frame, bytes + padding, plain, plain_bytes);
		compressor_restart(compressor);
	}
	compressor_free(compressor);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_frame_may_end_after_any_piece),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
