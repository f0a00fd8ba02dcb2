/* The drain loop over rings in ordinary memory, filled by a small card that checks doorbells. */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "capture/mlx5/receiver.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

/* Offsets in a CQE, written out so that they check the struct that the drain loop uses. */
enum { AT_WQE_ID = 2, AT_COUNT = 44, AT_TICKS = 48, AT_SYNDROME = 55, AT_STRIDE = 60, AT_OP = 63 };
enum {
	AT_DROPS = 56,
	CQE_BYTES = 64,
	FRAME_MIN = 60,
	FRAME_MAX = 9018,
	LINK = 7,
	EPOCH_NS = 1000000
};

static const struct ring_shape small = { .log_wqes = 2, .log_strides = 8, .log_stride_bytes = 6 };
static const struct tick_scale tick_is_ns = { .time_ns = EPOCH_NS,
					      .slope = INT64_C(1) << TICK_FRACTION_BITS };

struct card {
	struct mlx5_receiver receiver;
	struct drain *drain;
	uint8_t *buffer, *cqes;
	__be32 cq_record, rq_record;
	uint32_t wqes, strides, stride_bytes, cq_size;
	uint64_t wqe, cqe; /* the next of each */
	uint32_t stride;
	uint64_t sent, checked; /* frames; each is stamped with its number */
	uint64_t drops_told;
	unsigned short seed[3];
};

static unsigned pick(struct card *card, unsigned below)
{
	return (unsigned)nrand48(card->seed) % below;
}

/* As if `wqe` WQEs and `cqe` CQEs had come and gone. */
static void card_open(struct card *card, struct ring_shape shape, uint64_t wqe, uint64_t cqe)
{
	*card = (struct card){
		.drain = &card->receiver.drain,
		.wqes = 1U << shape.log_wqes,
		.strides = 1U << shape.log_strides,
		.stride_bytes = 1U << shape.log_stride_bytes,
		.cq_size = ring_shape_strides(&shape),
		.wqe = wqe,
		.cqe = cqe,
		.seed = { 1, (unsigned short)wqe, (unsigned short)cqe },
	};
	card->buffer = calloc(1, ring_shape_bytes(&shape) + PACKET_SLACK);
	card->cqes = calloc(card->cq_size, CQE_BYTES);
	assert_true(card->buffer && card->cqes);
	for (uint64_t i = cqe; i < cqe + card->cq_size; i++)
		card->cqes[i % card->cq_size * CQE_BYTES + AT_OP] =
			i < card->cq_size ? 0xf0 : 0x20 | (i / card->cq_size - 1) % 2;
	*card->drain = (struct drain){
		.shape = shape,
		.buffer = card->buffer,
		.cqes = (void *)card->cqes,
		.cq_record = &card->cq_record,
		.rq_record = &card->rq_record,
		.link = LINK,
		.direction = DIRECTION_IN,
		.cqes_read = cqe,
		.strides_read = wqe * card->strides,
	};
	mlx5_receiver_start(&card->receiver);
}

static void card_close(struct card *card)
{
	free(card->buffer);
	free(card->cqes);
}

static uint8_t *card_cqe(const struct card *card, uint64_t index)
{
	return card->cqes + index % card->cq_size * CQE_BYTES;
}

static void card_complete(struct card *card, uint32_t count, uint32_t strides, uint64_t ticks)
{
	uint32_t consumed = be32toh(__atomic_load_n(&card->cq_record, __ATOMIC_ACQUIRE));
	uint8_t *cqe = card_cqe(card, card->cqe);

	assert_in_range(consumed, 0, 0xffffff);
	assert_in_range((card->cqe - consumed) & 0xffffff, 0, card->cq_size - 1);
	store_be16(cqe + AT_WQE_ID, (uint16_t)card->wqe);
	store_be32(cqe + AT_COUNT, count | strides << 16);
	store_be32(cqe + AT_TICKS, (uint32_t)(ticks >> 32));
	store_be32(cqe + AT_TICKS + 4, (uint32_t)ticks);
	card->drops_told += cqe[AT_DROPS] = (uint8_t)(card->cqe % 5 ? 0 : card->cqe);
	store_be16(cqe + AT_STRIDE, (uint16_t)card->stride);
	__atomic_store_n(cqe + AT_OP, 0x20 | card->cqe / card->cq_size % 2, __ATOMIC_RELEASE);
	card->cqe++;
	card->stride += strides;
	if (card->stride == card->strides) {
		card->stride = 0;
		card->wqe++;
	}
}

