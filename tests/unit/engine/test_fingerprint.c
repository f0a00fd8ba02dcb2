/* Which bits of a packet its fingerprint depends on. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/bytes.h"
#include "engine/stage/fingerprint.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { BYTES_MAX = 6400, IP_AT = 14 };

static struct fingerprint_key key;
static uint8_t frame[BYTES_MAX + PACKET_SLACK];

static struct fingerprint print_of(uint32_t linktype, const uint8_t *data, uint32_t bytes)
{
	struct batch batch = { .packets = { { .data = data, .caplen = bytes, .wirelen = bytes } },
			       .count = 1,
			       .linktype = linktype };
	struct fingerprint prints[BATCH_MAX];

	assert_int_equal(fingerprint_batch(&key, &batch,
					   (struct fingerprint_lines){ (const char *)frame, 0 },
					   prints),
			 1);
	return prints[0];
}

static void make_frame(struct random *random, bool six, unsigned ip_bytes)
{
	random_fill(random, &key, sizeof(key));
	random_fill(random, frame, sizeof(frame));
	store_be16(frame + 12, six ? 0x86dd : 0x0800);
	frame[IP_AT] = six ? 0x60 : 0x45;
	store_be16(frame + IP_AT + (six ? 4 : 2), (uint16_t)(ip_bytes - (six ? 40 : 0)));
}

/* `at` counts from the IP header. */
static bool may_differ(bool six, unsigned at, unsigned bit)
{
	if (six)
		return at == 7 || (at == 0 && bit < 0x10) || (at == 1 && bit >= 0x10);
	return at == 1 || at == 8 || at == 10 || at == 11;
}

static void check_each_bit(struct random *random, bool six, unsigned ip_bytes)
{
	uint32_t bytes = IP_AT + ip_bytes + random_below(random, 8);
	struct fingerprint first, other;

	make_frame(random, six, ip_bytes);
	first = print_of(LINK_ETHERNET, frame, bytes);
	other = print_of(LINK_RAW, frame + IP_AT, ip_bytes); /* this takes no short cut */
	assert_memory_equal(&first, &other, sizeof(first));
	for (unsigned at = 0; at < bytes + 16; at++) {
		for (unsigned bit = 1; bit < 256; bit *= 2) {
			bool counts = at >= 12 && at < IP_AT + ip_bytes &&
				      !(at >= IP_AT && may_differ(six, at - IP_AT, bit));

			frame[at] ^= (uint8_t)bit;
			other = print_of(LINK_ETHERNET, frame, bytes);
			frame[at] ^= (uint8_t)bit;
			assert_int_equal(other.tag != first.tag, counts);
			assert_int_equal(other.place != first.place, counts);
		}
	}
}

static void test_each_bit_counts_but_those_that_may_differ(void **state)
{
	static const unsigned long_sizes[] = { 1500, 2064, 2065, 4200 };
	struct random random = random_seeded(1);

	(void)state;
	for (unsigned six = 0; six < 2; six++) {
		for (unsigned bytes = six ? 41 : 20; bytes < 170; bytes++)
			check_each_bit(&random, six, bytes);
		for (size_t i = 0; i < ARRAY_SIZE(long_sizes); i++)
			check_each_bit(&random, six, long_sizes[i]);
	}
}

static void test_parts_of_a_payload_cannot_change_places(void **state)
{
	struct random random = random_seeded(2);
	uint8_t *body = frame + IP_AT + 16, part[2048];

	(void)state;
	for (size_t bytes = 8; bytes <= sizeof(part); bytes *= 2) {
		uint64_t before;

		make_frame(&random, false, BYTES_MAX - IP_AT);
		before = print_of(LINK_ETHERNET, frame, BYTES_MAX).tag;
		memcpy(part, body + bytes, bytes);
		memcpy(body + bytes, body, bytes);
		memcpy(body, part, bytes);
		assert_int_not_equal(print_of(LINK_ETHERNET, frame, BYTES_MAX).tag, before);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_bit_counts_but_those_that_may_differ),
		cmocka_unit_test(test_parts_of_a_payload_cannot_change_places),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
