/*
 * A plan for many rules brings in all that they want, and keeps from the host just what they say.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "steer/offload/flow_rules.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/rule_trial.h"

#include <cmocka.h>

enum fate { UNSEEN, COPIED, DROPPED, TAKEN };

static enum fate fate_of(const struct plan *plan, const struct frame *frame)
{
	static const enum fate fates[] = {
		[MATCH_COPY] = COPIED, [MATCH_TAKE] = TAKEN, [MATCH_DROP] = DROPPED
	};
	enum fate fate = UNSEEN;

	for (size_t i = 0; i < plan->rule_count; i++)
		if (card_delivers(&plan->rules[i], 1, frame))
			fate = MAX(fate, fates[plan->rules[i].action]);
	return fate;
}

/* Unfragmented, and with no IPv6 extension header. */
static bool is_judged(const struct frame *frame)
{
	struct frame bare = *frame;
	uint8_t next;

	frame_strip_tags(&bare);
	next = bare.data[20];
	return frame->ordinary && !(load_be16(bare.data + 12) == 0x86dd &&
				    (next == 0 || next == 43 || next == 44 || next == 60));
}

static uint64_t rules_that(const struct rule_trial *trial, enum rule_action action)
{
	uint64_t rules = 0;

	for (unsigned i = 0; i < trial->count; i++)
		rules |= (uint64_t)(trial->actions[i] == action) << i;
	return rules;
}

static uint64_t classify(struct rule_trial *trial, const struct frame *frame, bool trapped)
{
	struct batch batch = { .count = 1, .linktype = LINK_ETHERNET };
	uint64_t acting[BATCH_MAX];

	batch.packets[0] = frame_packet(frame);
	batch.packets[0].trapped = trapped;
	rule_trial_classify(trial, &batch, acting);
	return acting[0];
}

static enum fate check_frame(struct rule_trial *trial, const struct plan *plan,
			     const struct frame *frame, bool take_tap)
{
	uint64_t drops = rules_that(trial, RULE_DROP), first_drop = drops & -drops;
	uint64_t trapping = drops | rules_that(trial, RULE_TAKE) |
			    (take_tap ? rules_that(trial, RULE_CAPTURE) : 0);
	uint64_t acting = rule_trial_judge(trial, frame, classify(trial, frame, false));
	uint64_t wanting = acting & ~drops & ~rules_that(trial, RULE_IGNORE);
	enum fate fate = fate_of(plan, frame);
	bool by_socket = socket_delivers(&plan->socket_filter, frame, (struct passage){ 0 });

	rule_trial_check(trial, frame, !wanting || fate != UNSEEN || by_socket,
			 "a wanted frame arrives");
	rule_trial_check(trial, frame,
			 !wanting || socket_delivers(&plan->socket_filter, frame,
						     (struct passage){ .sent = true }),
			 "a wanted frame that is sent arrives");
	rule_trial_check(trial, frame,
			 fate != DROPPED ||
				 !(is_judged(frame) ? wanting : wanting & (first_drop - 1)),
			 "a drop destroys nothing that an earlier rule wants");
	rule_trial_check(trial, frame,
			 !is_judged(frame) || (fate >= DROPPED) == !!(acting & trapping),
			 "the host loses just what is taken or dropped");
	rule_trial_check(trial, frame, fate != TAKEN || classify(trial, frame, true) & trapping,
			 "a trapped frame has a rule that answers for it");
	return fate;
}

/* Flow rules can say most of these, and what is left of one after another. */
static void add_likely_rule(struct rule_trial *trial, struct random *random)
{
	static const char *const headers[] = {
		"ignore",      "ignore", "capture a stop", "count c", "take t",
		"take t stop", "drop",	 "drop",	   "take t",  "capture q queues 1"
	};
	static const char *const filters[] = {
		"",
		"tcp",
		"udp",
		"ip",
		"ip6",
		"icmp or arp",
		"ip and not tcp",
		"ip6 and not udp",
		"tcp port 22",
		"udp dst port $ports",
		"udp and not src port $!ports",
		"tcp dst portrange 1024-65535",
		"ip src net 192.0.2.0/24",
		"ip dst host 192.0.2.1",
		"ip6 src net 2001:db8:1::/48 and tcp",
		"(ip or ip6) and src host $hosts",
		"udp and dst net $nets",
		"ether src $macs",
		"ether multicast",
		"ip[6:2] & 0x1fff != 0",
		"ip6 proto 60",
		"port 53",
		"host 192.0.2.2",
	};
	const char *header = RANDOM_PICK(random, headers);

	if (strstr(header, "queues") && strstr(trial->text ?: "", "queues"))
		header = "capture a";
	if (random_one_in(random, 5))
		rule_trial_add_random(trial, header, random);
	else
		rule_trial_add(trial, header, RANDOM_PICK(random, filters), false);
	fflush(trial->out);
}

