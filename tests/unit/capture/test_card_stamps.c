/* A card's stamps and the host's, mixed in a packet ring whose kernel is played by the test. */
#include <linux/if_packet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "capture/stamps/convert.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

enum { BLOCK_BYTES = 512 * KIB, FIRST_FRAME = 48, FRAME_BYTES = 152, INDEX = 7 };
enum origin { CARD, SENT, UNSTAMPED };

#define SECONDS(n) ((int64_t)NS_PER_S * (n))

static const int64_t leads_ns[] = { SECONDS(37), SECONDS(-160), SECONDS(-1500000000) };

struct rig {
	struct packet_ring ring;
	struct stamp_relay relay;
	struct card_clock to_utc, to_own;
	struct queue *queue;
	struct tpacket_hdr_v1 *block;
	uint64_t began_ns;
};

/* Opening sets the ring up, and then fails for its size. */
static void start(struct rig *rig, int64_t lead_ns, bool keeps_own)
{
	static const struct live_config config = { .interface = { .index = INDEX,
								  .linktype = LINK_ETHERNET } };
	uint64_t began_ns = clock_utc_ns() - NS_PER_S, card_ns = began_ns + (uint64_t)lead_ns;
	int64_t slope = INT64_C(1) << TICK_FRACTION_BITS;
	struct error err;

	*rig = (struct rig){ .began_ns = began_ns };
	packet_ring_open(&rig->ring, &config, (size_t)32769 * MIB, &err);
	packet_ring_close(&rig->ring);
	rig->ring.memory = calloc(3, BLOCK_BYTES);
	assert_non_null(rig->ring.memory);
	rig->ring.block_count = 2;
	rig->ring.look_period_ns = 0;
	rig->ring.watermark_ns = began_ns;
	rig->block = &((struct tpacket_block_desc *)rig->ring.memory)->hdr.bh1;
	rig->block->offset_to_first_pkt = FIRST_FRAME;
	rig->block->ts_first_pkt.ts_sec = (unsigned)(began_ns / NS_PER_S);
	card_clock_set(
		&rig->to_utc,
		&(struct tick_scale){ .ticks = card_ns, .time_ns = began_ns, .slope = slope }, 0);
	card_clock_set(
		&rig->to_own,
		&(struct tick_scale){ .ticks = began_ns, .time_ns = card_ns, .slope = slope },
		lead_ns);
	rig->queue = stamp_relay_init(&rig->relay, &rig->ring, &rig->to_utc,
				      keeps_own ? &rig->to_own : NULL);
}

static struct sockaddr_ll *add_frame(struct rig *rig, enum origin origin, uint64_t time_ns)
{
	struct tpacket3_hdr *frame = (void *)(rig->ring.memory + FIRST_FRAME +
					      (size_t)rig->block->num_pkts++ * FRAME_BYTES);
	struct sockaddr_ll *from = (void *)(frame + 1);

	*frame = (struct tpacket3_hdr){
		.tp_next_offset = FRAME_BYTES,
		.tp_sec = (uint32_t)(time_ns / NS_PER_S),
		.tp_nsec = (uint32_t)(time_ns % NS_PER_S),
		.tp_snaplen = 64,
		.tp_len = 64,
		.tp_status = TP_STATUS_USER |
			     (origin == CARD ? TP_STATUS_TS_RAW_HARDWARE : TP_STATUS_TS_SOFTWARE),
		.tp_mac = 82,
	};
	*from = (struct sockaddr_ll){ .sll_family = AF_PACKET,
				      .sll_ifindex = INDEX,
				      .sll_pkttype =
					      origin == SENT ? PACKET_OUTGOING : PACKET_HOST };
	return from;
}

static struct batch receive(struct rig *rig)
{
	struct batch batch;
	struct error err;

	if (rig->queue->ops->receive(rig->queue, &batch, &err) == RECEIVE_MORE)
		rig->queue->ops->release(rig->queue);
	return batch;
}

