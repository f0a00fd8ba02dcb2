/*
 * One card writes the same completions to two CQs, plain and compressed. Their drains must agree.
 */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "capture/mlx5/drain.h"
#include "tests/unit/support/cqe_block.h"
#include "tests/unit/support/random.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

enum { LOG_WQES = 5, LOG_STRIDES = 7, STRIDES = 1 << LOG_STRIDES, CQ_SIZE = STRIDES << LOG_WQES };
enum { STRIDE_BYTES = 64, LAPS = 50 };

static const uint8_t buffer[CQ_SIZE * STRIDE_BYTES + PACKET_SLACK];
static const struct tick_scale tick_is_ns = { .slope = INT64_C(1) << TICK_FRACTION_BITS };

struct side {
	_Alignas(CACHE_LINE) struct mlx5_cqe64 cqes[CQ_SIZE];
	struct drain drain;
	__be32 cq_record, rq_record;
};

struct card {
	struct side plain, compressed;
	struct random random;
	uint64_t cqe, stride, ticks; /* the next of each */
	uint64_t block_cqes, blocks_wrapped, block_fillers;
	_Atomic uint64_t packets;
	atomic_bool is_done;
};

static void side_open(struct side *side, bool is_compressed)
{
	for (unsigned i = 0; i < CQ_SIZE; i++)
		side->cqes[i].op_own = 0xf0;
	side->drain = (struct drain){ .shape = { LOG_WQES, LOG_STRIDES, 6 },
				      .buffer = buffer,
				      .cqes = side->cqes,
				      .cq_record = &side->cq_record,
				      .rq_record = &side->rq_record,
				      .is_compressed = is_compressed };
	drain_release(&side->drain);
}

static int card_open(void **state)
{
	static struct card card;

	card = (struct card){ .random = random_seeded(17) };
	side_open(&card.plain, false);
	side_open(&card.compressed, true);
	*state = &card;
	return 0;
}

/* Returns whether it is a filler. */
static bool complete_plain(struct card *card, uint32_t longest, uint32_t drops_and_tag)
{
	uint32_t length = 1 + random_below(&card->random, longest), first = card->stride % STRIDES;
	uint32_t strides = ROUND_UP(length, STRIDE_BYTES) / STRIDE_BYTES;
	bool is_filler = strides > STRIDES - first;

	strides = MIN(strides, STRIDES - first);
	card->plain.cqes[card->cqe % CQ_SIZE] = (struct mlx5_cqe64){
		.wqe_id = htobe16((uint16_t)(card->stride / STRIDES)),
		.byte_cnt = htobe32((uint32_t)is_filler << 31 | strides << 16 | length),
		.timestamp = htobe64(card->ticks),
		.sop_drop_qpn = htobe32(drops_and_tag),
		.wqe_counter = htobe16((uint16_t)first),
		.op_own = 0x20 | card->cqe / CQ_SIZE % 2,
	};
	card->cqe++;
	card->stride += strides;
	return is_filler;
}

/* Up to `most` frames with one stamp and tag, as far as the WQE goes. False if none is posted. */
static bool send_block(struct card *card, uint32_t most, uint32_t longest)
{
	uint32_t posted = be32toh(__atomic_load_n(&card->compressed.rq_record, __ATOMIC_ACQUIRE));
	uint32_t tag = random_below(&card->random, 2), drops = random_below(&card->random, 256);
	uint32_t count = 0, fillers = 0;
	uint64_t first = card->cqe;

	if (posted == card->stride / STRIDES % 0x10000)
		return false;
	card->ticks += random_below(&card->random, 1000);
	do
		fillers += complete_plain(card, longest, count ? tag : drops << 24 | tag);
	while (++count < most && card->stride % STRIDES);
	cqe_block_write((uint8_t *)card->compressed.cqes, (uint8_t *)card->plain.cqes, CQ_SIZE,
			first, count);
	card->packets += count - fillers;
	if (count > 1) {
		card->block_cqes += count;
		card->block_fillers += fillers;
		card->blocks_wrapped += first % CQ_SIZE + count > CQ_SIZE;
	}
	return true;
}

static void send_some(struct card *card)
{
	static const uint32_t sizes[] = { 1, 1, 2, 7, 8, 9, 16, 17, 64, 100 };
	static const uint32_t longest[] = { 64, 64, 64, 130, 1514 };

	/* Now and then so many that the drain finds a backlog. */
	unsigned most = random_one_in(&card->random, 50) ? 500 : 8;

	for (unsigned blocks = random_below(&card->random, most); blocks; blocks--)
		send_block(card, RANDOM_PICK(&card->random, sizes),
			   RANDOM_PICK(&card->random, longest));
}

