/* Splitting and refining rules keeps what they match, and merging their masks only adds to it. */
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/net/rss_class.h"
#include "steer/offload/flow_rules.h"
#include "tests/unit/support/delivery.h"

#include <cmocka.h>

enum { RULES = 24, ROOM = 300, ROUNDS = 40, FRAMES = 300 };

static const uint16_t ethertypes[] = { ETH_P_IP, ETH_P_IP, ETH_P_IPV6, ETH_P_ARP };
static const uint8_t protocols[] = { IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_GRE };

/* With few values in each field, so that rules and frames meet often. Some are fragments. */
static struct match random_frame(struct random *random)
{
	struct match frame = { .value.ethertype = RANDOM_PICK(random, ethertypes),
			       .mask.ethertype = UINT16_MAX };

	frame.value.src_mac[5] = random_below(random, 16);
	frame.mask.src_mac[5] = UINT8_MAX;
	if (!match_is_ip(&frame))
		return frame;
	frame.value.protocol = RANDOM_PICK(random, protocols);
	frame.value.src_ip[3] = random_below(random, 64);
	frame.mask.protocol = frame.mask.src_ip[3] = UINT8_MAX;
	if (range_is_tcp_or_udp((struct range){ frame.value.protocol, frame.value.protocol }) &&
	    !random_one_in(random, 8)) {
		frame.value.dst_port = random_below(random, 64);
		frame.mask.dst_port = UINT16_MAX;
	}
	return frame;
}

static struct match random_rule(struct random *random)
{
	struct match rule = random_frame(random);
	bool by_mac = !match_is_ip(&rule) || random_one_in(random, 8);

	rule.mask.src_mac[5] &= by_mac ? UINT8_MAX << random_below(random, 2) : 0;
	rule.mask.src_ip[3] &= by_mac ? 0 : UINT8_MAX << random_below(random, 4);
	rule.mask.dst_port &= by_mac ? 0 : UINT16_MAX << random_below(random, 4);
	if (by_mac || random_one_in(random, 3))
		rule.mask.protocol = rule.mask.dst_port = 0;
	if (by_mac && random_one_in(random, 2))
		rule.mask.ethertype = 0;
	for (size_t i = 0; i < sizeof(rule.value); i++)
		((uint8_t *)&rule.value)[i] &= ((uint8_t *)&rule.mask)[i];
	return rule;
}

static size_t count_matches(const struct match *rules, size_t count, const struct match *frame)
{
	size_t matches = 0;

	for (size_t i = 0; i < count; i++)
		matches += match_contains(&rules[i], frame);
	return matches;
}

static void test_first_part_to_match_is_of_the_frames_class(void **state)
{
	struct random random = random_seeded(1);
	unsigned with_ports = 0;

	(void)state;
	for (int round = 0; round < ROUNDS * FRAMES; round++) {
		struct match rule = random_rule(&random), frame = random_frame(&random);
		struct match parts[RSS_PARTS_MAX], *first = parts;
		size_t matches = count_matches(parts, rss_split(parts, &rule), &frame);

		if (!match_contains(&rule, &frame)) {
			assert_int_equal(matches, 0);
			continue;
		}
		assert_int_equal(matches, 1 + (!rule.mask.ethertype && match_is_ip(&frame)));
		while (!match_contains(first, &frame))
			first++;
		if (match_has_ports(&frame)) {
			const struct rss_traffic *traffic = &rss_classes[rss_class_of(first)];

			assert_int_equal(traffic->ethertype, frame.value.ethertype);
			assert_int_equal(traffic->protocol, frame.value.protocol);
			with_ports++;
		}
	}
	assert_true(with_ports > 20);
}

static void check_rewritten(struct random *random, const struct match *before,
			    const struct match *after, size_t count, bool exact)
{
	for (size_t i = 0; i < count; i++)
		assert_true(card_takes_rule(&after[i]));
	for (int i = 0; i < FRAMES; i++) {
		struct match frame = random_frame(random);
		bool wanted = count_matches(before, RULES, &frame);

		if (wanted || exact)
			assert_int_equal(!!count_matches(after, count, &frame), wanted);
	}
}

static void test_refining_is_exact_and_merging_loses_nothing(void **state)
{
	static const struct adapter_table table = { .has_anchor = true };
	struct random random = random_seeded(2);
	int saved = 0;

	(void)state;
	for (int round = 0; round < ROUNDS; round++) {
		struct match before[RULES], after[ROOM];
		int count;

		for (size_t i = 0; i < RULES; i++)
			after[i] = before[i] = random_rule(&random);
		count = flow_groups_refine(&table, after, RULES, ROOM);
		assert_in_range(count, 1, ROOM);
		check_rewritten(&random, before, after, count, true);
		saved += flow_groups_count(&table, before, RULES) -
			 flow_groups_count(&table, after, count);

		memcpy(after, before, sizeof(before));
		for (size_t masks = flow_rules_count_masks(after, RULES);
		     flow_groups_merge(after, RULES); masks--) {
			assert_in_range(flow_rules_count_masks(after, RULES), 1, masks - 1);
			check_rewritten(&random, before, after, RULES, false);
		}
	}
	assert_true(saved > ROUNDS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_first_part_to_match_is_of_the_frames_class),
		cmocka_unit_test(test_refining_is_exact_and_merging_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