static void check_one_scale(int64_t lead_ns, bool keeps_own)
{
	enum { FRAMES = 2 * BATCH_MAX + 5 };
	uint64_t shift_ns = keeps_own ? (uint64_t)lead_ns : 0, before_ns;
	struct batch batch;
	struct rig rig;

	start(&rig, lead_ns, keeps_own);
	for (unsigned i = 0; i < FRAMES; i++)
		add_frame(&rig, i % 3 ? CARD : SENT,
			  rig.began_ns + i + (i % 3 ? (uint64_t)lead_ns : 0));
	/* The block is open, so the first look lends nothing. */
	assert_int_equal(receive(&rig).watermark_ns, rig.began_ns + shift_ns);
	for (unsigned seen = 0; seen < FRAMES;) {
		batch = receive(&rig);
		assert_int_not_equal(batch.count, 0);
		for (unsigned i = 0; i < batch.count; i++, seen++)
			assert_int_equal(batch.packets[i].time_ns, rig.began_ns + shift_ns + seen);
		assert_int_equal(batch.watermark_ns, rig.began_ns + shift_ns + seen - 1);
	}
	/* While a frame waits for its second look, the watermark stays; then it is the present. */
	add_frame(&rig, CARD, rig.began_ns + (uint64_t)lead_ns + FRAMES);
	assert_int_equal(receive(&rig).watermark_ns, batch.watermark_ns);
	assert_int_equal(receive(&rig).count, 1);
	before_ns = clock_utc_ns();
	batch = receive(&rig);
	assert_in_range(batch.watermark_ns - shift_ns, before_ns, clock_utc_ns());
	assert_false(rig.relay.met_unstamped);
	free(rig.ring.memory);
}

static void test_frames_and_watermarks_are_on_one_scale(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(leads_ns); i++) {
		check_one_scale(leads_ns[i], false);
		check_one_scale(leads_ns[i], true);
	}
}

static void test_order_holds_when_the_cards_clock_is_set(void **state)
{
	struct batch batch;
	struct rig rig;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(leads_ns); i++) {
		start(&rig, 0, false);
		add_frame(&rig, CARD, rig.began_ns + 1);
		add_frame(&rig, CARD, rig.began_ns + 2 + (uint64_t)leads_ns[i]);
		rig.block->block_status = TP_STATUS_USER;
		batch = receive(&rig);
		assert_int_equal(batch.count, 2);
		assert_int_equal(batch.packets[1].time_ns, rig.began_ns + 1);
		assert_int_equal(batch.watermark_ns, rig.began_ns + 1);
		free(rig.ring.memory);
	}
}

static void test_received_frame_without_the_cards_stamp_keeps_the_hosts(void **state)
{
	struct rig rig;

	(void)state;
	start(&rig, SECONDS(37), false);
	add_frame(&rig, UNSTAMPED, rig.began_ns + 1);
	rig.block->block_status = TP_STATUS_USER;
	assert_int_equal(receive(&rig).packets[0].time_ns, rig.began_ns + 1);
	assert_true(rig.relay.met_unstamped);
	free(rig.ring.memory);
}

/* On TAI, a header of the last lap has a stamp later than the opening of its block. */
static void test_headers_of_a_flood_do_not_pass_a_lap_later(void **state)
{
	struct rig rig;

	(void)state;
	start(&rig, SECONDS(37), false);
	add_frame(&rig, CARD, rig.began_ns + SECONDS(37));
	rig.block->blk_len = BLOCK_BYTES;
	rig.block->block_status = TP_STATUS_USER;
	assert_int_equal(receive(&rig).count, 1);
	rig.ring.block = 0;
	rig.block->num_pkts = 1; /* counted, and not yet written */
	for (int look = 0; look < 3; look++)
		assert_int_equal(receive(&rig).count, 0);
	free(rig.ring.memory);
}

static void test_scale_follows_a_small_step_at_once(void **state)
{
	const uint64_t card_ns = 5 * NS_PER_S, later_ns = 100 * NS_PER_MS, step_ns = 30 * NS_PER_MS;
	struct clock_pair pair = { card_ns, NS_PER_S, 1000, 1000 * NS_PER_S };
	struct card_clock clock;

	(void)state;
	card_clock_init(&clock, NS_PER_MS, UINT64_MAX, &pair);
	pair.ticks += later_ns + step_ns;
	pair.steady_ns += later_ns;
	card_clock_update_settable(&clock, &pair);
	assert_int_equal(tick_scale_apply(&clock.scale, pair.ticks), 1001 * NS_PER_S + later_ns);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_frames_and_watermarks_are_on_one_scale),
		cmocka_unit_test(test_order_holds_when_the_cards_clock_is_set),
		cmocka_unit_test(test_received_frame_without_the_cards_stamp_keeps_the_hosts),
		cmocka_unit_test(test_headers_of_a_flood_do_not_pass_a_lap_later),
		cmocka_unit_test(test_scale_follows_a_small_step_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
