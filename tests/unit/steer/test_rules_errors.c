/* Each error in a rules file is reported once, at its location, and limits hold exactly. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "steer/filter/filter.h"
#include "steer/filter/lexer.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/rules_text.h"

#include <cmocka.h>

struct row {
	const char *text, *report;
};

static void check_rows(struct rules_text *files, const struct row *rows, size_t count)
{
	char text[512];

	for (const struct row *row = rows; row < rows + count; row++) {
		snprintf(text, sizeof(text), "%s\ncapture o: any\n", row->text);
		rules_text_read(files, text);
		rules_text_expect(files, row->report);
		if (files->diagnostics.errors + files->diagnostics.warnings != 1)
			fail_msg("more than one report:\n%s", files->diagnostics.text);
	}
}

static void test_errors_in_settings(void **state)
{
	static const struct row rows[] = {
		{ "interfcae ens1", "did you mean 'interface'?" },
		{ "version 2\nnovelty", "1:1: error: the file is in version 2" },
		{ "interface", "1:10: error: 'interface' needs" },
		{ "interface a/b", "1:11: error: 'a/b' cannot be the name" },
		{ "interface a:", "1:11: error: 'a:' cannot be the name" },
		{ "interface a queues 65", "1:20: error: 'queues' cannot be '65'" },
		{ "interface a cpus 3-1", "1:18: error: '3-1' is not a core" },
		{ "interface a cpus 0-63,64", "1:23: error: more than the limit of 64 cores" },
		{ "interface a tap miror", "did you mean 'mirror'?" },
		{ "interface a tap take tap sniff", "1:22: error: 'tap' is given twice" },
		{ "interface a tap take backend kernel", "1:13: error: 'tap' does not apply" },
		{ "interface a buffer 64", "1:20: error: '64' is ambiguous" },
		{ "interface a\ninterface a", "2:11: error: interface 'a' is already named" },
		{ "interface a\ninterface ANY", "2:11: error: with 'a' on line 1" },
		{ "interface a backend kernel\ndrop: tcp",
		  "2:1: warning: this rule needs an adapter" },
		{ "directory /é b", "1:14: error: unexpected 'b'" },
		{ "directory /a#b", "1:11: error: the '#' could be" },
		{ "directory \"/a", "1:11: error: this quote is never closed" },
		{ "directory \"\"", "1:11: error: the path is empty" },
		{ "directory ~/a", "1:11: error: '~'" },
		{ "directory /caf\xe9", "1:15: error: invalid bytes" },
		{ "directory \"/#caf\xe9\"", "1:17: error: invalid bytes" },
		{ "count a: ip and \\\n host caf\xe9 # \xe9", "2:10: error: invalid bytes" },
		{ "directory /a\033", "1:13: error: there is a control character" },
		{ "directory /a free 1h", "1:19: error: 'free' takes no time" },
		{ "metrics a\nmetrics b", "2:1: error: 'metrics' is given twice" },
		{ "join 192.0.2.1", "1:6: error: '192.0.2.1' is not a multicast group" },
		{ "join 233.252.0.0/24", "1:6: error: '233.252.0.0/24' is not an IP address" },
		{ "join 233.252.0.1 from ::1", "1:18: error: the group and its source" },
		{ "join ff3e::1 on a\njoin ff3e::1", "2:1: error: this group is already joined" },
	};

	check_rows(*state, rows, ARRAY_SIZE(rows));
}

static void test_errors_in_outputs(void **state)
{
	static const struct row rows[] = {
		{ "output ..", "1:8: error: '..' is not a safe name" },
		{ "output a/b", "1:9: error: 'a/b' is not a safe name" },
		{ "output -rf", "1:8: error: '-rf' is not a safe name" },
		{ "output o\noutput o", "2:8: error: output 'o' is already declared on line 1" },
		{ "output o rotate 100 keep 1d", "1:17: error: '100' is ambiguous" },
		{ "output o rotate 15M", "1:17: error: '15M' is ambiguous" },
		{ "output o rotate 1 G", "1:17: error: '1G' is ambiguous" },
		{ "output o rotate 1,5GB", "1:17: error: a comma in a number is ambiguous" },
		{ "output o rotate 0s", "1:17: error: the time '0s' is too small" },
		{ "output o rotate 1y", "1:17: error: unknown unit 'y'" },
		{ "output o rotate 1h 30m", "1:20: error: 'rotate' already has a time" },
		{ "output o rotate 1h or", "1:22: error: 'rotate' needs an amount" },
		{ "output o rotate 3 files", "1:17: error: 'rotate' takes no number of files" },
		{ "output o rotate 2GB keep 1GB", "1:21: warning: 'keep' has no room" },
		{ "output o compress gzip", "use none or zstd" },
		{ "output o snaplen 262145", "1:18: error: 'snaplen' cannot be" },
		{ "output o per_queue", "did you mean 'per-queue'?" },
		{ "output o rotate 1h fifo f", "1:10: error: 'rotate' does not apply" },
		{ "output o interface a snaplen 9", "1:22: error: 'snaplen' does not apply" },
		{ "output o fifo f interface a", "1:10: error: 'fifo' does not apply" },
		{ "output o interface a\ninterface a",
		  "1:8: error: packets sent to 'a' would loop" },
		{ "interface any\noutput o interface a",
		  "2:8: error: packets sent to 'a' would loop" },
		{ "output o interface any", "1:8: error: cannot send to 'any'" },
		{ "output o fifo f\noutput p fifo .//f\ncapture p: ip",
		  "2:8: error: output 'o' on line 1" },
		{ "output web\ncapture wbe: ip", "a rule names 'wbe': did you mean 'web' there?" },
	};

	check_rows(*state, rows, ARRAY_SIZE(rows));
}

static void test_errors_in_rules_and_sets(void **state)
{
	static const struct row rows[] = {
		{ "capture: tcp", "1:8: error: 'capture' needs a name" },
		{ "capture a tcp port 80", "1:11: error: expected ':'" },
		{ "capture a stpo: tcp", "did you mean 'stop'?" },
		{ "capture a: # nothing", "1:12: error: the rule has no filter" },
		{ "capture a: portrange 1–9",
		  "1:23: error: a filter can hold only printable ASCII" },
		{ "capture a: tcp\n  or udp", "2:3: error: a filter cannot start a statement" },
		{ "count a queues 2: tcp", "1:9: error: 'queues' does not apply to 'count'" },
		{ "drop bad: tcp", "1:6: error: 'drop' takes no name" },
		{ "count o: tcp", "2:1: error: 'o' is already a counter, on line 1" },
		{ "output o\ncount o: tcp", "2:1: error: 'o' is already an output, on line 1" },
		{ "count a: ip and \\\n  host $s", "2:8: error: there is no set 's'" },
		{ "set web { 80 }\ncount a: port $Web", "did you mean 'web'?" },
		{ "set s { 80 }", "1:5: warning: no rule uses set 's'" },
		{ "set s { }\ncount a: port $s", "1:5: warning: set 's' is empty" },
		{ "set s { 80 }\ncuont a: port $s", "did you mean 'count'?" },
		{ "set s { 1 }\nset s { 2 }\ncount a: port $s", "2:5: error: set 's' is already" },
		{ "set a.b { 1 }", "1:5: error: a filter could not name the set" },
		{ "set s 80 443", "1:7: error: expected '{' or 'file'" },
		{ "set s { 80\n443\ncount a: port $s", "1:7: error: this '{' is never closed" },
		{ "set s file none\ncount a: port $s", "/none: cannot open the file" },
	};

	check_rows(*state, rows, ARRAY_SIZE(rows));
}

static void test_member_cannot_bring_in_filter_syntax(void **state)
{
	static const char *const members[] = {
		"or",	 "NOT",	  "vlan", "\"1 or 2\"", "1||2", "1)", "(1",    "!1",	"$s",
		"\\tcp", "ip[0]", "1+1",  "::1or::2",	"-1",	"1-", "1/8or", "1/8/8", "é",
	};
	char text[128];

	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		snprintf(text, sizeof(text), "set s { 7 %s }\ncount a: host $s", members[i]);
		assert_int_equal(rules_text_read(*state, text)->sets[0].member_count, 1);
		rules_text_expect(*state, "1:11: error: ");
	}
}

static void test_reports_are_whole_and_in_file_order(void **state)
{
	struct rules_text *files = *state;
	const char *directory = files->directory;
	char expected[1024];

	rules_text_write(files, "s", "80\n\t8\x1b[0m", 9);
	rules_text_read(files, "count a: port $s or $t\nset s file s\ncuont b: ip\n");
	snprintf(expected, sizeof(expected),
		 "%s/test.rules:1:21: error: there is no set 't'\n"
		 "    count a: port $s or $t\n"
		 "                        ^\n"
		 "    declare it with 'set NAME { ... }' or 'set NAME file PATH'\n"
		 "%s/s:2:2: error: '8?[0m' cannot be a member of a set\n"
		 "     8?[0m\n"
		 "     ^\n"
		 "    a member is one address, prefix, port, range, VLAN id or name\n"
		 "%s/test.rules:2:12: note: the set file is read here\n"
		 "    set s file s\n"
		 "               ^\n"
		 "%s/test.rules:3:1: error: unknown statement 'cuont'\n"
		 "    cuont b: ip\n"
		 "    ^\n"
		 "    did you mean 'count'?\n",
		 directory, directory, directory, directory);
	assert_string_equal(files->diagnostics.text, expected);
}

/* A '@' in the piece stands for its number. */
static void read_repeated(struct rules_text *files, const char *head, const char *piece,
			  unsigned count, const char *tail)
{
	int before = (int)strcspn(piece, "@");
	char *text = NULL;
	size_t bytes;
	FILE *out = open_memstream(&text, &bytes);

	assert_non_null(out);
	fputs(head, out);
	for (unsigned i = 0; i < count; i++)
		if (piece[before])
			fprintf(out, "%.*s%u%s", before, piece, i, piece + before + 1);
		else
			fputs(piece, out);
	fputs(tail, out);
	assert_int_equal(fclose(out), 0);
	rules_text_read(files, text);
	free(text);
}

