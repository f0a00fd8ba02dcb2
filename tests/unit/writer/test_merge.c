/* Lanes and the merge, beside a sort of the same packets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "tests/unit/support/random.h"
#include "writer/merge.h"

#include <cmocka.h>

enum { LANES = 20, PACKETS = 6000, NUMBER_BYTES = 4 };

#define START_NS (1700000000 * NS_PER_S)

struct rig {
	struct inbox inbox;
	struct worker_lanes worker_lanes[LANES];
	struct lane lanes[LANES];
	struct merge merge;
	struct packet sent[PACKETS]; /* without their data; `link` is the lane */
	unsigned sent_count;
	uint32_t received[PACKETS];
	unsigned received_count, whole_spans;
};

static uint8_t noise[SNAPLEN_MAX + PACKETS + PACKET_SLACK];

static void check_record(struct rig *rig, const uint8_t *record)
{
	enum encoding encoding = rig->inbox.encoding;
	struct packet got = record_packet(encoding, record);
	uint32_t number = load32(got.data);
	const struct packet *sent = &rig->sent[number];

	assert_in_range(number, 0, rig->sent_count - 1);
	assert_int_equal(got.time_ns, sent->time_ns - sent->time_ns % encoding_tick_ns(encoding));
	assert_int_equal(got.caplen, MIN(sent->caplen, rig->inbox.snaplen));
	assert_int_equal(got.wirelen, sent->wirelen);
	assert_int_equal(memcmp(got.data + NUMBER_BYTES, noise + number, got.caplen - NUMBER_BYTES),
			 0);
	if (encoding_is_pcapng(encoding)) {
		assert_int_equal(got.link, sent->link);
		assert_int_equal(got.direction, sent->direction);
	}
	assert_in_range(rig->received_count, 0, rig->sent_count - 1);
	rig->received[rig->received_count++] = number;
}

static void receive(void *context, struct span *span, const struct chunk *whole)
{
	struct rig *rig = context;
	const uint8_t *at = span->data;

	for (uint64_t i = 0; i < span->packets; i++) {
		assert_true(record_time_ns(rig->inbox.encoding, at) <= span->newest_ns);
		check_record(rig, at);
		at += record_size(rig->inbox.encoding, at);
	}
	assert_ptr_equal(at, span->data + span->bytes);
	rig->whole_spans += whole != NULL;
}

static uint64_t any_offset(void *context)
{
	return ((struct rig *)context)->received_count;
}

static struct rig *rig_new(enum encoding encoding, uint32_t snaplen, size_t pool_bytes)
{
	struct rig *rig = aligned_alloc(CACHE_LINE, sizeof(*rig));
	struct error err;

	memset(rig, 0, sizeof(*rig));
	rig->inbox.pool = pool_new(pool_bytes, -1, &err);
	rig->inbox.encoding = encoding;
	rig->inbox.snaplen = snaplen;
	for (unsigned i = 0; i < LANES; i++)
		lane_init(&rig->lanes[i], &rig->inbox, &rig->worker_lanes[i]);
	merge_init(&rig->merge, &rig->inbox, (struct merge_target){ receive, any_offset, rig });
	return rig;
}

static void rig_free(struct rig *rig)
{
	assert_int_equal(pool_available_bytes(rig->inbox.pool), pool_bytes(rig->inbox.pool));
	assert_int_equal(rig->inbox.pool_bytes, 0);
	merge_destroy(&rig->merge);
	pool_free(rig->inbox.pool);
	free(rig);
}

static void send_packet(struct rig *rig, unsigned lane, uint64_t time_ns, uint32_t bytes)
{
	static uint8_t data[SNAPLEN_MAX + PACKET_SLACK];
	uint32_t number = rig->sent_count++;
	static struct batch batch = { .count = BATCH_MAX };
	struct packet *packet = &batch.packets[number % BATCH_MAX];

	store32(data, number);
	memcpy(data + NUMBER_BYTES, noise + number, bytes - NUMBER_BYTES);
	*packet = (struct packet){ .data = data,
				   .time_ns = time_ns,
				   .caplen = bytes,
				   .wirelen = bytes + 7,
				   .link = (uint16_t)lane,
				   .direction = number % 3 };
	rig->sent[number] = *packet;
	lane_append(&rig->lanes[lane], &batch, UINT64_C(1) << number % BATCH_MAX);
}

static void merge_everything(struct rig *rig)
{
	struct chunk *chunk, *next;

	for (unsigned i = 0; i < LANES; i++)
		worker_lanes_seal(&rig->worker_lanes[i], TIME_NEVER);
	for (chunk = inbox_take(&rig->inbox); chunk; chunk = next) {
		next = chunk->next;
		merge_add(&rig->merge, chunk, 0);
	}
	while (merge_first(&rig->merge))
		merge_retire_first(&rig->merge);
	merge_flush(&rig->merge);
}

static uint64_t ticks_of(const struct rig *rig, uint32_t number)
{
	return rig->sent[number].time_ns / encoding_tick_ns(rig->inbox.encoding);
}

static int by_time_lane_and_number(const void *left, const void *right, void *context)
{
	const struct rig *rig = context;
	uint32_t a = load32(left), b = load32(right);

	if (ticks_of(rig, a) != ticks_of(rig, b))
		return ticks_of(rig, a) < ticks_of(rig, b) ? -1 : 1;
	if (rig->sent[a].link != rig->sent[b].link)
		return rig->sent[a].link - rig->sent[b].link;
	return (int)a - (int)b;
}

