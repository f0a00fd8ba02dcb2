#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/escape.h"
#include "base/macros.h"

#include <cmocka.h>

static void test_what_could_act_is_escaped_and_nothing_else(void **state)
{
	static const char *const cases[][2] = {
		{ "plain \\tcp caf\xc3\xa9 \xe6\x97\xa5", "plain \\tcp caf\xc3\xa9 \xe6\x97\xa5" },
		{ "\033[2J\r\n\t\a\x7f", "\\x1b[2J\\r\\n\\t\\x07\\x7f" },
		{ "CSI \xc2\x9b and \x9b", "CSI \\xc2\\x9b and \\x9b" },
		{ "override \xe2\x80\xae pop \xe2\x80\xac",
		  "override \\xe2\\x80\\xae pop \\xe2\\x80\\xac" },
		{ "separator \xe2\x80\xa8", "separator \\xe2\\x80\\xa8" },
		{ "joiner \xe2\x80\x8d", "joiner \xe2\x80\x8d" },
		{ "overlong \xc0\x9b", "overlong \\xc0\\x9b" },
		{ "cut \xe2\x80", "cut \\xe2\\x80" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_string_equal(ESCAPED(cases[i][0]), cases[i][1]);
		assert_string_equal(ESCAPED(cases[i][1]), cases[i][1]);
	}
}

static void test_a_small_buffer_gets_whole_characters(void **state)
{
	char buffer[8];

	(void)state;
	assert_string_equal(escape_text("abc\033", buffer, 8), "abc\\x1b");
	assert_string_equal(escape_text("abc\033", buffer, 7), "abc");
	assert_string_equal(escape_text("a\xc3\xa9", buffer, 3), "a");
	assert_string_equal(escape_text("a", buffer, 1), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_what_could_act_is_escaped_and_nothing_else),
		cmocka_unit_test(test_a_small_buffer_gets_whole_characters),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
