/* The vector decoding of CQEs, beside its scalar twin. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "capture/mlx5/cqe.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { LOG_STRIDE_BYTES_MAX = 11, STRIDES_MAX = 4096 };

static struct wqe_cursor random_cursor(struct random *random)
{
	static uint8_t buffer[STRIDES_MAX << LOG_STRIDE_BYTES_MAX];
	uint32_t strides = STRIDES_MAX >> random_below(random, 5);

	return (struct wqe_cursor){
		.buffer = buffer,
		.stride = random_below(random, strides),
		.strides = strides,
		.log_stride_bytes = LOG_STRIDE_BYTES_MAX - random_below(random, 6),
		.id = (uint16_t)random_next(random),
		.id_bits = (uint16_t)(0x1fff >> random_below(random, 12)),
		.link = (uint16_t)random_next(random),
		.direction = (uint8_t)random_below(random, 3),
		.op_own = PLAIN_RECEIVE | random_below(random, 2),
		.has_backlog = random_one_in(random, 2),
		.line = { .time_ns = random_next(random) >> 2,
			  .fraction = (uint32_t)random_next(random),
			  .slope = random_next(random) >> (24 + random_below(random, 12)),
			  .span_limit = random_one_in(random, 8) ? 1 + random_below(random, 200)
								 : 1 << 23 },
		/* Sometimes the low half of the stamps is about to wrap. */
		.anchor = random_next(random) | (random_one_in(random, 8) ? 0xffffff00 : 0),
	};
}

/* They follow one another, perhaps past the WQE's end. All that has no meaning here is noise. */
static void fill_cqes(struct random *random, const struct wqe_cursor *cursor,
		      struct mlx5_cqe64 cqes[BATCH_MAX])
{
	static const uint32_t tags[] = { 0, FLOW_TAG_TRAPPED, 0x100, 0x10001 };
	uint32_t stride = cursor->stride, gap_max = 1U << random_below(random, 20);
	uint64_t ticks = cursor->anchor;

	random_fill(random, cqes, BATCH_MAX * sizeof(*cqes));
	for (struct mlx5_cqe64 *cqe = cqes; cqe < cqes + BATCH_MAX; cqe++) {
		uint32_t strides = 1 + random_below(random, 4);
		uint32_t room = strides << cursor->log_stride_bytes;
		uint32_t length = random_one_in(random, 4) ? room : 1 + random_below(random, room);

		if (random_one_in(random, 300))
			length = random_one_in(random, 2) ? 0 : room + 1;
		cqe->byte_cnt = htobe32(strides << COUNT_STRIDES_SHIFT | length);
		cqe->wqe_counter = htobe16((uint16_t)stride);
		cqe->wqe_id = htobe16(cursor->id ^ (cqe->wqe_id & ~cursor->id_bits));
		cqe->sop_drop_qpn = htobe32(RANDOM_PICK(random, tags));
		if (random_one_in(random, 100))
			cqe->sop_drop_qpn |= htobe32(random_below(random, 256) << DROP_COUNT_SHIFT);
		cqe->timestamp = htobe64(ticks);
		cqe->op_own = cursor->op_own | (cqe->op_own & ~ALL_BUT_SOLICITED);
		ticks += random_below(random, gap_max);
		stride += strides;
	}
}

static void test_any_cqes_are_decoded_as_the_twin_decodes_them(void **state)
{
	static const unsigned fields[] = { 2,  3,  44, 45, 46, 47, 48, 51, 52,
					   54, 55, 56, 57, 58, 59, 60, 61, 63 };
	struct random random = random_seeded(1);
	unsigned whole = 0, cut = 0;

	(void)state;
	for (int round = 0; round < 10000; round++) {
		struct wqe_cursor cursor = random_cursor(&random), twin = cursor;
		unsigned count = random_below(&random, BATCH_MAX + 1), decoded;
		struct packet got[BATCH_MAX], want[BATCH_MAX];
		struct mlx5_cqe64 cqes[BATCH_MAX];

		fill_cqes(&random, &cursor, cqes);
		((uint8_t *)&cqes[random_below(&random, BATCH_MAX)])[RANDOM_PICK(
			&random, fields)] ^= 1U << random_below(&random, 8);
		decoded = cqes_decode(ISA_BASE, &twin, cqes, count, want);
		assert_int_equal(cqes_decode(isa_best(), &cursor, cqes, count, got), decoded);
		assert_int_equal(cursor.stride, twin.stride);
		assert_int_equal(cursor.last_span, twin.last_span);
		assert_int_equal(cursor.misnumbered, twin.misnumbered);
		assert_int_equal(cursor.dropped, twin.dropped);
		for (unsigned i = 0; i < decoded; i++)
			twin.dropped -= ((const uint8_t *)&cqes[i])[56];
		assert_int_equal(twin.dropped, 0);
		for (unsigned i = 0; i < decoded; i++)
			assert_memory_equal(&got[i], &want[i],
					    offsetof(struct packet, trapped) + 1);
		whole += decoded == count;
		cut += decoded < count;
	}
	assert_true(whole > 1000 && cut > 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_any_cqes_are_decoded_as_the_twin_decodes_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