static void check_budget(const struct plan *plan, const struct plan_options *options)
{
	size_t traps = 0, trap_masks;

	for (size_t i = 0; i < plan->rule_count; i++)
		assert_true(card_takes_rule(&plan->rules[i]));
	assert_in_range(plan->rule_count, 0, options->rules_max ?: PLAN_RULES_MAX);
	while (traps < plan->rule_count && plan->rules[traps].action != MATCH_COPY)
		traps++;
	trap_masks = flow_rules_count_masks(plan->rules, traps);
	assert_in_range(trap_masks, 0, PLAN_TRAP_MASKS_MAX);
	assert_in_range(flow_rules_count_masks(plan->rules, plan->rule_count), 0,
			options->masks_max
				?: MAX(trap_masks + PLAN_COPY_MASKS_MIN, PLAN_MASKS_MAX));
}

static void test_random_plans_do_what_the_rules_say(void **state)
{
	struct random random = random_seeded(42);
	unsigned fates[TAKEN + 1] = { 0 };

	for (int round = 0; round < 700; round++) {
		struct plan_options options = { .mirror = true, .take = random_one_in(&random, 5) };
		struct rule_trial trial;
		struct error err;
		struct plan plan;

		if (random_one_in(&random, 4)) {
			options.rules_max = 4 + random_below(&random, 20);
			options.masks_max = 3 + random_below(&random, 8);
		}
		rule_trial_start(&trial, *state, LINK_ETHERNET);
		for (unsigned i = random_below(&random, 5); i < 5; i++)
			add_likely_rule(&trial, &random);
		if (rule_trial_build(&trial) &&
		    !classifier_plan(&plan, trial.classifier, &options, &err)) {
			check_budget(&plan, &options);
			for (int i = 0; i < 200; i++) {
				struct frame frame = frame_random_live(&random, LINK_ETHERNET);

				fates[check_frame(&trial, &plan, &frame, options.take)]++;
			}
			plan_free(&plan);
		}
		rule_trial_end(&trial);
	}
	for (int fate = UNSEEN; fate <= TAKEN; fate++)
		assert_true(fates[fate] > 1000);
}

static void test_taking_a_random_filter_is_exact_or_refused(void **state)
{
	struct random random = random_seeded(43);
	unsigned planned = 0;

	(void)state;
	for (int round = 0; round < 1000; round++) {
		struct plan_options options = { .mirror = true, .take = true };
		struct trial trial;
		struct error err;
		struct plan plan;
		bool refused;

		trial_start_random(&trial, &random, LINK_ETHERNET);
		refused = plan_build(&plan, trial.filter, &options, &err);
		check_budget(&plan, &options);
		for (int i = 0; !refused && i < 200; i++) {
			struct frame frame = frame_random_live(&random, LINK_ETHERNET);
			bool accepted = trial_accepts(&trial, &frame);
			enum fate fate = fate_of(&plan, &frame);

			trial_check(&trial, &frame,
				    !is_judged(&frame) || accepted == (fate == TAKEN),
				    "just the accepted frames are taken");
			trial_check(&trial, &frame,
				    !accepted || fate != UNSEEN ||
					    socket_delivers(&plan.socket_filter, &frame,
							    (struct passage){ 0 }),
				    "an accepted frame arrives");
		}
		planned += !refused;
		plan_free(&plan);
		trial_end(&trial);
	}
	assert_in_range(planned, 100, 900);
}

/* A letter for each flow rule: its action, or the digit of its group. */
static void describe_plan(char *text, const struct plan *plan)
{
	for (size_t i = 0; i < plan->rule_count; i++)
		*text++ = plan->rules[i].group ? '0' + plan->rules[i].group
					       : "ctd"[plan->rules[i].action];
	*text = '\0';
}

