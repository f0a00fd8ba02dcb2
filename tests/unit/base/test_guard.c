/* What the guard refuses whatever its caller asks, and what it tells. */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "base/guard/inputs.h"

#include <cmocka.h>

static char directory[] = "/var/tmp/rcap-guard-XXXXXX", said[512];

static void keep_line(void *context, const char *line)
{
	(void)context;
	snprintf(said, sizeof(said), "%s", line);
}

static const struct notifier notifier = { keep_line, NULL };
static const struct guard_cause capture = { FILE_CAPTURE, "it is too old", &notifier };

static int make(const char *path)
{
	int fd = guard_open(path, FILE_CAPTURE, GUARD_NEW, 0600, NULL);

	assert_int_equal(write(fd, "packets", 7), 7);
	return fd;
}

static void protect(const char *path)
{
	struct stat status;
	struct error err;

	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(guard_protect(path, &status, &err), 0);
}

static void assert_refuses_all(const char *path, int code)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	close(make("other"));
	assert_int_equal(guard_open(path, FILE_CAPTURE, GUARD_ANY, 0600, NULL), code);
	assert_int_equal(guard_open(path, FILE_CAPTURE, GUARD_EXISTING, 0, NULL), code);
	assert_int_equal(guard_cut(fd, path, 0, capture, NULL), code);
	assert_int_equal(guard_remove(path, capture, NULL), code);
	assert_int_equal(guard_rename("other", path, FILE_METRICS, NULL), code);
	assert_int_equal(guard_rename(path, "away", FILE_CAPTURE, NULL), code);
	assert_int_equal(guard_replace("other", path, NULL), code);
	assert_int_equal(lseek(fd, 0, SEEK_END), 7);
	assert_int_equal(unlink("other"), 0);
	close(fd);
}

static void test_an_input_is_safe_while_it_is_one(void **state)
{
	(void)state;
	close(make("input"));
	assert_int_equal(link("input", "alias"), 0);
	protect("input");
	assert_refuses_all("input", -EPERM);
	assert_refuses_all("alias", -EPERM);
	/* As when an editor has replaced it, and a capture has got its inode. */
	assert_int_equal(unlink("input"), 0);
	assert_int_equal(guard_remove("alias", capture, NULL), 0);
}

/* A forked child would pass for this process, so the writer is this program started anew. */
static void test_a_file_is_safe_while_another_process_writes_it(void **state)
{
	int to_child[2], from_child[2];
	pid_t child;
	char byte;

	(void)state;
	assert_int_equal(pipe2(to_child, O_CLOEXEC) | pipe2(from_child, O_CLOEXEC), 0);
	if (!(child = fork())) {
		dup2(to_child[0], STDIN_FILENO);
		dup2(from_child[1], STDOUT_FILENO);
		execl("/proc/self/exe", "test_guard", "busy", NULL);
		_exit(errno);
	}
	close(to_child[0]);
	close(from_child[1]);
	if (read(from_child[0], &byte, 1) != 1) {
		int status;

		assert_int_equal(waitpid(child, &status, 0), child);
		assert_int_equal(WEXITSTATUS(status), ENOEXEC);
		print_message("skipped: this emulator cannot start another emulated program\n");
		skip();
	}
	assert_refuses_all("busy", -EBUSY);
	close(to_child[1]);
	close(from_child[0]);
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_int_equal(guard_remove("busy", capture, NULL), 0);
}

static int write_until_told(const char *path)
{
	char byte = 0;

	make(path);
	return write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) != 0;
}

static void test_a_capture_is_never_renamed_over(void **state)
{
	(void)state;
	close(make("first"));
	close(make("second"));
	assert_int_equal(guard_rename("first", "second", FILE_CAPTURE, NULL), -EEXIST);
	assert_int_equal(guard_replace("first", "gone", NULL), -ENOENT);
	assert_int_equal(unlink("first") | unlink("second"), 0);
}

static void test_only_the_stated_kind_goes(void **state)
{
	(void)state;
	close(make("file"));
	assert_int_equal(mkfifo("fifo", 0600), 0);
	assert_int_equal(guard_remove("file", (struct guard_cause){ .kind = FILE_SOCKET }, NULL),
			 -EINVAL);
	assert_int_equal(guard_remove("fifo", capture, NULL), -EINVAL);
	assert_int_equal(guard_rename("file", "fifo", FILE_METRICS, NULL), -EINVAL);
	assert_int_equal(unlink("file") | unlink("fifo"), 0);
}

static void test_lost_bytes_of_a_capture_are_told(void **state)
{
	int fd = make("told");

	(void)state;
	assert_int_equal(guard_cut(fd, "told", 4, capture, NULL), 0);
	assert_string_equal(said, "cut told from 7 to 4 bytes: it is too old");
	assert_int_equal(guard_remove("told", capture, NULL), 0);
	assert_string_equal(said, "removed told (4 bytes): it is too old");
	close(fd);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_an_input_is_safe_while_it_is_one),
		cmocka_unit_test(test_a_file_is_safe_while_another_process_writes_it),
		cmocka_unit_test(test_a_capture_is_never_renamed_over),
		cmocka_unit_test(test_only_the_stated_kind_goes),
		cmocka_unit_test(test_lost_bytes_of_a_capture_are_told),
	};
	int failures;

	if (argc == 2)
		return write_until_told(argv[1]);
	if (!mkdtemp(directory) || chdir(directory))
		return 1;
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	return rmdir(directory) ? 1 : failures;
}
