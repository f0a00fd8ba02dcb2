/* Under decap and dedup, whatever the stages and the rules would select does arrive, and whole. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/bytes.h"
#include "base/net/tunnel.h"
#include "steer/offload/plan.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/trial.h"

#include <cmocka.h>

static const char *const sets[] = { "all",	   "vxlan", "vxlan:53,geneve", "gre",
				    "erspan,tzsp", "ipip",  "vxlan:8472,gre" };

/* What follows the IP header, up to an inner Ethernet frame or, if `bare`, an IPv4 packet. */
static const struct outer {
	uint8_t protocol;
	uint16_t port;
	bool bare;
	uint8_t bytes, header[8];
} outers[] = {
	{ IPPROTO_UDP, 4789, false, 8, { 8 } },
	{ IPPROTO_UDP, 8472, false, 8, { 8 } },
	{ IPPROTO_UDP, 53, false, 8, { 8 } },
	{ IPPROTO_UDP, 6081, false, 8, { 0, 0, 0x65, 0x58 } },
	{ IPPROTO_UDP, 37008, false, 5, { 1, 0, 0, 1, 1 } },
	{ IPPROTO_GRE, 0, false, 4, { 0, 0, 0x65, 0x58 } },
	{ IPPROTO_GRE, 0, false, 4, { 0, 0, 0x88, 0xbe } },
	{ IPPROTO_IPIP, 0, true, 0, { 0 } },
};

static uint8_t *put_tags(struct random *random, uint8_t *at)
{
	static const uint16_t types[] = { 0x8100, 0x8100, 0x88a8, 0x9100 };

	for (; random_one_in(random, 3); at += 4)
		store_be16(at, RANDOM_PICK(random, types));
	return at;
}

/* Each writes over noise, and returns where the payload begins. */
static uint8_t *put_ipv4(struct random *random, uint8_t *ip, const uint8_t *end, uint8_t protocol,
			 bool more)
{
	size_t words = 5 + random_below(random, 2) * random_below(random, 4);

	ip[0] = 0x40 | words;
	store_be16(ip + 2, end - ip);
	store_be16(ip + 6, more << 13);
	ip[9] = protocol;
	return ip + 4 * words;
}

static uint8_t *put_ipv6(struct random *random, uint8_t *ip, const uint8_t *end, uint8_t protocol,
			 bool more, uint8_t **fragment)
{
	static const uint8_t extensions[] = { IPPROTO_HOPOPTS, IPPROTO_ROUTING, IPPROTO_DSTOPTS,
					      IPPROTO_AH };
	uint8_t *next = ip + 6, *at = ip + 40;

	ip[0] = 0x60;
	store_be16(ip + 4, end - at);
	for (int i = 0; i < 2 && random_one_in(random, 3); i++, next = at, at += 8) {
		*next = RANDOM_PICK(random, extensions);
		at[1] = 0;
	}
	if (more) {
		*next = IPPROTO_FRAGMENT;
		*fragment = at + 2;
		store_be16(at + 2, 1);
		next = at;
		at += 8;
	}
	*next = protocol;
	return at;
}

/* A tunnel's packet, or its first fragment; and then `later` is another, and otherwise the same. */
static struct frame random_tunnel(struct random *random, struct frame *later)
{
	const struct outer *outer = &RANDOM_PICK(random, outers);
	struct frame frame = { LINK_ETHERNET, FRAME_BYTES_MAX, FRAME_BYTES_MAX, false, { 0 } };
	bool ipv6 = random_one_in(random, 2), more = random_one_in(random, 3);
	uint8_t *end = frame.data + frame.caplen, *at, *fragment;

	random_fill(random, frame.data, frame.caplen);
	at = put_tags(random, frame.data + 12);
	store_be16(at, ipv6 ? 0x86dd : 0x0800);
	fragment = at + 8;
	at = ipv6 ? put_ipv6(random, at + 2, end, outer->protocol, more, &fragment)
		  : put_ipv4(random, at + 2, end, outer->protocol, more);
	if (outer->port) {
		store_be16(at + 2, outer->port);
		store_be16(at + 4, end - at);
		at += 8;
	}
	memcpy(at, outer->header, outer->bytes);
	if (outer->bare)
		*at = 0x45;
	*later = frame;
	if (more) {
		store_be16(later->data + (fragment - frame.data), 0x100);
		random_fill(random, later->data + (at - frame.data) - 8 * !!outer->port, 8);
	}
	return frame;
}

static void check_arrival(const struct trial *trial, const struct plan *plan,
			  const struct frame *frame)
{
	struct packet packet = frame_packet(frame);
	uint32_t kept = socket_delivers(&plan->socket_filter, frame, (struct passage){ 0 });
	bool by_socket = kept && !match_any_delivers(plan->rules, plan->rule_count, &packet);

	trial_check(trial, frame, card_delivers(plan->rules, plan->rule_count, frame) != by_socket,
		    "it is received once");
	trial_check(trial, frame, !kept || kept == frame->caplen, "it is received whole");
	for (int offloaded = 0; offloaded <= 1; offloaded++) {
		struct passage sent = { .sent = true, .tag_offloaded = offloaded };

		trial_check(trial, frame,
			    socket_delivers(&plan->socket_filter, frame, sent) == frame->caplen,
			    "it is seen whole when it is sent");
	}
}