static void test_plans_are_no_larger_than_they_need_be(void **state)
{
	static const struct {
		const char *why, *rules, *flows;
	} cases[] = {
		{ "ignore needs none", "ignore: udp\ncount c: tcp dst port 22", "cc" },
		{ "one inside another", "count a: ip and udp\ncount b: ip", "c" },
		{ "IPv6 fragments are copied", "take t: tcp", "ttc" },
		{ "a drop comes to no queue", "drop: udp dst port 19", "dd" },
		{ "an earlier rule wants some", "count c: ip src 192.0.2.1\ndrop: udp dst port 19",
		  "tdc" },
		{ "a later one does not", "drop: udp dst port 19\ncount c: ip src 192.0.2.1",
		  "ddc" },
		{ "half is cut out",
		  "ignore: ip dst net 192.0.2.0/25\ndrop: ip dst net 192.0.2.0/24", "d" },
		{ "all is cut out", "ignore: ip\ntake t: ip and udp", "" },
		{ "queues of its own", "capture a: any\ncapture b queues 1: udp dst port 53",
		  "11c" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct classifier *classifier = classifier_of_text(*state, cases[i].rules);
		char flows[PLAN_RULES_MAX + 1];
		struct error err;
		struct plan plan;

		assert_non_null(classifier);
		assert_int_equal(classifier_plan(&plan, classifier,
						 &(struct plan_options){ .mirror = true }, &err),
				 0);
		describe_plan(flows, &plan);
		if (strcmp(flows, cases[i].flows))
			fail_msg("%s: got \"%s\"", cases[i].why, flows);
		plan_free(&plan);
		classifier_free(classifier);
	}
}

static void test_only_copies_are_widened(void **state)
{
	enum { MEMBERS = 20000 };
	char *text = malloc(MEMBERS * 24), *end;
	struct classifier *classifier;
	struct error err;
	struct plan plan;

	assert_non_null(text);
	end = stpcpy(text, "set a {");
	for (unsigned i = 0; i < MEMBERS; i++)
		end += sprintf(end, " 2001:db8::%x", 3 * i);
	stpcpy(end, " }\ncapture c: src host $a\ntake t: ip dst host 192.0.2.2\n");
	classifier = classifier_of_text(*state, text);
	assert_non_null(classifier);
	assert_int_equal(
		classifier_plan(&plan, classifier, &(struct plan_options){ .mirror = true }, &err),
		0);
	assert_true(plan.widened);
	assert_int_equal(load32(plan.rules[0].mask.dst_ip), UINT32_MAX);
	for (unsigned i = 0; i < MEMBERS; i += 7) {
		struct frame frame = frame_make(&(struct frame_recipe){ .ethertype = 0x86dd });

		store_be16(frame.data + 14 + 22, 3 * i);
		assert_int_equal(fate_of(&plan, &frame), COPIED);
		frame.data[14 + 21] = 1;
		assert_int_equal(fate_of(&plan, &frame), UNSEEN);
	}
	plan_free(&plan);
	classifier_free(classifier);
	free(text);
}

static void test_plans_that_cannot_be_are_refused(void **state)
{
	static const struct {
		const char *rules, *reason;
		struct plan_options options;
	} cases[] = {
		{ "count c: ip\ndrop: udp", "test.rules:2: drop needs an adapter", { 0 } },
		{ "take t: udp port 53",
		  "adapter's 3 flow rules",
		  { .mirror = true, .rules_max = 3 } },
		{ "take t: udp port 53\ncount c: arp",
		  "adapter's 4 flow rules",
		  { .mirror = true, .rules_max = 4 } },
		{ "capture c: udp\ncapture d: len > 99",
		  "test.rules:2: capture under `tap take` needs a filter",
		  { .mirror = true, .take = true } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct classifier *classifier = classifier_of_text(*state, cases[i].rules);
		struct error err;
		struct plan plan;

		assert_non_null(classifier);
		assert_int_equal(classifier_plan(&plan, classifier, &cases[i].options, &err), -1);
		if (!strstr(err.what, cases[i].reason))
			fail_msg("%s: %s", cases[i].rules, err.what);
		classifier_free(classifier);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_random_plans_do_what_the_rules_say),
		cmocka_unit_test(test_taking_a_random_filter_is_exact_or_refused),
		cmocka_unit_test(test_plans_are_no_larger_than_they_need_be),
		cmocka_unit_test(test_only_copies_are_widened),
		cmocka_unit_test(test_plans_that_cannot_be_are_refused),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
