/* What a sound rules file reads as, however it was typed and saved. */
#include <arpa/inet.h>
#include <iconv.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "engine/output/kind.h"
#include "tests/unit/support/rules_text.h"

#include <cmocka.h>

#define GIB (UINT64_C(1) << 30)
#define HOUR_NS (3600 * NS_PER_S)

static void assert_inside(const struct rules_text *files, const char *path, const char *name)
{
	char expected[128];

	snprintf(expected, sizeof(expected), "%s/%s", files->directory, name);
	assert_string_equal(path, expected);
}

static void test_settings(void **state)
{
	const struct rules *rules = rules_text_read_clean(
		*state,
		"version 1\n"
		"INTERFACE Ens1 Queues=8 cpus 2, 4-7 BACKEND MLX5 buffer 64 MiB tap Sniff \\\n"
		"  promiscuous off relaxed-ordering off cqe-compression end-padding no\n"
		"interface ens2\n"
		"directory \"my #1 captures\" free 10GB\n"
		"metrics /run//./a=b,c.prom\n"
		"join 233.252.0.1\n"
		"join FF3E::1 on ens2 from 2001:db8::1\n"
		"capture all: any");
	const struct interface_statement *first = rules->interfaces, *second = first + 1;
	char text[INET6_ADDRSTRLEN];

	assert_int_equal(rules->interface_count, 2);
	assert_string_equal(first->name, "Ens1");
	assert_int_equal(first->workers.queues, 8);
	assert_string_equal(first->workers.cpus, "2,4-7");
	assert_string_equal(first->backend, "mlx5");
	assert_string_equal(first->tap, "sniff");
	assert_int_equal(first->buffer_bytes, 64 * MIB);
	assert_false(first->promiscuous);
	assert_true(!first->relaxed_ordering && !first->end_padding && first->cqe_compression);
	assert_true(second->relaxed_ordering && second->end_padding && !second->cqe_compression);
	assert_true(second->promiscuous && !second->tap && !second->workers.queues);
	assert_inside(*state, rules->directory, "my #1 captures");
	assert_int_equal(rules->free_floor_bytes, 10000000000);
	assert_string_equal(rules->metrics_path, "/run/a=b,c.prom");
	assert_int_equal(rules->join_count, 2);
	assert_string_equal(
		inet_ntop(rules->joins[0].family, rules->joins[0].group, text, sizeof(text)),
		"233.252.0.1");
	assert_true(!rules->joins[0].has_source && !rules->joins[0].interface);
	assert_string_equal(
		inet_ntop(rules->joins[1].family, rules->joins[1].source, text, sizeof(text)),
		"2001:db8::1");
	assert_string_equal(rules->joins[1].interface, "ens2");
}

static void test_rules_and_their_outputs(void **state)
{
	static const struct rule expected[] = {
		{ .action = RULE_IGNORE, .stop = true, .filter = "host ::1" },
		{ .action = RULE_COUNT, .stop = true, .filter = "tcp" },
		{ .action = RULE_CAPTURE, .filter = "" },
		{ .action = RULE_TAKE, .stop = true, .output = 1, .group = 1, .filter = "udp" },
		{ .action = RULE_CAPTURE, .group = 2, .filter = "arp" },
		{ .action = RULE_DROP, .stop = true, .filter = "icmp" },
	};
	const struct rules *rules = rules_text_read_clean(*state, "ignore:host ::1\n"
								  "count c stop : tcp\n"
								  "capture a: ANY # all\n"
								  "take b queues 2 stop: udp\n"
								  "capture a cpus 1,3: arp\n"
								  "Drop: icmp\n"
								  "output b snaplen 64\n");

	assert_int_equal(rules->rule_count, ARRAY_SIZE(expected));
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		assert_int_equal(rules->rules[i].action, expected[i].action);
		assert_int_equal(rules->rules[i].stop, expected[i].stop);
		assert_int_equal(rules->rules[i].output, expected[i].output);
		assert_int_equal(rules->rules[i].group, expected[i].group);
		assert_string_equal(rules->rules[i].filter, expected[i].filter);
	}
	assert_string_equal(rules->rules[4].workers.cpus, "1,3");
	assert_int_equal(rules->output_count, 2);
	assert_string_equal(rules->outputs[0].name, "a");
	assert_int_equal(rules->outputs[1].snaplen, 64);
}

