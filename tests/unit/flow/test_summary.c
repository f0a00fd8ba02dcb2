#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/flow/summary.h"
#include "tests/unit/support/random.h"

#define HEADER(bytes) \
	{ \
		bytes, sizeof(bytes) - 1 \
	}

/* What may stand between the MAC addresses and an IPv4 header. */
static const struct {
	const char *bytes;
	size_t size;
} carriers[] = {
	HEADER("\x08\x00"),
	HEADER("\x88\xa8\0\5\x81\0\0\6\x81\0\0\7\x08\x00"),
	HEADER("\x88\x47\0\0\x10\x40\0\0\x21\x40"),
	HEADER("\x88\x47\0\0\x21\x40\0\0\0\0twelve bytes\x81\0\0\6\x08\x00"),
	HEADER("\x88\x64\x11\0\0\1\0\x1e\0\x21"),
	HEADER("\xd2\x8b\0\1\0\x10secsnsec\x08\x00"),
	HEADER("\xd2\x8b\0\1\1\x20ssnsec\x88\x47\0\0\x21\x40"),
};

static const uint8_t udp[] = { 0x45, 0, 0, 28, 0,  0, 0, 0, 64, 17, 0, 0,
			       10,   0, 0, 1,  10, 0, 0, 2, 0,	7,  0, 9 };

/* The packet has a block of its own, so that a sanitizer sees any read past its end. */
static struct flow_tuple summarise(const uint8_t *frame, size_t bytes, uint32_t *ip_bytes)
{
	static struct summary_batch summaries;
	uint8_t *data = memcpy(malloc(bytes + !bytes), frame, bytes);
	struct batch batch = { .count = 1, .linktype = LINK_ETHERNET };

	batch.packets[0] =
		(struct packet){ .data = data, .caplen = (uint32_t)bytes, .wirelen = 200 };
	summary_batch_fill(&summaries, &batch, 1, COUNT_FRAME_BYTES);
	assert_int_equal(summaries.batch.packets[0].wirelen, 200);
	summary_batch_fill(&summaries, &batch, 1, COUNT_IP_BYTES);
	free(data);
	assert_in_range(*ip_bytes = summaries.batch.packets[0].wirelen, 20, 200);
	return summaries.summaries[0].tuple;
}

static void test_a_frame_gives_as_much_as_was_captured_behind_any_carrier(void **state)
{
	struct random random = random_seeded(1);
	uint32_t ip_bytes;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(carriers); i++) {
		uint8_t frame[128] = { 0 };
		uint8_t *ip = mempcpy(frame + 12, carriers[i].bytes, carriers[i].size);
		size_t whole = (size_t)((uint8_t *)mempcpy(ip, udp, sizeof(udp)) - frame);

		for (size_t bytes = 0; bytes <= whole; bytes++) {
			struct flow_tuple tuple = summarise(frame, bytes, &ip_bytes);

			assert_int_equal(ip_bytes, tuple.ip_version ? 28 : 200);
			assert_int_equal(tuple.ip_version, bytes >= whole - 4 ? 4 : 0);
			assert_int_equal(tuple.lacks_ports, tuple.ip_version && bytes < whole);
			assert_int_equal(tuple.ports[FLOW_DST], bytes == whole ? 9 : 0);
		}
		for (unsigned round = 0; round < 2000; round++) {
			uint8_t damaged[sizeof(frame)];

			memcpy(damaged, frame, sizeof(frame));
			random_fill(&random, damaged + random_below(&random, (uint32_t)whole), 1);
			summarise(damaged, random_below(&random, sizeof(damaged)), &ip_bytes);
		}
	}
}

/* Segmentation offload leaves the length zero, and a broken packet may claim too much. */
static void test_the_frame_gives_an_ip_length_that_the_header_does_not(void **state)
{
	static const uint16_t stated[] = { 0, 187, UINT16_MAX };
	uint8_t frame[14 + sizeof(udp)] = { [12] = 0x08 };
	uint32_t ip_bytes;

	(void)state;
	memcpy(frame + 14, udp, sizeof(udp));
	for (size_t i = 0; i < ARRAY_SIZE(stated); i++) {
		store_be16(frame + 16, stated[i]);
		summarise(frame, sizeof(frame), &ip_bytes);
		assert_int_equal(ip_bytes, 186);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_frame_gives_as_much_as_was_captured_behind_any_carrier),
		cmocka_unit_test(test_the_frame_gives_an_ip_length_that_the_header_does_not),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