static bool card_has_wqe(const struct card *card)
{
	uint32_t posted = be32toh(__atomic_load_n(&card->rq_record, __ATOMIC_ACQUIRE));

	assert_in_range(posted, 0, 0xffff);
	assert_in_range((posted - card->wqe) & 0xffff, 0, card->wqes);
	return posted != (card->wqe & 0xffff);
}

static uint8_t frame_byte(uint64_t number, uint32_t length, uint32_t at)
{
	return (uint8_t)((number * 40503 + length + at * (number | 1)) >> 3);
}

/* False if the ring is full. */
static bool card_send(struct card *card, uint32_t length)
{
	uint32_t strides = (length + card->stride_bytes - 1) / card->stride_bytes;
	uint8_t *data;

	if (card_has_wqe(card) && card->stride + strides > card->strides)
		card_complete(card, 0x80000000 | pick(card, 0x10000), card->strides - card->stride,
			      0);
	if (!card_has_wqe(card))
		return false;
	data = card->buffer +
	       (card->wqe % card->wqes * card->strides + card->stride) * card->stride_bytes;
	for (uint32_t at = 0; at < length; at++)
		data[at] = frame_byte(card->sent, length, at);
	card_complete(card, length, strides, card->sent++);
	return true;
}

static uint32_t pick_length(struct card *card)
{
	static const unsigned longest[] = { 64, 300, 1514, FRAME_MAX };

	return FRAME_MIN + pick(card, longest[pick(card, ARRAY_SIZE(longest))] - FRAME_MIN + 1);
}

static void check_bytes(struct card *card, const struct batch *batch)
{
	for (const struct packet *p = batch->packets; p < batch->packets + batch->count; p++) {
		bool intact = true;

		for (uint32_t at = 0; at < p->caplen; at++)
			intact &= p->data[at] == frame_byte(card->checked, p->caplen, at);
		assert_true(intact);
		card->checked++;
	}
}

/* The slow twin: a CQE at a time, finding each packet in its WQE by what its CQE says. */
static int twin_read(const struct card *card, struct batch *batch)
{
	uint64_t index = card->drain->cqes_read, position = card->drain->strides_read;
	int taken = 0;

	for (batch->count = 0; taken < BATCH_MAX; taken++, index++) {
		const uint8_t *cqe = card_cqe(card, index);
		uint32_t count = load_be32(cqe + AT_COUNT), length = count % 0x10000;
		uint32_t strides = count / 0x10000 % 0x4000, stride = load_be16(cqe + AT_STRIDE);
		uint32_t wqe = position / card->strides % card->wqes;
		bool filler = count >= 0x80000000;
		bool sound = cqe[AT_OP] / 4 == 8 && strides > 0 &&
			     position % card->strides + strides <= card->strides;

		if (cqe[AT_OP] / 16 == 15 || cqe[AT_OP] % 2 != index / card->cq_size % 2)
			break;
		if (!filler)
			sound = sound && length > 0 && length <= strides * card->stride_bytes &&
				stride == position % card->strides;
		if (!sound)
			return taken ? taken : -1;
		if (filler)
			return taken ? taken : 1;
		position += strides;
		batch->packets[batch->count++] = (struct packet){
			.data = card->buffer + (wqe * card->strides + stride) * card->stride_bytes,
			.time_ns = EPOCH_NS + be64toh(load64(cqe + AT_TICKS)),
			.caplen = length,
		};
		if (position % card->strides == 0 || (index + 1) % card->cq_size == 0)
			return taken + 1;
	}
	return taken;
}

