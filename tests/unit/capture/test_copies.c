/* Random recordings, in which outputs hold packets cut to their own lengths, against the truth. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "capture/file/copies.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { PACKETS = 3000, OUTPUTS = 4, BYTES_MAX = 40, QUEUE_BYTES = 64 * 1024 };

struct sample {
	uint64_t time_ns;
	uint32_t caplen, wirelen;
	unsigned output;
	uint8_t data[BYTES_MAX];
};

struct samples {
	size_t count;
	struct sample items[PACKETS * (OUTPUTS + 1)];
};

static struct link_table links = { .count = 3,
				   .links = { { .linktype = LINK_ETHERNET },
					      { .linktype = LINK_ETHERNET, .name = "a" },
					      { .linktype = LINK_ETHERNET, .name = "b" } } };

/* Few stamps, lengths and contents, so that different packets often look alike. */
static void record(struct samples *held, struct random *random)
{
	uint32_t snaplens[OUTPUTS + 1];
	struct sample packet = { 0 };

	for (unsigned output = 0; output <= OUTPUTS; output++)
		snaplens[output] = 1 + random_below(random, 5) * 10;
	held->count = 0;
	for (unsigned i = 0; i < PACKETS; i++) {
		packet.time_ns += random_one_in(random, 6);
		packet.wirelen = BYTES_MAX - random_below(random, 2);
		for (unsigned at = 0; at < BYTES_MAX; at += 10)
			packet.data[at] = random_one_in(random, 4);
		for (packet.output = 0; packet.output <= OUTPUTS; packet.output++) {
			packet.caplen = MIN(packet.wirelen, snaplens[packet.output]);
			if (random_one_in(random, 2))
				held->items[held->count++] = packet;
		}
	}
	for (size_t i = 0; i + 50 < held->count; i += 50) { /* a late one */
		size_t other = i + random_below(random, 50);

		packet = held->items[i];
		held->items[i] = held->items[other];
		held->items[other] = packet;
	}
}

static void take(struct copies *copies, struct samples *given)
{
	struct batch batch;

	copies_take(copies, &batch);
	for (const struct packet *packet = batch.packets; packet < batch.packets + batch.count;
	     packet++) {
		struct sample *sample = &given->items[given->count++];

		*sample = (struct sample){ .time_ns = packet->time_ns,
					   .caplen = packet->caplen,
					   .wirelen = packet->wirelen };
		memcpy(sample->data, packet->data, packet->caplen);
	}
}

static bool pass_through(const struct samples *held, struct samples *given)
{
	struct copies *copies = copies_new(QUEUE_BYTES, OUTPUTS, &links);
	bool missed;

	given->count = 0;
	for (const struct sample *at = held->items; at < held->items + held->count; at++) {
		struct packet packet = { .data = at->data,
					 .time_ns = at->time_ns,
					 .caplen = at->caplen,
					 .wirelen = at->wirelen };

		while (!copies_add(copies, &packet, at->output))
			take(copies, given);
	}
	for (size_t before = SIZE_MAX; before != given->count; take(copies, given))
		before = given->count;
	missed = copies_may_have_missed(copies);
	copies_free(copies);
	return missed;
}

static int longest_first(const void *left, const void *right)
{
	const struct sample *a = left, *b = right;

	if (a->time_ns != b->time_ns)
		return a->time_ns < b->time_ns ? -1 : 1;
	if (a->caplen != b->caplen || a->wirelen != b->wirelen)
		return (int)(b->caplen - a->caplen) ?: (int)(b->wirelen - a->wirelen);
	return memcmp(a->data, b->data, a->caplen);
}

/* The slow twin. Here a kept sample's `output` has a bit for each output that holds it. */
static void keep_longest(struct samples *held, struct samples *kept)
{
	qsort(held->items, held->count, sizeof(struct sample), longest_first);
	kept->count = 0;
	for (const struct sample *at = held->items; at < held->items + held->count; at++) {
		struct sample *same = NULL;

		for (size_t i = kept->count; i-- && kept->items[i].time_ns == at->time_ns;) {
			struct sample *other = &kept->items[i];

			if (at->output != NO_OUTPUT && other->wirelen == at->wirelen &&
			    !(other->output & (1U << at->output | 1U << NO_OUTPUT)) &&
			    !memcmp(other->data, at->data, at->caplen))
				same = other;
		}
		if (!same) {
			same = &kept->items[kept->count++];
			*same = *at;
			same->output = 0;
		}
		same->output |= 1U << at->output;
	}
}

static void test_each_packet_comes_once_in_its_longest_copy(void **state)
{
	static struct samples held, given, expected;
	struct random random = random_seeded(1);

	(void)state;
	for (unsigned round = 0; round < 30; round++) {
		record(&held, &random);
		assert_false(pass_through(&held, &given));
		keep_longest(&held, &expected);
		assert_in_range(expected.count, PACKETS / 2, held.count - PACKETS / 2);
		assert_int_equal(given.count, expected.count);
		qsort(given.items, given.count, sizeof(struct sample), longest_first);
		for (size_t i = 0; i < given.count; i++)
			assert_int_equal(longest_first(&given.items[i], &expected.items[i]), 0);
	}
}

static void test_copy_from_beyond_the_queue_passes_and_is_noticed(void **state)
{
	static struct samples held, given;

	(void)state;
	for (held.count = 0; held.count < PACKETS; held.count++)
		held.items[held.count] = (struct sample){ held.count, 8, 8, 1, "payload" };
	held.items[held.count++] = (struct sample){ 0, 8, 8, 2, "payload" };
	assert_true(pass_through(&held, &given));
	assert_int_equal(given.count, held.count);
}

static void test_interface_and_direction_tell_packets_apart_where_both_are_known(void **state)
{
	static const struct {
		uint16_t links[2];
		uint8_t directions[2];
		unsigned count;
	} cases[] = {
		{ { 1, 2 }, { DIRECTION_ANY, DIRECTION_ANY }, 2 },
		{ { 1, 1 }, { DIRECTION_IN, DIRECTION_OUT }, 2 },
		{ { 2, 2 }, { DIRECTION_OUT, DIRECTION_OUT }, 1 },
		{ { 0, 2 }, { DIRECTION_ANY, DIRECTION_OUT }, 1 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct copies *copies = copies_new(QUEUE_BYTES, 2, &links);
		struct batch batch;

		for (unsigned j = 0; j < 2; j++)
			copies_add(copies,
				   &(struct packet){ .data = (const uint8_t *)"payload",
						     .caplen = 8 - j,
						     .link = cases[i].links[j],
						     .direction = cases[i].directions[j] },
				   1 + j);
		copies_take(copies, &batch);
		assert_int_equal(batch.count, cases[i].count);
		assert_int_equal(batch.packets[0].caplen, 8);
		assert_int_equal(batch.packets[batch.count - 1].link, cases[i].links[1]);
		assert_int_equal(batch.packets[batch.count - 1].direction, cases[i].directions[1]);
		copies_free(copies);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_packet_comes_once_in_its_longest_copy),
		cmocka_unit_test(test_copy_from_beyond_the_queue_passes_and_is_noticed),
		cmocka_unit_test(
			test_interface_and_direction_tell_packets_apart_where_both_are_known),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