/* Those that size an array, for the sanitizers to check. test_limits.py has them all. */
static void test_limits_are_exact(void **state)
{
	static const struct {
		const char *head, *piece, *tail;
		unsigned most;
	} limits[] = {
		{ "", "capture o queues 1: ip\n", "", RULE_GROUPS_MAX },
		{ "", "interface e@\n", "ignore: ip", RULES_INTERFACES_MAX },
		{ "count ", "c", ": ip", RULES_NAME_BYTES_MAX },
		{ "ignore: ", "(", "ip", RULES_NESTING_MAX },
		{ "ignore: ", "1", "", FILTER_BYTES_MAX },
	};
	struct rules_text *files = *state;

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		for (unsigned excess = 0; excess < 2; excess++) {
			read_repeated(files, limits[i].head, limits[i].piece,
				      limits[i].most + excess, limits[i].tail);
			assert_int_equal(files->diagnostics.errors, excess);
		}
		rules_text_expect(files, "than the limit of");
	}
}

static void test_reports_stay_short(void **state)
{
	struct rules_text *files = *state;

	read_repeated(files, "set s {", " 1", 50000, " ! 2 }\nignore: port $s");
	rules_text_expect(files, "1:100009: error");
	rules_text_expect(files, "\n    ...1 1 1");
	assert_in_range(files->diagnostics.text_bytes, 1, 500);

	read_repeated(files, "", "nonsense @\n", 10000, "");
	assert_null(files->rules);
	rules_text_expect(files, "test.rules:100:1: error");
	rules_text_expect(files, "only 100 errors are shown");
	assert_null(strstr(files->diagnostics.text, "test.rules:101:"));
}