/* Ties between lanes may fall either way; inside one they keep their order. */
static void assert_as_sorted(struct rig *rig)
{
	uint32_t sorted[PACKETS], taken[LANES] = { 0 };

	assert_int_equal(rig->received_count, rig->sent_count);
	for (uint32_t i = 0; i < rig->sent_count; i++)
		sorted[i] = i;
	qsort_r(sorted, rig->sent_count, sizeof(*sorted), by_time_lane_and_number, rig);
	for (uint32_t i = 0; i < rig->sent_count; i++) {
		unsigned lane = rig->sent[rig->received[i]].link;

		assert_int_equal(ticks_of(rig, rig->received[i]), ticks_of(rig, sorted[i]));
		while (rig->sent[sorted[taken[lane]]].link != lane)
			taken[lane]++;
		assert_int_equal(rig->received[i], sorted[taken[lane]++]);
	}
	assert_int_equal(counter_read(&rig->merge.late), 0);
}

static uint32_t random_size(struct random *random)
{
	if (random_one_in(random, 1000))
		return SNAPLEN_MAX - random_below(random, 3);
	return NUMBER_BYTES + random_below(random, random_one_in(random, 4) ? 3000 : 200);
}

static void test_random_disorder_comes_out_sorted(void **state)
{
	static const uint32_t jitters_ns[] = { 1, 50, 5000, 3000000 };
	struct random random = random_seeded(2);

	(void)state;
	random_fill(&random, noise, sizeof(noise));
	for (unsigned round = 0; round < 48; round++) {
		struct rig *rig = rig_new(round % 4, round % 5 ? SNAPLEN_MAX : 97, 256 * MIB);
		unsigned lanes = 1 + random_below(&random, round % 3 ? 4 : LANES), lane = 0;
		uint32_t jitter_ns = RANDOM_PICK(&random, jitters_ns);
		uint32_t burst = 1 << random_below(&random, 10);
		uint64_t now_ns = START_NS;

		while (rig->sent_count < PACKETS) {
			now_ns += random_below(&random, 4) * UINT64_C(300);
			if (random_one_in(&random, burst))
				lane = random_below(&random, lanes);
			send_packet(rig, lane, now_ns - random_below(&random, jitter_ns),
				    random_size(&random));
			if (random_one_in(&random, 300))
				worker_lanes_seal(&rig->worker_lanes[lane], TIME_NEVER);
		}
		merge_everything(rig);
		assert_as_sorted(rig);
		rig_free(rig);
	}
}

static void test_one_ordered_lane_is_never_copied(void **state)
{
	struct rig *rig = rig_new(PCAP_NANO, SNAPLEN_MAX, 64 * MIB);

	(void)state;
	while (rig->sent_count < PACKETS)
		send_packet(rig, 0, START_NS + rig->sent_count / 5, 1514);
	merge_everything(rig);
	assert_as_sorted(rig);
	assert_true(rig->merge.chunks_added > 3);
	assert_int_equal(rig->whole_spans, rig->merge.chunks_added);
	rig_free(rig);
}

static void test_a_late_packet_keeps_its_stamp_and_is_counted(void **state)
{
	static const int64_t offsets_ms[] = { 100, 50, 70, 100, 101, -86400000, -86399999 };
	static const unsigned late[] = { 0, 1, 2, 2, 2, 3, 3 }; /* a clock step counts once */
	struct rig *rig = rig_new(PCAP_NANO, SNAPLEN_MAX, 16 * MIB);

	(void)state;
	for (unsigned i = 0; i < ARRAY_SIZE(offsets_ms); i++) {
		send_packet(rig, 0, START_NS + (uint64_t)offsets_ms[i] * NS_PER_MS, 60);
		merge_everything(rig);
		assert_int_equal(rig->received_count, i + 1);
		assert_int_equal(counter_read(&rig->merge.late), late[i]);
	}
	rig_free(rig);
}

static void test_a_full_pool_drops_and_counts(void **state)
{
	struct rig *rig = rig_new(PCAP_NANO, SNAPLEN_MAX, 12 * MIB);
	uint64_t lost = 0;

	(void)state;
	while (rig->sent_count < PACKETS)
		send_packet(rig, rig->sent_count % LANES, START_NS + rig->sent_count, 9000);
	merge_everything(rig);
	for (unsigned i = 0; i < LANES; i++) {
		assert_int_equal(counter_read(&rig->lanes[i].matched), PACKETS / LANES);
		lost += counter_read(&rig->lanes[i].lost);
	}
	assert_in_range(lost, 1, PACKETS - 1);
	assert_int_equal(rig->received_count + lost, PACKETS);
	rig_free(rig);
}

static void test_the_merge_needs_no_buffer_of_its_own(void **state)
{
	struct rig *rig = rig_new(PCAP_NANO, SNAPLEN_MAX, 12 * MIB);
	void *hoard[12 * MIB / POOL_BUFFER_MIN];
	size_t bytes = POOL_BUFFER_MIN, count = 0;

	(void)state;
	while (rig->sent_count < 100)
		send_packet(rig, rig->sent_count % LANES, START_NS + rig->sent_count, 100);
	while ((hoard[count] = pool_take(rig->inbox.pool, &bytes, bytes)))
		count++;
	merge_everything(rig);
	assert_as_sorted(rig);
	while (count)
		pool_give(rig->inbox.pool, hoard[--count], bytes);
	rig_free(rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_random_disorder_comes_out_sorted),
		cmocka_unit_test(test_one_ordered_lane_is_never_copied),
		cmocka_unit_test(test_a_late_packet_keeps_its_stamp_and_is_counted),
		cmocka_unit_test(test_a_full_pool_drops_and_counts),
		cmocka_unit_test(test_the_merge_needs_no_buffer_of_its_own),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
