#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#undef fail

#include "fleet/clickhouse/answer.h"

#define HEAD "{\n\t\"meta\":\n\t[\n\t\t{\n\t\t\t\"name\": \"n\"\n\t\t}\n\t],\n\n\t\"data\":\n\t[\n"
#define ROWS "\t\t[\"18446744073709551615\", \"6127\"],\n\t\t[7, \"\"]\n"
#define TAIL(count) "\t],\n\n\t\"rows\": " count ",\n\n\t\"statistics\":\n\t{\n\t}\n}\n"
#define ERROR "Code: 241, e.displayText() = DB::Exception: Memory limit exceeded\n"

static struct select_answer answer;
static char seen[200];

static int note_row(void *context, struct answer_row *row, struct error *err)
{
	unsigned long long number = answer_take_number(row);
	char text[4];

	(void)context;
	(void)err;
	answer_take_text(row, text, sizeof(text));
	if (answer_row_is_sound(row))
		sprintf(seen + strlen(seen), "%llu:%s;", number, text);
	return 0;
}

static enum answer_stage read_answer(const char *text, size_t length, size_t step)
{
	struct error err;

	answer = (struct select_answer){ .visit = note_row };
	*seen = '\0';
	for (size_t at = 0; at < length; at += step)
		if (answer_feed(&answer, text + at, MIN(step, length - at), &err))
			break;
	answer_end(&answer);
	return answer.stage;
}

static void test_an_answer_may_come_in_any_pieces(void **state)
{
	static const char whole[] = HEAD ROWS TAIL("2"), empty[] = HEAD "\n" TAIL("0");

	(void)state;
	for (size_t step = 1; step < sizeof(whole); step++) {
		assert_int_equal(read_answer(whole, strlen(whole), step), ANSWER_WHOLE);
		assert_string_equal(seen, "18446744073709551615:a';7:;");
		assert_int_equal(read_answer(empty, strlen(empty), step), ANSWER_WHOLE);
	}
}

static void test_no_part_of_an_answer_is_whole(void **state)
{
	static const char whole[] = HEAD ROWS TAIL("2");
	char text[sizeof(whole) + sizeof(ERROR)];

	(void)state;
	for (size_t length = 0; length < sizeof(whole); length++) {
		if (length < strlen(whole))
			assert_int_not_equal(read_answer(whole, length, 7), ANSWER_WHOLE);
		sprintf(text, "%.*s" ERROR, (int)length, whole);
		assert_int_equal(read_answer(text, strlen(text), 7), ANSWER_TROUBLE);
		assert_non_null(strstr(answer.line, ERROR));
	}
}

static void test_anything_unexpected_is_trouble(void **state)
{
	static const char *const texts[] = {
		HEAD ROWS TAIL("3"),
		HEAD ROWS TAIL("20"),
		HEAD ROWS "\t],\n}\n",
		HEAD ROWS "\t],\n\t\"rows\": 2,\n\t\"exception\": \"no\"\n}\n",
		HEAD ROWS "\r\n__exception__\r\n",
		HEAD "\t\t[18446744073709551616, \"\"]\n" TAIL("1"),
		HEAD "\t\t[-1, \"\"]\n" TAIL("1"),
		HEAD "\t\t[\"1A\", \"\"]\n" TAIL("1"),
		HEAD "\t\t[1]\n" TAIL("1"),
		HEAD "\t\t[1, \"\", 2]\n" TAIL("1"),
		HEAD "\t\t[1, \"616\"]\n" TAIL("1"),
		HEAD "\t\t[1, \"6100\"]\n" TAIL("1"),
		HEAD "\t\t[1, \"61616161\"]\n" TAIL("1"),
		"<html>\n",
	};
	static char long_line[2 * ANSWER_LINE_MAX];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_int_equal(read_answer(texts[i], strlen(texts[i]), 5), ANSWER_TROUBLE);
	memset(long_line, '\t', sizeof(long_line));
	assert_int_equal(read_answer(long_line, sizeof(long_line), 1000), ANSWER_TROUBLE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_an_answer_may_come_in_any_pieces),
		cmocka_unit_test(test_no_part_of_an_answer_is_whole),
		cmocka_unit_test(test_anything_unexpected_is_trouble),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
