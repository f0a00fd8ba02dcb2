/* Records that are streamed past the cache, beside the same records written plainly. */
#include <setjmp.h>
#include <stdarg.h>

#include "format/pcap/record.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { FRAME_MAX = 3000, BATCHES = 8, BATCH_PACKETS = 24 };
enum { OUTPUT_BYTES = BATCHES * BATCH_PACKETS * (FRAME_MAX + 64) };

static struct packet random_packet(struct random *random, const uint8_t *noise)
{
	static const uint32_t longest[] = { 70, 2 * RECORD_SMALL_BYTES, FRAME_MAX };
	uint32_t caplen = random_below(random, RANDOM_PICK(random, longest) + 1);

	return (struct packet){
		.data = noise + random_below(random, CACHE_LINE),
		/* Over a few seconds, so that some share one and some do not. */
		.time_ns = 1700000000 * NS_PER_S + random_below(random, 3 * NS_PER_S),
		.caplen = caplen,
		.wirelen = caplen + random_below(random, 3),
		.direction = (uint8_t)random_below(random, 3),
	};
}

static void compare_with_plain_writes(enum isa isa)
{
	static _Alignas(CACHE_LINE) uint8_t streamed[OUTPUT_BYTES], plain[OUTPUT_BYTES];
	uint8_t noise[CACHE_LINE + FRAME_MAX + PACKET_SLACK];
	struct random random = random_seeded(1);

	for (unsigned round = 0; round < 4 * CACHE_LINE; round++) {
		enum encoding encoding = round / CACHE_LINE;
		uint8_t *start = streamed + round % CACHE_LINE, *end = plain;
		struct stream_tail tail = { 0 };
		struct record_clock clock = { 0 };

		random_fill(&random, noise, sizeof(noise));
		for (int batch = 0; batch < BATCHES; batch++) {
			struct stream_window window;
			struct streamer stream =
				stream_resume(&window, &tail, start + (end - plain));

			stream.isa = isa;
			stream.prefetches_far = batch % 2;
			for (uint32_t left = random_below(&random, BATCH_PACKETS); left; left--) {
				struct packet packet = random_packet(&random, noise);

				record_stream(&stream, encoding, &clock, &packet, packet.caplen);
				end = record_write(encoding, &(struct record_clock){ 0 }, end,
						   &packet, packet.caplen);
			}
			stream_suspend(&stream, &tail);
		}
		stream_close(&tail, start + (end - plain));
		assert_true(end > plain);
		assert_memory_equal(start, plain, (size_t)(end - plain));
	}
}

static void test_streamed_records_equal_plain_ones(void **state)
{
	(void)state;
	compare_with_plain_writes(ISA_BASE);
}

#ifdef __x86_64__
static void compare_if_present(enum isa isa, const char *name)
{
	if (isa_best() < isa) {
		print_message("this processor has no %s\n", name);
		skip();
	}
	compare_with_plain_writes(isa);
}

static void test_records_streamed_with_avx2_equal_plain_ones(void **state)
{
	(void)state;
	compare_if_present(ISA_AVX2, "AVX2");
}

static void test_records_streamed_with_avx512_equal_plain_ones(void **state)
{
	(void)state;
	compare_if_present(ISA_AVX512, "AVX-512");
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_streamed_records_equal_plain_ones),
#ifdef __x86_64__
		cmocka_unit_test(test_records_streamed_with_avx2_equal_plain_ones),
		cmocka_unit_test(test_records_streamed_with_avx512_equal_plain_ones),
#endif
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