static void check_counts_agree(const struct card *card)
{
	const struct drain *plain = &card->plain.drain, *compressed = &card->compressed.drain;

	assert_int_equal(drain_ready(compressed), drain_ready(plain));
	assert_int_equal(drain_count_delivered(compressed), drain_count_delivered(plain));
	assert_int_equal(drain_count_released(compressed), drain_count_released(plain));
	assert_int_equal(counter_read(&compressed->dropped), counter_read(&plain->dropped));
	assert_int_equal(counter_read(&compressed->misnumbered), 0);
	assert_int_equal(card->compressed.cq_record, card->plain.cq_record);
	assert_int_equal(card->compressed.rq_record, card->plain.rq_record);
}

static void release_both(struct card *card)
{
	drain_release(&card->plain.drain);
	drain_release(&card->compressed.drain);
	check_counts_agree(card);
}

/* Returns whether there was anything to read. */
static bool read_both(struct card *card)
{
	struct batch want, got;
	struct error err;
	int taken = drain_read(&card->plain.drain, &tick_is_ns, &want, &err);

	assert_in_range(taken, 0, BATCH_MAX);
	assert_int_equal(drain_read(&card->compressed.drain, &tick_is_ns, &got, &err), taken);
	assert_int_equal(got.count, want.count);
	for (unsigned i = 0; i < want.count; i++) {
		assert_ptr_equal(got.packets[i].data, want.packets[i].data);
		assert_int_equal(got.packets[i].caplen, want.packets[i].caplen);
		assert_int_equal(got.packets[i].time_ns, want.packets[i].time_ns);
		assert_int_equal(got.packets[i].trapped, want.packets[i].trapped);
	}
	check_counts_agree(card);
	release_both(card);
	return taken;
}

static void read_some(struct card *card)
{
	for (unsigned reads = random_below(&card->random, 8); reads; reads--)
		read_both(card);
}

static void test_blocks_give_the_packets_of_plain_cqes(void **state)
{
	struct card *card = *state;

	while (card->cqe < (uint64_t)LAPS * CQ_SIZE) {
		send_some(card);
		read_some(card);
	}
	while (read_both(card))
		continue;
	assert_int_equal(drain_count_released(&card->compressed.drain), card->packets);
	assert_int_equal(counter_read(&card->compressed.drain.compressed), card->block_cqes);
	assert_true(card->blocks_wrapped > LAPS / 4 && card->block_fillers > LAPS / 2);
}

static void test_restart_leaves_nothing_of_unread_blocks(void **state)
{
	struct card *card = *state;

	while (card->cqe < (uint64_t)LAPS * CQ_SIZE) {
		send_some(card);
		read_some(card);
		if (!random_one_in(&card->random, 3))
			continue;
		drain_restart(&card->plain.drain);
		drain_restart(&card->compressed.drain);
		assert_int_equal(card->compressed.drain.cqes_read, card->cqe);
		card->stride = 0;
		release_both(card);
	}
}

static void test_title_with_an_impossible_count_is_refused(void **state)
{
	static const uint32_t counts[] = { 0, 1, CQ_SIZE + 1, 0x10040, UINT32_MAX };
	struct card *card = *state;
	struct batch batch;
	struct error err;

	send_block(card, 9, 64);
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		card->compressed.cqes[0].byte_cnt = htobe32(counts[i]);
		card->compressed.drain.cqes_written = 0;
		assert_int_equal(drain_read(&card->compressed.drain, &tick_is_ns, &batch, &err),
				 -1);
		assert_non_null(strstr(err.what, "makes no sense"));
	}
}

static void *send_and_read(void *argument)
{
	struct card *card = argument;
	struct batch batch;
	struct error err;

	while (card->cqe < UINT64_C(10) * LAPS * CQ_SIZE) {
		send_some(card);
		for (unsigned reads = random_below(&card->random, 8); reads; reads--) {
			if (drain_read(&card->compressed.drain, &tick_is_ns, &batch, &err) < 0)
				abort();
			drain_release(&card->compressed.drain);
		}
	}
	card->is_done = true;
	return NULL;
}

/* A count that fell short would be taken for lost packets. */
static void test_count_of_delivered_is_never_short_while_blocks_are_expanded(void **state)
{
	struct card *card = *state;
	unsigned short_counts = 0;
	pthread_t reader;

	assert_int_equal(pthread_create(&reader, NULL, send_and_read, card), 0);
	do {
		uint64_t sent = card->packets;

		short_counts += drain_count_delivered(&card->compressed.drain) < sent;
	} while (!card->is_done);
	pthread_join(reader, NULL);
	assert_int_equal(short_counts, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(test_blocks_give_the_packets_of_plain_cqes, card_open),
		cmocka_unit_test_setup(test_restart_leaves_nothing_of_unread_blocks, card_open),
		cmocka_unit_test_setup(test_title_with_an_impossible_count_is_refused, card_open),
		cmocka_unit_test_setup(
			test_count_of_delivered_is_never_short_while_blocks_are_expanded,
			card_open),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
