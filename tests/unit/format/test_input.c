/* How names reach their input_ops, and what a reopened input promises. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "format/input.h"

#include <cmocka.h>

static char directory[] = "/tmp/rcap-input-XXXXXX";

static void write_file(const char *name, const char *text)
{
	FILE *file = fopen(name, "w");

	assert_true(file && fputs(text, file) >= 0 && !fclose(file));
}

static void test_name_with_an_unknown_scheme_is_local(void **state)
{
	struct input input;
	struct error err;

	(void)state;
	assert_int_equal(mkdir("other:", 0700), 0);
	write_file("other:/a", "0123456789");
	assert_int_equal(input_open(&input, "other://a", INPUT_FAST, &err), 0);
	assert_int_equal(input_bytes(&input), 10);
	assert_memory_equal(input.at, "0123456789", 10);
	input_close(&input);
	assert_true(!unlink("other:/a") && !rmdir("other:"));
}

static void assert_reopens(const struct input *input)
{
	struct input_handle file;
	char bytes[3];

	assert_int_equal(input_reopen(input, &file), 0);
	assert_int_equal(file.ops->read_at(&file, bytes, sizeof(bytes), 4), sizeof(bytes));
	assert_memory_equal(bytes, "456", sizeof(bytes));
	input_handle_close(&file);
}

static void test_reopening_never_gives_another_file(void **state)
{
	struct input fast, frugal;
	struct input_handle file;
	struct error err;

	(void)state;
	write_file("a", "0123456789");
	write_file("b", "abcdefghij");
	assert_int_equal(input_open(&fast, "a", INPUT_FAST, &err), 0);
	assert_int_equal(input_open(&frugal, "a", INPUT_FRUGAL, &err), 0);
	assert_reopens(&fast);
	assert_reopens(&frugal);
	assert_int_equal(rename("b", "a"), 0);
	assert_reopens(&fast);
	assert_int_equal(input_reopen(&frugal, &file), -1);
	assert_int_equal(errno, ESTALE);
	input_close(&fast);
	input_close(&frugal);
	assert_int_equal(unlink("a"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_name_with_an_unknown_scheme_is_local),
		cmocka_unit_test(test_reopening_never_gives_another_file),
	};
	int failed;

	if (!mkdtemp(directory) || chdir(directory))
		return 1;
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	rmdir(directory);
	return failed;
}
