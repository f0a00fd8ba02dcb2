#include <netinet/tcp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/flow/meter.h"
#include "tests/unit/support/random.h"

#define START_NS (28000000 * FLOW_MINUTE_NS)

enum { RECORDS_MAX = 60000 };

static struct flow_record records[RECORDS_MAX];
static size_t record_count;
static struct counter ended_early;

static void keep_record(void *context, const struct flow_record *record)
{
	(void)context;
	assert_true(record_count < RECORDS_MAX);
	records[record_count++] = *record;
}

static struct flow_meter *new_meter(uint32_t flows, uint64_t period_ns)
{
	struct flow_meter *meter = flow_meter_new(
		&(struct flow_meter_config){ flows, period_ns, keep_record, NULL, &ended_early });

	assert_non_null(meter);
	record_count = 0;
	counter_set(&ended_early, 0);
	return meter;
}

static void finish(struct flow_meter *meter)
{
	flow_meter_flush(meter);
	flow_meter_free(meter);
}

/* A client, whose port is the flow's number, talks to a server whose address is the lesser. */
static struct packet_summary summary_of(unsigned flow, unsigned sender)
{
	struct packet_summary summary = { .tuple = {
						  .addresses = { { 10, 0, 0, 2 }, { 10, 0, 0, 1 } },
						  .ports = { (uint16_t)flow, 7 },
						  .ip_version = 4,
						  .protocol = IPPROTO_TCP } };

	if (sender == FLOW_DST)
		flow_tuple_reverse(&summary.tuple);
	return summary;
}

static void add(struct flow_meter *meter, struct packet_summary summary, uint64_t time_ns,
		uint32_t bytes)
{
	flow_meter_add(meter,
		       &(struct packet){ .data = (const uint8_t *)&summary,
					 .time_ns = START_NS + time_ns,
					 .wirelen = bytes },
		       1);
}

/* The twin is a sum for each flow, direction and minute. Time also jumps, both ways. */
static void test_records_add_up_however_full_the_table_is(void **state)
{
	enum { FLOWS = 300, MINUTES = 20 };
	static const uint32_t sizes[] = { 16, 256, 4096 };

	(void)state;
	for (size_t size = 0; size < ARRAY_SIZE(sizes); size++) {
		static uint64_t packets[FLOWS][MINUTES][2], bytes[FLOWS][MINUTES][2];
		static const uint64_t nothing[FLOWS][MINUTES][2];
		struct flow_meter *meter = new_meter(sizes[size], 0);
		struct random random = random_seeded(size);
		uint64_t now_ns = 0;

		for (unsigned i = 0; i < RECORDS_MAX; i++) {
			unsigned flow = random_below(&random, FLOWS);
			unsigned sender = random_below(&random, 2);
			uint32_t length = random_below(&random, UINT32_MAX);

			now_ns += random_one_in(&random, 5000) ? random_next(&random) / 2
							       : random_below(&random, 40000000);
			now_ns %= MINUTES * FLOW_MINUTE_NS;
			add(meter, summary_of(flow, sender), now_ns, length);
			packets[flow][now_ns / FLOW_MINUTE_NS][sender]++;
			bytes[flow][now_ns / FLOW_MINUTE_NS][sender] += length;
		}
		finish(meter);
		for (const struct flow_record *r = records; r < records + record_count; r++) {
			unsigned client = r->tuple.addresses[FLOW_DST][3] == 2;
			uint64_t minute = (r->first_ns - START_NS) / FLOW_MINUTE_NS;

			assert_int_equal((r->last_ns - START_NS) / FLOW_MINUTE_NS, minute);
			assert_true(flow_record_packets(r));
			for (unsigned end = 0; end < 2; end++) {
				packets[r->tuple.ports[client]][minute][end ^ client] -=
					r->packets[end];
				bytes[r->tuple.ports[client]][minute][end ^ client] -=
					r->bytes[end];
			}
		}
		assert_memory_equal(packets, nothing, sizeof(nothing));
		assert_memory_equal(bytes, nothing, sizeof(nothing));
		assert_int_equal(counter_read(&ended_early) > 0, sizes[size] < FLOWS);
	}
}

static void test_a_long_flow_has_a_record_each_minute_from_the_end_that_began_it(void **state)
{
	struct flow_meter *meter = new_meter(256, 0);

	(void)state;
	add(meter, summary_of(1000, FLOW_SRC), 0, 60);
	for (unsigned second = 1; second < 180; second++) {
		add(meter, summary_of(1000, FLOW_DST), second * NS_PER_S, 100);
		for (unsigned i = 0; i < 10; i++) /* short flows, for the hand to go round */
			add(meter, summary_of(2000 + second * 10 + i, FLOW_SRC), second * NS_PER_S,
			    1);
	}
	finish(meter);
	for (unsigned i = 0, minute = 0; minute < 3; i++) {
		assert_true(i < record_count);
		if (records[i].tuple.ports[FLOW_SRC] != 1000)
			continue;
		assert_int_equal(records[i].first_ns, START_NS + minute * FLOW_MINUTE_NS);
		assert_int_equal(records[i].packets[FLOW_SRC], !minute);
		assert_int_equal(records[i].packets[FLOW_DST], 60 - !minute++);
	}
}

