/* A device that fails behind the page cache: the file goes back to what was confirmed. */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>
#include <zstd.h>

#include "format/pcap/pcap.h"
#include "tests/unit/support/random.h"
#include "writer/file/capture_file.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { FRAME_BYTES = 1000, RECORD_BYTES = PCAP_RECORD_HEAD + FRAME_BYTES, RECORDS_MAX = 30 };

#define FILE_MAX (64 * KIB)
#define LONG_WAIT_NS (6 * NS_PER_S)

static int writeback_error;

/* Replaces libc's. As the kernel does, it reports an error once. */
int sync_file_range(int fd, off64_t offset, off64_t count, unsigned flags)
{
	(void)fd, (void)offset, (void)count, (void)flags;
	errno = writeback_error;
	writeback_error = 0;
	return errno ? -1 : 0;
}

struct trial {
	struct file_format format;
	struct capture_file file;
	struct sink sink;
	uint64_t now_ns;
	unsigned given;
	uint8_t records[RECORDS_MAX * RECORD_BYTES + RECORD_SLACK];
};

static void start(struct trial *trial, bool compress)
{
	static struct link_table links = { .count = 1, .links = { { .linktype = LINK_ETHERNET } } };
	char path[] = "/tmp/rcap-test-XXXXXX";
	int fd = mkstemp(path);
	struct error err;

	unlink(path);
	*trial = (struct trial){ .format = { .encoding = PCAP_NANO,
					     .compress = compress,
					     .snaplen = SNAPLEN_MAX,
					     .links = &links },
				 .file = { .format = &trial->format,
					   .compressor = compress ? compressor_new(&err) : NULL } };
	assert_int_equal(capture_file_start(&trial->file, fd, true, &trial->sink), 0);
	assert_int_equal(capture_file_describe(&trial->file), 0);
	trial->now_ns = clock_steady_ns();
}

static void give(struct trial *trial, unsigned count)
{
	struct span span = { .data = trial->records + trial->given * RECORD_BYTES,
			     .bytes = count * RECORD_BYTES,
			     .packets = count };
	struct random random = random_seeded(trial->given + 1);
	uint8_t frame[FRAME_BYTES], *at = span.data;

	for (; count--; trial->given++) {
		random_fill(&random, frame, sizeof(frame));
		at = record_write(PCAP_NANO, &(struct record_clock){ 0 }, at,
				  &(struct packet){ .data = frame, .wirelen = FRAME_BYTES },
				  FRAME_BYTES);
	}
	assert_int_equal(capture_file_write(&trial->file, span), 0);
}

/* Confirms the writeback that was started last time, and starts the next. */
static int confirm_later(struct trial *trial)
{
	return capture_file_confirm(&trial->file, trial->now_ns += LONG_WAIT_NS);
}

/* libzstd refuses a frame that has no end, and anything after one that is no frame. */
static void assert_keeps_and_end(struct trial *trial, unsigned kept)
{
	static uint8_t stored[FILE_MAX], plain[FILE_MAX];
	size_t bytes = (size_t)pread(trial->file.disk.fd, stored, FILE_MAX, 0);
	const uint8_t *content = trial->format.compress ? plain : stored;

	assert_int_equal(counter_read(&trial->sink.bytes), bytes);
	if (trial->format.compress)
		bytes = ZSTD_decompress(plain, FILE_MAX, stored, bytes);
	assert_int_equal(bytes, kept ? sizeof(struct pcap_head) + kept * RECORD_BYTES : 0);
	assert_memory_equal(content + sizeof(struct pcap_head), trial->records,
			    kept * RECORD_BYTES);
	assert_int_equal(counter_read(&trial->sink.written), kept);
	assert_int_equal(counter_read(&trial->sink.lost), trial->given - kept);
	close(trial->file.disk.fd);
	compressor_free(trial->file.compressor);
}

static void test_error_takes_the_file_back_to_what_was_confirmed(void **state)
{
	struct trial trial;

	(void)state;
	for (unsigned mode = 0; mode < 4; mode++) {
		bool compress = mode & 1, at_close = mode & 2;

		start(&trial, compress);
		give(&trial, 10);
		assert_int_equal(confirm_later(&trial), 0);
		give(&trial, 7);
		assert_int_equal(confirm_later(&trial), 0);
		give(&trial, 5);
		writeback_error = EIO;
		assert_int_equal(
			at_close ? capture_file_finish(&trial.file) : confirm_later(&trial), -EIO);
		assert_keeps_and_end(&trial, 10);
	}
}

static void test_error_before_any_confirmation_leaves_nothing(void **state)
{
	struct trial trial;

	(void)state;
	for (unsigned compress = 0; compress < 2; compress++) {
		start(&trial, compress);
		give(&trial, 10);
		writeback_error = ENOSPC;
		assert_int_equal(confirm_later(&trial), -ENOSPC);
		assert_keeps_and_end(&trial, 0);
	}
}

static void test_sandbox_that_refuses_the_call_costs_nothing(void **state)
{
	struct trial trial;

	(void)state;
	for (unsigned compress = 0; compress < 2; compress++) {
		start(&trial, compress);
		give(&trial, 10);
		writeback_error = ENOSYS;
		assert_int_equal(confirm_later(&trial), 0);
		writeback_error = EPERM;
		assert_int_equal(capture_file_finish(&trial.file), 0);
		assert_keeps_and_end(&trial, 10);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_error_takes_the_file_back_to_what_was_confirmed),
		cmocka_unit_test(test_error_before_any_confirmation_leaves_nothing),
		cmocka_unit_test(test_sandbox_that_refuses_the_call_costs_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
