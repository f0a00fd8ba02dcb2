/* No frame that libpcap accepts is missed by a plan, and none arrives twice. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "steer/offload/flow_rules.h"
#include "steer/offload/plan.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/trial.h"

#include <cmocka.h>

static const struct passage received = { .sent = false }, sent = { .sent = true };

static struct plan must_plan(const struct filter *filter, struct plan_options options)
{
	struct error err;
	struct plan plan;

	if (plan_build(&plan, filter, &options, &err))
		fail_msg("%s", err.what);
	for (size_t i = 0; i < plan.rule_count; i++)
		assert_true(card_takes_rule(&plan.rules[i]));
	assert_in_range(plan.rule_count, 0, options.rules_max ? options.rules_max : PLAN_RULES_MAX);
	assert_in_range(flow_rules_count_masks(plan.rules, plan.rule_count), 0,
			options.masks_max ? options.masks_max : PLAN_MASKS_MAX);
	return plan;
}

/* Returns whether the frame came by the socket. */
static bool check_mirrored(const struct trial *trial, const struct plan *plan,
			   const struct frame *frame)
{
	uint32_t kept = socket_delivers(&plan->socket_filter, frame, received);
	bool by_card = card_delivers(plan->rules, plan->rule_count, frame);
	struct packet packet = frame_packet(frame);
	bool by_socket = kept && !match_any_delivers(plan->rules, plan->rule_count, &packet);

	trial_check(trial, frame, !kept || kept == frame->caplen, "the socket keeps it whole");
	trial_check(trial, frame, !kept || !frame->ordinary, "ordinary frames skip the socket");
	trial_check(trial, frame, !by_card || !by_socket, "it arrives at most once");
	trial_check(trial, frame, by_card || by_socket || !trial_accepts(trial, frame),
		    "an accepted frame arrives");
	return by_socket;
}

/* What the socket leaves of the frame must get the verdict of the whole. */
static bool check_socket(const struct trial *trial, const struct plan *plan,
			 const struct frame *frame, struct passage passage)
{
	struct frame cut = *frame;

	cut.caplen = socket_delivers(&plan->socket_filter, frame, passage);
	trial_check(trial, frame,
		    (cut.caplen && selects(trial->filter, &cut)) == trial_accepts(trial, frame),
		    "the socket and the exact check select what libpcap accepts");
	return cut.caplen;
}

static void test_rules_and_their_socket_miss_nothing(void **state)
{
	struct random random = random_seeded(6);
	unsigned by_socket = 0;

	(void)state;
	for (int round = 0; round < 1000; round++) {
		struct plan_options options = { .mirror = true, .snaplen = 1 + round % 100 };
		struct trial trial;
		struct plan plan;

		if (random_one_in(&random, 3)) {
			options.rules_max = 1 + random_below(&random, 12);
			options.masks_max = 1 + random_below(&random, 6);
		}
		trial_start_random(&trial, &random, LINK_ETHERNET);
		plan = must_plan(trial.filter, options);
		for (int i = 0; i < 250; i++) {
			struct frame frame = frame_random_live(&random, LINK_ETHERNET);

			by_socket += check_mirrored(&trial, &plan, &frame);
			check_socket(&trial, &plan, &frame,
				     (struct passage){ .sent = true, .tag_offloaded = i % 2 });
		}
		plan_free(&plan);
		trial_end(&trial);
	}
	assert_true(by_socket > 1000);
}

static void test_socket_filter_misses_nothing(void **state)
{
	static const uint32_t links[] = { LINK_ETHERNET, LINK_ETHERNET, LINK_ETHERNET,
					  LINK_RAW,	 LINK_SLL,	LINK_SLL2 };
	struct random random = random_seeded(7);
	unsigned dropped = 0;

	(void)state;
	for (int round = 0; round < 1000; round++) {
		struct plan_options options = { .snaplen = round % 100 };
		uint32_t linktype = RANDOM_PICK(&random, links);
		struct trial trial;
		struct plan plan;

		if (random_one_in(&random, 3))
			options.socket_memory_bytes = 3000 + random_below(&random, 3000);
		trial_start_random(&trial, &random, linktype);
		plan = must_plan(trial.filter, options);
		assert_int_equal(plan.rule_count, 0);
		for (int i = 0; i < 250; i++) {
			struct frame frame = frame_random_live(&random, linktype);
			struct passage passage = { .sent = i % 2, .tag_offloaded = i % 4 == 1 };

			dropped += !check_socket(&trial, &plan, &frame, passage);
		}
		plan_free(&plan);
		trial_end(&trial);
	}
	assert_true(dropped > 50000);
}