static int read_beside_twin(struct card *card, struct batch *batch)
{
	struct batch expected = { 0 };
	struct error err;
	int taken = twin_read(card, &expected);

	assert_int_equal(drain_read(card->drain, &tick_is_ns, batch, &err), taken);
	assert_int_equal(batch->count, expected.count);
	for (unsigned i = 0; i < batch->count; i++) {
		const struct packet *got = &batch->packets[i], *want = &expected.packets[i];

		assert_ptr_equal(got->data, want->data);
		assert_int_equal(got->time_ns, want->time_ns);
		assert_int_equal(got->caplen, want->caplen);
		assert_int_equal(got->wirelen, want->caplen);
		assert_int_equal(got->link, LINK);
		assert_int_equal(got->direction, DIRECTION_IN);
	}
	return taken;
}

static void read_everything(struct card *card)
{
	struct batch batch;

	while (read_beside_twin(card, &batch) > 0) {
		check_bytes(card, &batch);
		drain_release(card->drain);
	}
	assert_int_equal(card->checked, card->sent);
}

/* The card also runs while a batch is on loan, so a WQE that went back too soon is overwritten. */
static void run_random_traffic(struct card *card, unsigned laps)
{
	uint64_t last_wqe = card->wqe + laps * card->wqes, cqes_before = card->cqe;
	struct batch batch;

	while (card->wqe < last_wqe) {
		unsigned burst = pick(card, 8) ? pick(card, 40) : UINT32_MAX;

		read_beside_twin(card, &batch);
		while (burst-- && card_send(card, pick_length(card)))
			;
		check_bytes(card, &batch);
		drain_release(card->drain);
		assert_in_range(drain_count_delivered(card->drain) - cqes_before, card->sent,
				card->sent + card->wqes);
	}
	read_everything(card);
	assert_true(card->drain->fillers_read > 0);
	assert_int_equal(counter_read(&card->drain->dropped), card->drops_told);
	assert_int_equal(drain_count_released(card->drain) - cqes_before, card->sent);
	assert_int_equal(drain_count_delivered(card->drain) - cqes_before, card->sent);
}

static void test_random_traffic_matches_the_twin(void **state)
{
	static const struct ring_shape shapes[] = {
		{ 1, 8, 6 }, { 2, 9, 6 }, { 4, 6, 8 }, { 3, 3, 11 }
	};
	struct card card;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		card_open(&card, shapes[i], 0, 0);
		run_random_traffic(&card, 50);
		card_close(&card);
	}
}

static void test_counters_wrap(void **state)
{
	static const unsigned widths[] = { 16, 24, 32 };
	struct card card;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(widths); i++) {
		uint64_t wrap = UINT64_C(1) << widths[i];

		card_open(&card, small, wrap - 21, wrap - 333);
		run_random_traffic(&card, 40);
		assert_true(card.wqe > wrap && card.cqe > wrap);
		card_close(&card);
	}
}

static void test_burst_fills_every_stride_and_every_cqe(void **state)
{
	struct card card;

	(void)state;
	card_open(&card, small, 0, 0);
	for (uint64_t lap = 1; lap <= 5; lap++) {
		while (card_send(&card, FRAME_MIN))
			;
		assert_int_equal(card.sent, lap * card.cq_size);
		assert_int_equal(drain_count_delivered(card.drain), card.sent);
		read_everything(&card);
	}
	card_close(&card);
}

/* Far ahead of the reader, the card's CQEs are taken without a look at each owner first. */
static void test_backlog_is_read_to_its_end_and_no_further(void **state)
{
	struct card card;
	struct batch batch;

	(void)state;
	card_open(&card, (struct ring_shape){ 3, 9, 6 }, 0, 0);
	for (unsigned round = 0; round < 40; round++) {
		unsigned burst = 2000 + pick(&card, 200), sent = 0;

		while (sent < burst && card_send(&card, FRAME_MIN + (pick(&card, 4) ? 0 : 64)))
			sent++;
		assert_int_equal(sent, burst);
		read_beside_twin(&card, &batch);
		check_bytes(&card, &batch);
		if (batch.count == BATCH_MAX && (burst < 2040 || burst > 2048))
			assert_int_equal(batch.has_backlog, burst > 2048);
		read_everything(&card);
	}
	card_close(&card);
}

