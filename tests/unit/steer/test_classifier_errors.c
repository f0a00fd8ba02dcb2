/* What the classifier says about filters that are wrong, inexact or shadowed, and where. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support/rule_trial.h"

#include <cmocka.h>

struct finding {
	const char *rules, *location, *message;
};

static void expect_findings(struct rules_text *files, const struct finding *cases, size_t count,
			    unsigned errors, unsigned warnings)
{
	for (const struct finding *at = cases; at < cases + count; at++) {
		struct classifier *classifier = classifier_of_text(files, at->rules);
		const struct diagnostics *found = &files->diagnostics;

		if (found->errors != errors || found->warnings != warnings)
			fail_msg("%s\n%s", at->rules, found->text ?: "nothing was found");
		assert_int_equal(classifier == NULL, errors > 0);
		if (at->location) {
			rules_text_expect(files, at->location);
			rules_text_expect(files, at->message);
		}
		classifier_free(classifier);
	}
}

static void test_errors_point_at_the_word(void **state)
{
	static const struct finding cases[] = {
		{ "count c: tcp and port 99999", ":1:23: error", "99999" },
		{ "count c: port 22 or \\\n 70000", ":2:2: error", "70000" },
		{ "count c: udp or tcp prot 22", ":1:21: error",
		  "syntax error in `tcp prot 22`; did you mean 'port'?" },
		{ "count c: port 53 or udpp port 5", ":1:21: error", "did you mean 'udp'?" },
		{ "count c: 192.0.2.1", ":1:10: error", "put `host`, `net` or `port` before" },
		{ "count c: ip and tcp udp", ":1:17: error", "join tests with `and`" },
		{ "count c: tcp and and udp", ":1:18: error", "a test is missing" },
		{ "count c: udp or (tcp and ip", ":1:17: error", "never closed" },
		{ "count c: udp) or tcp", ":1:13: error", "closes nothing" },
		{ "count c: ip and net 192.0.2.1/24", ":1:21: error", "non-network bits" },
		{ "set p { 1 }\ncount c: port $p and port 99999", ":2:27: error", "99999" },
		{ "set p { 1 2 }\ncount c: tcp and prot $p", ":2:18: error", "syntax error" },
		{ "set p { 1 }\ncount c: tcp or $p", ":2:17: error", "syntax error" },
		{ "set p { 1 }\ncount c: ip[9] = $p + $p", ":2:23: error", "two sets" },
		{ "set p { 1 }\ncount c: ip host or port $p", ":2:10: error", "`ip host`" },
		{ "set p { 1 }\ncount c: port $p and roce qp", ":2:27: error", "needs a value" },
		{ "set p { 1 }\ncount c: tcp port ($p or udp)", ":2:26: error", "syntax error" },
		{ "set a { 192.0.2.1 }\ncount c: dst not net $a", ":2:18: error",
		  "only values can follow `dst`" },
		{ "set a { 192.0.2.1 }\ncount c: ip src ($a or net $a)", ":2:24: error",
		  "only values can follow `ip src`" },
		{ "set p { 53 192.0.2.1 }\ncount c: port $p", ":1:12: error",
		  "'192.0.2.1' does not fit `port $p`" },
		{ "set a { 192.0.2.0/24 }\ncount c: host $a\ncount d: host $a", ":1:9: error",
		  "write `net`" },
		{ "set a { 192.0.2.1 2001:db8::1 }\ncount c: ip host $a", ":1:19: error",
		  "test.rules:2" },
	};

	expect_findings(*state, cases, ARRAY_SIZE(cases), 1, 0);
}

static void test_every_bad_filter_is_reported(void **state)
{
	static const struct finding cases[] = {
		{ "count a: port\ncount b: tcp\ncount c: port", ":1:10: error", ":3:10: error" },
	};

	expect_findings(*state, cases, ARRAY_SIZE(cases), 2, 0);
}

static void test_bad_member_of_a_set_file_names_both_lines(void **state)
{
	static const char members[] = "53\n80\n99999\n";

	rules_text_write(*state, "ports.txt", members, strlen(members));
	assert_null(classifier_of_text(*state, "count c: port $p\nset p file \"ports.txt\"\n"));
	rules_text_expect(*state, "ports.txt:3:1: error");
	rules_text_expect(*state, "test.rules:2:");
}

static void test_inexact_traps_are_refused_with_the_reason(void **state)
{
	static const struct finding cases[] = {
		{ "drop: host 192.0.2.1", ":1:1: error", "`ip host`" },
		{ "take t: port 53", ":1:1: error", "SCTP" },
		{ "take t: vlan 100", ":1:1: error", "VLAN tags" },
		{ "drop: ip and tcp[13] & 2 != 0", ":1:1: error", "flags" },
		{ "drop: ip and not src host 192.0.2.1", ":1:1: error", "excluded addresses" },
		{ "drop: not arp", ":1:1: error", "EtherTypes" },
		{ "drop: ip[6:2] & 0x1fff != 0", ":1:1: error", "fragments" },
		{ "drop: udp src portrange 1-65534 and dst portrange 1-65534", ":1:1: error",
		  "masks" },
		{ "ignore: len > 99\ntake t: udp", ":2:1: error", "test.rules:1 stops" },
		{ "count c: ip\ncapture v stop: vlan 7\ndrop: udp", ":3:1: error",
		  "test.rules:2 stops: flow rules cannot test VLAN" },
		{ "ignore: ip[6:2] & 0x1fff != 0\ndrop: ip", ":2:1: error", "fragments" },
		{ "interface a tap take\ncapture c: port 53", ":2:1: error", "under `tap take`" },
	};

	expect_findings(*state, cases, ARRAY_SIZE(cases), 1, 0);
}

static void test_ignore_under_the_take_tap_is_told_ways_that_work(void **state)
{
	static const struct finding refused[] = {
		{ "interface a tap take\nignore: ip src host 192.0.2.1\ncapture x: any",
		  ":3:1: error", "`ip or ip6`" },
		{ "interface a tap take\nignore: port 22\ncapture x: any", ":3:1: error",
		  "`tap mirror`" },
	};
	static const struct finding advised[] = {
		{ .rules = "interface a tap take\nignore: ip src host 192.0.2.1\ncapture x: ip or "
			   "ip6" },
		{ .rules = "interface a tap mirror\nignore: port 22\ncapture x: any" },
	};

	expect_findings(*state, refused, ARRAY_SIZE(refused), 1, 0);
	expect_findings(*state, advised, ARRAY_SIZE(advised), 0, 0);
}

static void test_traps_share_one_budget(void **state)
{
	char *text = malloc((PLAN_RULES_MAX + 2) * 64), *end = text;

	assert_non_null(text);
	for (unsigned i = 0; i < PLAN_RULES_MAX; i++)
		end += sprintf(end, "drop: src host 2001:db8::%x\n", i);
	expect_findings(*state, &(struct finding){ text, NULL, NULL }, 1, 0, 0);
	stpcpy(end, "drop: arp\ndrop: rarp\n");
	expect_findings(*state, &(struct finding){ text, ":1025:1: error", "never widened" }, 1, 1,
			0);
	stpcpy(end, "count c: arp\n");
	expect_findings(*state, &(struct finding){ text, ":1024:1: error", "1024 flow rules" }, 1,
			1, 0);
	free(text);
}

static void test_rules_that_can_never_match_get_a_warning(void **state)
{
	static const struct finding cases[] = {
		{ "count c: tcp and udp", ":1:1: warning", "no packet passes" },
		{ "set p { 1 2 }\ncount c: tcp port $p and udp", ":2:1: warning",
		  "no packet passes" },
		{ "capture a stop: any\ncount c: len > 9", ":2:1: warning",
		  "test.rules:1 stops all" },
		{ "ignore: tcp\ncount c: tcp port 22", ":2:1: warning", "never match" },
		{ "ignore: tcp\ncount c: ip6 and tcp", ":2:1: warning", "never match" },
		{ "ignore: net 192.0.2.0/24\ncount c: host 192.0.2.7", ":2:1: warning",
		  "never match" },
		{ "ignore: len > 9\ncount c: len > 9", ":2:1: warning", "never match" },
		{ "ignore: ip\nignore: ip6\ncount c: udp", ":3:1: warning",
		  "test.rules:1 and others" },
		{ "set p { 22 23 }\nignore: port $p\ncount c: tcp port 23", ":3:1: warning",
		  "never" },
		{ "count c: vlan 100 or vlan 200", ":1:10: warning", "`vlan $ids`" },
	};

	expect_findings(*state, cases, ARRAY_SIZE(cases), 0, 1);
}

static void test_rules_that_can_match_get_none(void **state)
{
	static const struct finding cases[] = {
		{ .rules = "capture a: any\ncount c: tcp" },
		{ .rules = "count c: tcp port 22\nignore: tcp" },
		{ .rules = "ignore: tcp port 22\ncount c: tcp" },
		{ .rules = "ignore: tcp and len > 99\ncount c: tcp port 22" },
		{ .rules = "ignore: ip net 192.0.2.0/24\ncount c: host 192.0.2.7" },
		{ .rules = "ignore: tcp\ncount c: udp" },
		{ .rules = "ignore: udp\ntake t: tcp" },
		{ .rules = "ignore: not udp port 53\ntake t: udp port 53" },
		{ .rules = "ignore: len > 99 and tcp\ndrop: udp dst port 19" },
	};

	expect_findings(*state, cases, ARRAY_SIZE(cases), 0, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_errors_point_at_the_word),
		cmocka_unit_test(test_every_bad_filter_is_reported),
		cmocka_unit_test(test_bad_member_of_a_set_file_names_both_lines),
		cmocka_unit_test(test_inexact_traps_are_refused_with_the_reason),
		cmocka_unit_test(test_ignore_under_the_take_tap_is_told_ways_that_work),
		cmocka_unit_test(test_traps_share_one_budget),
		cmocka_unit_test(test_rules_that_can_never_match_get_a_warning),
		cmocka_unit_test(test_rules_that_can_match_get_none),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