static void test_silence_and_periods_end_a_record(void **state)
{
	struct flow_meter *meter = new_meter(16, 25 * NS_PER_S);

	(void)state;
	add(meter, summary_of(1000, FLOW_SRC), 0, 60);
	flow_meter_advance(meter, START_NS + 14 * NS_PER_S);
	assert_int_equal(record_count, 0);
	flow_meter_advance(meter, START_NS + 17 * NS_PER_S);
	assert_int_equal(record_count, 1);
	add(meter, summary_of(1000, FLOW_DST), 25 * NS_PER_S - 1, 60);
	flow_meter_advance(meter, START_NS + 25 * NS_PER_S);
	assert_int_equal(record_count, 2);
	assert_int_equal(records[1].tuple.ports[FLOW_SRC], 1000);
	finish(meter);
}

static void test_an_answer_to_a_syn_that_was_missed_is_the_reverse_direction(void **state)
{
	struct flow_meter *meter = new_meter(16, 0);
	struct packet_summary answer = summary_of(1000, FLOW_DST);

	(void)state;
	answer.tcp_flags = TH_SYN | TH_ACK;
	add(meter, answer, 0, 60);
	finish(meter);
	assert_int_equal(records[0].tuple.ports[FLOW_SRC], 1000);
	assert_int_equal(records[0].packets[FLOW_DST], 1);
}

/* One of three. All datagrams have the same ID. */
static struct packet_summary fragment_of(unsigned flow, unsigned index)
{
	struct packet_summary summary = summary_of(flow, FLOW_SRC);

	summary.fragment_kind = index ? FRAGMENT_LATER : FRAGMENT_FIRST;
	summary.fragment_balance = index < 2 ? 185 : -370;
	if ((summary.tuple.lacks_ports = index))
		summary.tuple.ports[FLOW_SRC] = summary.tuple.ports[FLOW_DST] = 0;
	return summary;
}

static void test_fragments_count_to_their_datagram_in_any_order(void **state)
{
	static const unsigned orders[][3] = { { 0, 1, 2 }, { 2, 1, 0 }, { 1, 0, 2 },
					      { 2, 0, 1 }, { 1, 2, 0 }, { 0, 2, 1 } };
	struct flow_meter *meter = new_meter(16, 0);

	(void)state;
	for (unsigned flow = 0; flow < ARRAY_SIZE(orders); flow++)
		for (unsigned i = 0; i < 3; i++)
			add(meter, fragment_of(flow, orders[flow][i]), flow * 3 + i, 100);
	finish(meter);
	assert_int_equal(record_count, ARRAY_SIZE(orders));
	for (size_t flow = 0; flow < record_count; flow++) {
		assert_int_equal(records[flow].tuple.ports[FLOW_SRC], flow);
		assert_int_equal(records[flow].bytes[FLOW_SRC], 300);
		assert_int_equal(records[flow].first_ns, START_NS + flow * 3);
	}
}

static void test_a_fragment_waits_past_the_minute_but_not_for_ever(void **state)
{
	struct flow_meter *meter = new_meter(16, 0);

	(void)state;
	add(meter, fragment_of(1000, 1), 0, 1);
	add(meter, fragment_of(1000, 2), FLOW_MINUTE_NS - 1, 10);
	add(meter, fragment_of(1000, 0), FLOW_MINUTE_NS, 100);
	finish(meter);
	assert_int_equal(record_count, 3);
	for (size_t i = 0; i < record_count; i++) {
		assert_int_equal(records[i].tuple.lacks_ports, records[i].bytes[FLOW_SRC] == 1);
		assert_int_equal(records[i].first_ns, records[i].last_ns);
	}
}

static void test_no_fragment_waits_past_the_end_of_a_period(void **state)
{
	struct flow_meter *meter = new_meter(16, FLOW_MINUTE_NS);

	(void)state;
	add(meter, fragment_of(1000, 1), FLOW_MINUTE_NS - 1, 1);
	flow_meter_advance(meter, START_NS + FLOW_MINUTE_NS);
	assert_int_equal(record_count, 1);
	finish(meter);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_records_add_up_however_full_the_table_is),
		cmocka_unit_test(
			test_a_long_flow_has_a_record_each_minute_from_the_end_that_began_it),
		cmocka_unit_test(test_silence_and_periods_end_a_record),
		cmocka_unit_test(test_an_answer_to_a_syn_that_was_missed_is_the_reverse_direction),
		cmocka_unit_test(test_fragments_count_to_their_datagram_in_any_order),
		cmocka_unit_test(test_a_fragment_waits_past_the_minute_but_not_for_ever),
		cmocka_unit_test(test_no_fragment_waits_past_the_end_of_a_period),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