static void test_cqe_that_names_another_wqe_is_counted_and_read(void **state)
{
	struct card card;

	(void)state;
	card_open(&card, small, 0, 0);
	for (int i = 0; i < 100; i++)
		card_send(&card, FRAME_MIN);
	card_cqe(&card, 20)[AT_WQE_ID + 1] ^= 1;
	card_cqe(&card, 70)[AT_WQE_ID + 1] ^= 2;
	read_everything(&card);
	assert_int_equal(counter_read(&card.drain->misnumbered), 2);
	card_close(&card);
}

static void test_every_frame_length_arrives(void **state)
{
	struct card card;

	(void)state;
	card_open(&card, small, 0, 0);
	for (uint32_t length = FRAME_MIN; length <= FRAME_MAX; length++) {
		assert_true(card_send(&card, length));
		read_everything(&card);
	}
	card_close(&card);
}

static void test_damaged_cqe_never_leads_outside_the_buffer(void **state)
{
	static const unsigned targets[] = { 44, 45, 46, 47, 60, 61, 63 };
	unsigned refused = 0;

	(void)state;
	for (unsigned round = 0; round < 600; round++) {
		struct card card;
		struct batch batch;
		int taken;

		card_open(&card, small, round, 0);
		while (card_send(&card, pick_length(&card)))
			;
		card_cqe(&card, pick(&card, card.cqe))[targets[round % ARRAY_SIZE(targets)]] ^=
			1U << pick(&card, 8);
		while ((taken = read_beside_twin(&card, &batch)) > 0)
			for (unsigned i = 0; i < batch.count; i++)
				assert_in_range(batch.packets[i].data - card.buffer, 0,
						ring_shape_bytes(&small) - batch.packets[i].caplen);
		refused += taken < 0;
		card_close(&card);
	}
	assert_in_range(refused, 200, 599);
}

static void test_error_cqe_parks_the_queue_after_the_packets_before_it(void **state)
{
	struct card card;
	struct queue *queue = &card.receiver.queue;
	struct batch batch;
	struct error err;

	(void)state;
	card_open(&card, small, 0, 0);
	for (int i = 0; i < 3; i++)
		card_send(&card, FRAME_MIN);
	card_cqe(&card, 2)[AT_OP] = 0xe0;
	card_cqe(&card, 2)[AT_SYNDROME] = 0x04;
	assert_int_equal(queue->ops->receive(queue, &batch, &err), RECEIVE_MORE);
	assert_int_equal(batch.count, 2);
	queue->ops->release(queue);
	for (int i = 0; i < 2; i++)
		assert_int_equal(queue->ops->receive(queue, &batch, &err), RECEIVE_IDLE);
	assert_int_equal(card.receiver.state, RING_PARKED);
	assert_non_null(strstr(card.receiver.fault.what, "syndrome 0x4"));
	card_close(&card);
}

/* A card may not say how many strides the lost frame took. Then the next CQE is not where it is
 * expected. */
static void test_lost_frame_is_passed_over_if_its_strides_add_up(void **state)
{
	struct card card;
	struct batch batch;
	struct error err;

	(void)state;
	for (int counted = 0; counted < 2; counted++) {
		card_open(&card, small, 0, 0);
		card_send(&card, FRAME_MIN);
		card_send(&card, FRAME_MIN);
		card_cqe(&card, 0)[AT_OP] = 0xe0;
		card_cqe(&card, 0)[AT_SYNDROME] = 0x01;
		store_be32(card_cqe(&card, 0) + AT_COUNT, (uint32_t)counted << 16);
		assert_int_equal(drain_read(card.drain, &tick_is_ns, &batch, &err), 1);
		assert_int_equal(batch.count, 0);
		assert_int_equal(drain_read(card.drain, &tick_is_ns, &batch, &err),
				 counted ? 1 : -1);
		assert_int_equal(batch.count, counted);
		assert_int_equal(card.drain->needs_reset, !counted);
		card_close(&card);
	}
}

static uint64_t stamp_next(struct card *card, const struct tick_scale *scale)
{
	struct batch batch;
	struct error err;

	card_send(card, FRAME_MIN);
	assert_int_equal(drain_read(card->drain, scale, &batch, &err), 1);
	return batch.packets[0].time_ns;
}