static const struct output_statement *read_output(void **state, const char *options)
{
	char text[256];

	snprintf(text, sizeof(text), "output o %s\ncapture o: any\n", options);
	return rules_text_read_clean(*state, text)->outputs;
}

static void test_output_options(void **state)
{
	const struct output_statement *output = read_output(
		state,
		"keep 2 weeks, 1GiB 10 files format PCAPNG compress per-queue index on-close ./x");

	assert_ptr_equal(output_kinds[output->kind], &output_to_archive);
	assert_int_equal(output->keep.ns, HOUR_NS * 14 * 24);
	assert_int_equal(output->keep.bytes, GIB);
	assert_int_equal(output->keep.files, 10);
	assert_true(output->pcapng && output->compress && output->per_queue && output->index);
	assert_inside(*state, output->on_close, "x");

	output = read_output(state, "compress none format pcap on-close gzip");
	assert_false(output->pcapng || output->compress || output->per_queue || output->index);
	assert_string_equal(output->on_close, "gzip");

	output = read_output(state, "snaplen 96 fifo “a b”");
	assert_ptr_equal(output_kinds[output->kind], &output_to_fifo);
	assert_inside(*state, output->target, "a b");

	output = read_output(state, "interface ids0");
	assert_ptr_equal(output_kinds[output->kind], &output_to_interface);
	assert_string_equal(output->target, "ids0");
}

static void test_ways_to_say_both_size_and_time(void **state)
{
	static const char *const spellings[] = {
		"rotate 1GiB 1h",
		"rotate 1h or 1GiB",
		"rotate 1GiB rotate 60m",
		"rotate 1 GiB, 1 h",
		"ROTATE 1 GIB AND 1 HOUR",
		"rotate=1024MiB,3600s",
		"rotate every 60 mins 1gib",
		"rotate 1\xc2\xa0GiB\t\\\n1hr",
		"rotate \"1 GiB\" '1h'",
	};

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		const struct output_statement *output = read_output(state, spellings[i]);

		if (output->rotate_bytes != GIB || output->rotate_ns != HOUR_NS)
			fail_msg("misread: %s", spellings[i]);
	}
}

static void test_filters_in_capitals(void **state)
{
	static const char *const rows[][2] = {
		{ "TCP PORT 53 AND NOT(IP6)", "tcp port 53 and not(ip6)" },
		{ "TCP[TCPFLAGS]&TCP-SYN!=0", "tcp[tcpflags]&tcp-syn!=0" },
		{ "PORT DOMAIN", "port domain" },
		{ "HOST GATEWAY OR HOST Net-1.Example", "host GATEWAY or host Net-1.Example" },
		{ "SRC HOST $HOST OR PORT $HOST", "src host $HOST or port $HOST" },
		{ "ETHER PROTO \\ARP OR IP PROTO TCP", "ether proto \\arp or ip proto TCP" },
	};
	char text[256];

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		snprintf(text, sizeof(text), "set HOST { 1 }\ncount a: %s\ncount b: port $HOST",
			 rows[i][0]);
		assert_string_equal(rules_text_read_clean(*state, text)->rules[0].filter,
				    rows[i][1]);
	}
}

static void test_every_byte_of_a_filter_has_its_location(void **state)
{
	const struct rules *rules =
		rules_text_read_clean(*state, "\ncapture a:\xc2\xa0tcp   port\\ # why\n"
					      "# 53 or \\\n"
					      "\t80 or \\\n"
					      "443 \\");
	const struct rule *rule = rules->rules;
	static const unsigned rows[][3] = {
		{ 0, 2, 12 }, { 5, 2, 19 }, { 9, 4, 2 }, { 15, 5, 1 }, { 18, 5, 4 }, { 99, 5, 4 },
	};

	assert_string_equal(rule->filter, "tcp port 80 or 443");
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct location location = rules_filter_location(rules, rule, rows[i][0]);

		assert_int_equal(location.line, rows[i][1]);
		assert_int_equal(location.column, rows[i][2]);
	}
}

static void assert_members(const struct rules *rules, const char *name, const char *expected)
{
	const struct set *set = rules_find_set(rules, name, strlen(name));
	char text[256] = "";

	assert_non_null(set);
	for (size_t i = 0; i < set->member_count; i++)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s|",
			 set->members[i].text);
	assert_string_equal(text, expected);
}