static void test_damaged_file_is_read_whole_or_refused(void **state)
{
	static const char sample[] =
		"interface a cpus 1,2-3 buffer 1 MiB\ndirectory \"d\" free 1GB\n"
		"join ff3e::1 from ::1\nset s { 1, ::2 }\noutput f fifo f\n"
		"output o rotate 1h or 1GB keep 3 files on-close ./x\n"
		"take o queues 2: HOST $s or \\\n (ip)\ncapture f: any\n";
	static const char damage[] = "{}\"'\\#$:,= \n\r(\xc3\xe2\xff";
	struct random random = random_seeded(1);
	struct rules_text *files = *state;
	char text[sizeof(sample)];

	for (int round = 0; round < 2000; round++) {
		const struct rules *rules;

		memcpy(text, sample, sizeof(text));
		for (int i = 0; i <= round % 4; i++)
			text[random_below(&random, sizeof(text) - 1)] =
				RANDOM_PICK(&random, damage);
		rules = rules_text_read(files, text);
		assert_true(files->diagnostics.errors || (rules && rules->rule_count));
		for (size_t i = 0; rules && i < rules->rule_count; i++) {
			const struct rule *rule = &rules->rules[i];
			const char *name = strchr(rule->filter, '$');

			assert_true(rule->output < rules->output_count);
			assert_true(!name || rules_find_set(rules, name + 1,
							    lexer_set_name_bytes(name + 1)));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_errors_in_settings),
		cmocka_unit_test(test_errors_in_outputs),
		cmocka_unit_test(test_errors_in_rules_and_sets),
		cmocka_unit_test(test_member_cannot_bring_in_filter_syntax),
		cmocka_unit_test(test_reports_are_whole_and_in_file_order),
		cmocka_unit_test(test_limits_are_exact),
		cmocka_unit_test(test_reports_stay_short),
		cmocka_unit_test(test_damaged_file_is_read_whole_or_refused),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
