/* A batch's columns and the tests on them, for each instruction set, beside scalar twins. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/net/bpf_fields.h"
#include "steer/filter/columns.h"
#include "tests/unit/support/frames.h"

#include <cmocka.h>

enum { ROUNDS = 2000 };

/* The twin: one Ethernet frame's words, or false if it is unusual. */
static bool words_of(const struct packet *packet, uint16_t words[COLUMN_COUNT], bool *ipv6)
{
	const uint8_t *data = packet->data, *ip;
	unsigned tags = 0, type_at = MAC_PAIR_BYTES, header_bytes;

	for (; tags < 2 && tag_kind(load_be16(data + type_at)) >= 0; tags++)
		type_at += TAG_BYTES;
	ip = data + type_at + 2;
	*ipv6 = load_be16(data + type_at) == ETH_P_IPV6;
	header_bytes = *ipv6 ? IPV6_BYTES : IPV4_BYTES;
	if (ip + header_bytes + PORTS_BYTES > data + packet->caplen ||
	    (*ipv6 ? leads_to_fragment_header(ip[6])
		   : load_be16(data + type_at) != ETH_P_IP || ip[0] % 16 != 5 ||
			     load_be16(ip + 6) & IPV4_FRAGMENT_BITS))
		return false;
	words[COLUMN_PROTOCOL] = *ipv6 ? ip[6] : ip[9];
	words[COLUMN_TAGS] = tags << TAGS_AT_COUNT;
	if (tags)
		words[COLUMN_TAGS] |= (unsigned)tag_kind(load_be16(data + 12))
					      << TAGS_AT_OUTER_KIND |
				      load_be16(data + 14) % 4096;
	words[COLUMN_SRC_PORT] = load_be16(ip + header_bytes);
	words[COLUMN_DST_PORT] = load_be16(ip + header_bytes + 2);
	memcpy(&words[COLUMN_IPV4], ip + 12, sizeof(*words) * IPV4_COLUMNS);
	memcpy(&words[COLUMN_IPV6], ip + 8, sizeof(*words) * IPV6_COLUMNS);
	return true;
}

static void check_row(const struct columns *columns, unsigned row, const struct packet *packet)
{
	uint16_t words[COLUMN_COUNT];
	bool ipv6, usual = words_of(packet, words, &ipv6);

	assert_int_equal(columns->unusual >> row & 1, !usual);
	assert_int_equal(columns->ipv4 >> row & 1, usual && !ipv6);
	assert_int_equal(columns->ipv6 >> row & 1, usual && ipv6);
	if (!usual)
		return;
	assert_int_equal(be16toh(columns->of[COLUMN_PROTOCOL][row]) % 256, words[COLUMN_PROTOCOL]);
	for (unsigned i = COLUMN_TAGS; i < (ipv6 ? COLUMN_COUNT : COLUMN_IPV6); i++)
		if (!ipv6 || i < COLUMN_IPV4 || i >= COLUMN_SRC_PORT)
			assert_int_equal(columns->of[i][row], words[i]);
}

/* Mostly plain IPv4, which is read eight at a time, and some of it damaged in one bit or cut. */
static struct frame mostly_usual_frame(struct random *random, unsigned odd_one_in)
{
	struct frame frame = frame_make(&(struct frame_recipe){ .dst_port = 5201 });

	if (random_one_in(random, odd_one_in))
		return frame_random(random, LINK_ETHERNET);
	random_fill(random, frame.data + 22, 16);
	if (random_one_in(random, odd_one_in))
		frame.data[random_below(random, 22)] ^= 1U << random_below(random, 8);
	if (random_one_in(random, odd_one_in))
		frame.caplen = 34 + random_below(random, 8);
	return frame;
}

static void test_columns_hold_what_the_twin_reads(void **state)
{
	const struct layout layout = layout_of(LINK_ETHERNET);
	struct random random = random_seeded(1);
	struct frame frames[BATCH_MAX];
	struct columns columns;

	(void)state;
	for (unsigned round = 0; round < ROUNDS; round++) {
		struct batch batch = { .count = 1 + round % BATCH_MAX };

		for (unsigned i = 0; i < batch.count; i++) {
			frames[i] = mostly_usual_frame(&random, round % 3 ? 60 : 2);
			batch.packets[i] = frame_packet(&frames[i]);
		}
		for (enum isa isa = ISA_BASE; isa <= isa_best(); isa++) {
			random_fill(&random, columns.of, sizeof(columns.of));
			columns_gather(isa, &columns, &batch, &layout);
			assert_int_equal(columns.ipv4 | columns.ipv6 | columns.unusual,
					 batch_mask(batch.count));
			for (unsigned row = 0; row < batch.count; row++)
				check_row(&columns, row, &batch.packets[row]);
		}
	}
}

static void test_selection_is_that_of_a_plain_loop(void **state)
{
	struct random random = random_seeded(2);
	struct columns columns;

	(void)state;
	for (unsigned round = 0; round < ROUNDS; round++) {
		uint64_t rows = random_next(&random) | random_next(&random), wanted = rows;
		struct column_test tests[2];

		random_fill(&random, columns.of, sizeof(columns.of));
		for (struct column_test *test = tests; test < tests + ARRAY_SIZE(tests); test++) {
			/* Both ends are words of the column, so that they are hit exactly. */
			const uint16_t column = random_below(&random, COLUMN_COUNT);
			const uint16_t mask = round % 2 ? UINT16_MAX : random_next(&random);
			uint16_t a = columns.of[column][round % BATCH_MAX] & mask;
			uint16_t b = columns.of[column][random_below(&random, BATCH_MAX)] & mask;

			*test = (struct column_test){ column, mask, MIN(a, b),
						      MAX(a, b) - MIN(a, b) };
			for (unsigned row = 0; row < BATCH_MAX; row++)
				if ((columns.of[column][row] & mask) < MIN(a, b) ||
				    (columns.of[column][row] & mask) > MAX(a, b))
					wanted &= ~(UINT64_C(1) << row);
		}
		for (enum isa isa = ISA_BASE; isa <= isa_best(); isa++)
			assert_int_equal(columns_select(isa, &columns, tests, 2, rows), wanted);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_columns_hold_what_the_twin_reads),
		cmocka_unit_test(test_selection_is_that_of_a_plain_loop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