static void test_inline_sets(void **state)
{
	const struct rules *rules = rules_text_read_clean(
		*state, "count a: host $a-1 or (port $b)\n"
			"set a-1={192.0.2.0/24,2001:db8::/32;\"02:00:00:00:00:01\"}\n"
			"set b\n"
			"{ # ports }\n"
			"\t80, 1-1023,\n"
			"\n"
			"metrics\n"
			"TCP }\n");

	assert_members(rules, "a-1", "192.0.2.0/24|2001:db8::/32|02:00:00:00:00:01|");
	assert_members(rules, "b", "80|1-1023|metrics|\\tcp|");
	assert_null(rules_find_set(rules, "a", 1));
}

static void save(struct rules_text *files, const char *name, const char *encoding, const char *mark,
		 const char *line_end, const char *const *lines)
{
	char plain[512], saved[2048], *from = plain, *to = saved;
	size_t left = (size_t)snprintf(plain, sizeof(plain), "%s", mark), room = sizeof(saved);
	iconv_t converter = iconv_open(encoding, "UTF-8");

	if (converter == (iconv_t)-1)
		skip(); /* this C library lacks the encoding */
	for (; *lines; lines++)
		left += (size_t)snprintf(plain + left, sizeof(plain) - left, "%s%s", *lines,
					 line_end);
	assert_int_not_equal(iconv(converter, &from, &left, &to, &room), (size_t)-1);
	iconv_close(converter);
	rules_text_write(files, name, saved, sizeof(saved) - room);
}

static void check_saved(struct rules_text *files, const char *encoding, const char *mark,
			const char *line_end)
{
	const struct rules *rules;

	save(files, "test.rules", encoding, mark, line_end,
	     (const char *[]){ "set s file s.txt # café", "", "count a: tcp and \\", "\thost $s",
			       NULL });
	save(files, "s.txt", encoding, mark, line_end,
	     (const char *[]){ "192.0.2.1, 192.0.2.2", "# Zürich", "\"::1\",\"\"", NULL });
	rules = rules_text_read_file(files);
	if (files->diagnostics.text)
		fail_msg("%s: %s", encoding, files->diagnostics.text);
	assert_string_equal(rules->rules[0].filter, "tcp and host $s");
	assert_int_equal(rules->rules[0].location.line, 3);
	assert_members(rules, "s", "192.0.2.1|192.0.2.2|::1|");
	assert_int_equal(rules->sets[0].members[0].location.column, 1);
	assert_int_equal(rules->sets[0].members[2].location.line, 3);
}

static void test_files_as_people_save_them(void **state)
{
	static const char *const line_ends[] = { "\n", "\r\n", "\r", " \t\r\n", "\xc2\xa0\n" };
	static const char *const unicode[] = { "UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE",
					       "UTF-32BE" };

	for (size_t i = 0; i < ARRAY_SIZE(line_ends); i++) {
		check_saved(*state, "UTF-8", "", line_ends[i]);
		for (size_t j = 0; j < ARRAY_SIZE(unicode); j++)
			check_saved(*state, unicode[j], "\xef\xbb\xbf", line_ends[i]);
	}
	check_saved(*state, "ISO-8859-1", "", "\r\n");
}

static void test_wide_text_with_no_mark_is_refused(void **state)
{
	static const char *const wide[] = { "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE" };

	for (size_t i = 0; i < ARRAY_SIZE(wide); i++) {
		save(*state, "test.rules", wide[i], "", "\n",
		     (const char *[]){ "count a: any", NULL });
		assert_null(rules_text_read_file(*state));
		rules_text_expect(*state, "test.rules:1:1: error: this is not plain text");
		rules_text_expect(*state, "no byte-order mark");
	}
}

static void test_path_in_utf16_keeps_its_characters(void **state)
{
	save(*state, "test.rules", "UTF-16LE", "\xef\xbb\xbf", "\r\n",
	     (const char *[]){ "directory /données/記録/𝄞", "count a: any", NULL });
	assert_string_equal(rules_text_read_file(*state)->directory, "/données/記録/𝄞");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_settings),
		cmocka_unit_test(test_rules_and_their_outputs),
		cmocka_unit_test(test_output_options),
		cmocka_unit_test(test_ways_to_say_both_size_and_time),
		cmocka_unit_test(test_filters_in_capitals),
		cmocka_unit_test(test_every_byte_of_a_filter_has_its_location),
		cmocka_unit_test(test_inline_sets),
		cmocka_unit_test(test_files_as_people_save_them),
		cmocka_unit_test(test_wide_text_with_no_mark_is_refused),
		cmocka_unit_test(test_path_in_utf16_keeps_its_characters),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