static bool lies_within_another(const struct plan *plan, const struct match *inner)
{
	for (const struct match *rule = plan->rules; rule < plan->rules + plan->rule_count; rule++)
		if (!rule->mask.inner && match_contains(rule, inner) &&
		    rule->action == inner->action && rule->group == inner->group)
			return true;
	return false;
}

static struct plan random_plan(struct random *random, const struct trial *trial,
			       struct plan_options options)
{
	struct plan_groups groups;
	struct error err;
	struct plan plan;

	options.mirror = !random_one_in(random, 3);
	options.snaplen = 1 + random_below(random, 100);
	options.rules_max = random_one_in(random, 4) ? 1 + random_below(random, 60) : 0;
	options.socket_memory_bytes = random_one_in(random, 4) ? 6400 : 0; /* before Linux 6.9 */
	if (plan_build(&plan, trial->filter, &options, &err))
		fail_msg("%s", err.what);
	assert_in_range(plan.rule_count, 0, options.rules_max ?: PLAN_RULES_MAX);
	assert_int_equal(plan_count_groups(&groups, &plan, false), 0);
	assert_in_range(groups.copies, 0, FLOW_GROUPS_BUDGET);
	for (const struct match *rule = plan.rules; rule < plan.rules + plan.rule_count; rule++) {
		assert_true(card_takes_rule(rule));
		assert_true(!rule->mask.inner || lies_within_another(&plan, rule));
	}
	return plan;
}

static void test_tunnels_arrive_beside_what_the_filter_selects(void **state)
{
	struct random random = random_seeded(18);
	unsigned found = 0, plain = 0;

	(void)state;
	for (int round = 0; round < 300; round++) {
		struct plan_options options = { .dedup = round % 2 };
		struct trial trial;
		struct error err;
		struct plan plan;

		assert_int_equal(tunnel_set_parse(&options.decap, RANDOM_PICK(&random, sets), &err),
				 0);
		trial_start_random(&trial, &random, LINK_ETHERNET);
		plan = random_plan(&random, &trial, options);
		for (int i = 0; i < 150; i++) {
			struct frame later, first = random_tunnel(&random, &later);
			struct frame other = frame_random_live(&random, LINK_ETHERNET);
			struct packet packet = frame_packet(&first);
			struct tunnels tunnels;

			if (tunnels_walk(&tunnels, &options.decap, LINK_ETHERNET, &packet)) {
				check_arrival(&trial, &plan, &first);
				check_arrival(&trial, &plan, &later);
				found++;
			}
			if (trial_accepts(&trial, &other)) {
				check_arrival(&trial, &plan, &other);
				plain++;
			}
		}
		plan_free(&plan);
		trial_end(&trial);
	}
	assert_true(found > 8000 && plain > 3000);
}

static void test_every_copy_of_a_selected_packet_arrives(void **state)
{
	struct random random = random_seeded(19);
	unsigned otherwise_missed = 0;

	(void)state;
	for (int round = 0; round < 300; round++) {
		struct trial trial;
		struct plan plan;

		trial_start_random(&trial, &random, LINK_ETHERNET);
		plan = random_plan(&random, &trial, (struct plan_options){ .dedup = true });
		for (int i = 0; i < 150; i++) {
			struct frame copy = frame_random_live(&random, LINK_ETHERNET);

			if (!copy.ordinary || !trial_accepts(&trial, &copy))
				continue;
			frame_strip_tags(&copy);
			random_fill(&random, copy.data, 12);
			check_arrival(&trial, &plan, &copy);
			otherwise_missed += !trial_accepts(&trial, &copy);
		}
		plan_free(&plan);
		trial_end(&trial);
	}
	assert_true(otherwise_missed > 20);
}

static void test_other_traffic_is_still_left_out(void **state)
{
	struct filter *filter = must_compile("tcp port 80", LINK_ETHERNET);
	struct frame dns = frame_make(&(struct frame_recipe){ .dst_port = 53 });
	struct plan_options options = { .decap = tunnel_set_all, .dedup = true };
	struct error err;
	struct plan plan;

	(void)state;
	for (int mirror = 0; mirror <= 1; mirror++) {
		options.mirror = mirror;
		assert_int_equal(plan_build(&plan, filter, &options, &err), 0);
		assert_false(card_delivers(plan.rules, plan.rule_count, &dns));
		assert_false(socket_delivers(&plan.socket_filter, &dns, (struct passage){ 0 }));
		plan_free(&plan);
	}
	filter_free(filter);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_tunnels_arrive_beside_what_the_filter_selects),
		cmocka_unit_test(test_every_copy_of_a_selected_packet_arrives),
		cmocka_unit_test(test_other_traffic_is_still_left_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