static void test_only_a_step_moves_stamps_backwards(void **state)
{
	struct tick_scale scale = tick_is_ns;
	struct card card;

	(void)state;
	card_open(&card, small, 0, 0);
	assert_int_equal(stamp_next(&card, &scale), EPOCH_NS);
	scale.time_ns -= 100;
	assert_int_equal(stamp_next(&card, &scale), EPOCH_NS);
	scale.steps++;
	assert_int_equal(stamp_next(&card, &scale), EPOCH_NS - 100 + 2);
	card_close(&card);
}

static void test_idle_queue_advances_its_watermark_and_ends_once_drained(void **state)
{
	struct card card;
	struct queue *queue = &card.receiver.queue;
	uint64_t before_ns = clock_utc_ns();
	struct batch batch;
	struct error err;

	(void)state;
	card_open(&card, small, 0, 0);
	assert_int_equal(queue->ops->receive(queue, &batch, &err), RECEIVE_IDLE);
	assert_in_range(batch.watermark_ns, before_ns, clock_utc_ns());
	card_send(&card, FRAME_MIN);
	atomic_store(&card.receiver.stopped, true);
	assert_int_equal(queue->ops->receive(queue, &batch, &err), RECEIVE_MORE);
	assert_in_range(batch.packets[0].time_ns, before_ns, clock_utc_ns());
	assert_int_equal(batch.watermark_ns, batch.packets[0].time_ns);
	queue->ops->release(queue);
	assert_int_equal(queue->ops->receive(queue, &batch, &err), RECEIVE_ENDED);
	assert_int_equal(batch.count, 0);
	card_close(&card);
}

static void *work(void *argument)
{
	struct card *card = argument;
	struct queue *queue = &card->receiver.queue;
	enum receive_result result;
	struct batch batch;
	struct error err;

	while ((result = queue->ops->receive(queue, &batch, &err)) == RECEIVE_IDLE ||
	       result == RECEIVE_MORE) {
		check_bytes(card, &batch);
		if (result == RECEIVE_MORE)
			queue->ops->release(queue);
		else
			sched_yield();
	}
	return NULL;
}

static void test_two_workers_run_beside_the_card_for_many_laps(void **state)
{
	struct card cards[2];
	pthread_t workers[ARRAY_SIZE(cards)];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		card_open(&cards[i], (struct ring_shape){ 4, 9, 6 }, i, 0);
		assert_int_equal(pthread_create(&workers[i], NULL, work, &cards[i]), 0);
	}
	for (unsigned n = 0; n < 20000; n++) {
		struct card *card = &cards[n % ARRAY_SIZE(cards)];

		while (!card_send(card, pick_length(card)))
			sched_yield();
		assert_true(drain_count_delivered(card->drain) >= card->sent);
	}
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		atomic_store(&cards[i].receiver.stopped, true);
		pthread_join(workers[i], NULL);
		assert_true(cards[i].wqe > 20 * cards[i].wqes);
		assert_int_equal(cards[i].checked, cards[i].sent);
		card_close(&cards[i]);
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_random_traffic_matches_the_twin),
		cmocka_unit_test(test_counters_wrap),
		cmocka_unit_test(test_burst_fills_every_stride_and_every_cqe),
		cmocka_unit_test(test_backlog_is_read_to_its_end_and_no_further),
		cmocka_unit_test(test_cqe_that_names_another_wqe_is_counted_and_read),
		cmocka_unit_test(test_every_frame_length_arrives),
		cmocka_unit_test(test_damaged_cqe_never_leads_outside_the_buffer),
		cmocka_unit_test(test_lost_frame_is_passed_over_if_its_strides_add_up),
		cmocka_unit_test(test_error_cqe_parks_the_queue_after_the_packets_before_it),
		cmocka_unit_test(test_only_a_step_moves_stamps_backwards),
		cmocka_unit_test(test_idle_queue_advances_its_watermark_and_ends_once_drained),
		cmocka_unit_test(test_two_workers_run_beside_the_card_for_many_laps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