static void test_common_filters_need_few_rules(void **state)
{
	static const struct {
		const char *why, *text;
		size_t rules;
	} cases[] = {
		{ "everything", "", 1 },
		{ "two directions, two families", "tcp port 5201", 4 },
		{ "one direction", "udp dst port 53", 2 },
		{ "with ARP and RARP whole", "host 192.0.2.1", 4 },
		{ "a product", "net 192.0.2.0/24 and tcp port 443", 4 },
		{ "one flow", "src 192.0.2.1 and dst 192.0.2.2 and tcp dst port 80", 1 },
		{ "with SCTP whole", "port 53", 10 },
		{ "11 blocks on each side, cut to fewer sizes", "udp portrange 10000-20000", 148 },
		{ "no rule negates", "not port 22", 1 },
		{ "flags are left to software", "tcp[tcpflags] & tcp-syn != 0", 1 },
		{ "so are tags", "vlan 100 and udp port 4789", 4 },
		{ "neighbouring protocols", "icmp or igmp or arp", 3 },
		{ "any EtherType", "ether host 2:0:0:0:0:1", 2 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct filter *filter = must_compile(cases[i].text, LINK_ETHERNET);
		struct plan plan = must_plan(filter, (struct plan_options){ .mirror = true });

		if (plan.rule_count != cases[i].rules)
			fail_msg("%s (%s): %zu rules", cases[i].text, cases[i].why,
				 plan.rule_count);
		plan_free(&plan);
		filter_free(filter);
	}
}

static void test_port_range_is_delivered_exactly(void **state)
{
	struct filter *filter = must_compile("portrange 5060-5080", LINK_ETHERNET);
	struct plan plan = must_plan(filter, (struct plan_options){ .mirror = true });

	(void)state;
	for (unsigned port = 5000; port < 5200; port++) {
		for (int kind = 0; kind < 8; kind++) {
			struct frame frame = frame_make(&(struct frame_recipe){
				.ethertype = kind & 1 ? 0x86dd : 0x0800,
				.protocol = kind & 2 ? 6 : 17,
				.src_port = kind & 4 ? port : 1,
				.dst_port = kind & 4 ? 1 : port,
			});
			bool wanted = port >= 5060 && port <= 5080;

			assert_int_equal(card_delivers(plan.rules, plan.rule_count, &frame),
					 wanted);
			assert_int_equal(!!socket_delivers(&plan.socket_filter, &frame, sent),
					 wanted);
		}
	}
	plan_free(&plan);
	filter_free(filter);
}

static void test_widening_spares_the_field_that_is_not_the_cause(void **state)
{
	char *hosts = long_filter("ip src 198.51.100.", 60, 1, 4), *text;
	struct frame stranger = frame_make(&(struct frame_recipe){ .dst_port = 53 });
	struct filter *filter;
	struct plan plan;

	(void)state;
	assert_true(asprintf(&text, "(%s) and udp dst port 53", hosts) > 0);
	filter = must_compile(text, LINK_ETHERNET);
	plan = must_plan(filter, (struct plan_options){ .mirror = true, .rules_max = 20 });
	assert_int_equal(plan.rule_count, 15); /* a /28 for each four hosts */
	for (size_t i = 0; i < plan.rule_count; i++)
		assert_int_equal(plan.rules[i].mask.dst_port, 0xffff);
	assert_false(card_delivers(plan.rules, plan.rule_count, &stranger));
	plan_free(&plan);
	filter_free(filter);
	free(text);
	free(hosts);
}

static void test_socket_passes_the_chosen_direction(void **state)
{
	struct frame fragment = frame_make(&(struct frame_recipe){ .fragment = 0x2000 });
	struct filter *filter = must_compile("udp port 0", LINK_ETHERNET);

	(void)state;
	for (int choice = 0; choice < 12; choice++) {
		struct plan_options options = { .mirror = choice & 1,
						.loopback_once = choice & 2,
						.direction = choice / 4 };
		struct plan plan = must_plan(filter, options);

		assert_int_equal(plan.rule_count > 0,
				 options.mirror && options.direction != DIRECTION_OUT);
		for (int way = 0; way < 4; way++) {
			struct passage passage = { .sent = way & 1, .loopback = way & 2 };
			bool wanted = options.direction !=
					      (passage.sent ? DIRECTION_IN : DIRECTION_OUT) &&
				      !(passage.sent && passage.loopback && options.loopback_once);

			assert_int_equal(!!socket_delivers(&plan.socket_filter, &fragment, passage),
					 wanted);
		}
		plan_free(&plan);
	}
	filter_free(filter);
}

static void test_unknown_link_type_passes_everything_and_has_no_rules(void **state)
{
	enum { LINK_PPP = 9 };
	struct filter *filter = must_compile("tcp port 80", LINK_PPP);
	struct frame frame = { .linktype = LINK_PPP, .caplen = 40 };
	struct plan plan = must_plan(filter, (struct plan_options){ 0 });
	struct error err;

	(void)state;
	assert_int_equal(socket_delivers(&plan.socket_filter, &frame, received), 40);
	plan_free(&plan);
	assert_int_equal(plan_build(&plan, filter, &(struct plan_options){ .mirror = true }, &err),
			 -1);
	assert_non_null(strstr(err.what, "Ethernet"));
	filter_free(filter);
}

/* The product's idea of a card decides what the mirror tap's socket discards. */
static void test_match_agrees_with_the_card(void **state)
{
	struct random random = random_seeded(8);

	(void)state;
	for (int round = 0; round < 300; round++) {
		struct trial trial;
		struct plan plan;

		trial_start_random(&trial, &random, LINK_ETHERNET);
		plan = must_plan(trial.filter, (struct plan_options){ .mirror = true });
		for (int i = 0; i < 250; i++) {
			struct frame frame = frame_random_live(&random, LINK_ETHERNET);
			struct packet packet = frame_packet(&frame);

			trial_check(&trial, &frame,
				    match_any_delivers(plan.rules, plan.rule_count, &packet) ==
					    card_delivers(plan.rules, plan.rule_count, &frame),
				    "match_any_delivers() tells what the card delivers");
		}
		plan_free(&plan);
		trial_end(&trial);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rules_and_their_socket_miss_nothing),
		cmocka_unit_test(test_socket_filter_misses_nothing),
		cmocka_unit_test(test_common_filters_need_few_rules),
		cmocka_unit_test(test_port_range_is_delivered_exactly),
		cmocka_unit_test(test_widening_spares_the_field_that_is_not_the_cause),
		cmocka_unit_test(test_socket_passes_the_chosen_direction),
		cmocka_unit_test(test_unknown_link_type_passes_everything_and_has_no_rules),
		cmocka_unit_test(test_match_agrees_with_the_card),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
