/* Direct and buffered writes in any mix, beside a plain buffer of the same bytes. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit/support/random.h"
#include "writer/file/disk.h"

#include <cmocka.h>

#define FILE_BYTES (24 * MIB)
#define SPAN_MAX (400 * KIB)
#define AREA_BYTES (SPAN_MAX + 16 * KIB)

static void assert_file_holds(int fd, const uint8_t *expected, size_t from, size_t size)
{
	uint8_t *found = malloc(size - from + 1);

	assert_int_equal(fcntl(fd, F_SETFL, 0), 0);
	assert_int_equal(pread(fd, found, size - from + 1, (off_t)from), size - from);
	assert_int_equal(memcmp(found, expected + from, size - from), 0);
	free(found);
}

static void test_any_mix_of_writes_gives_the_same_bytes(void **state)
{
	uint8_t *expected = malloc(FILE_BYTES), *area = aligned_alloc(DISK_BLOCK, AREA_BYTES);
	char path[] = "/var/tmp/rcap-disk-XXXXXX";
	int fd = mkstemp(path), reader = open(path, O_RDONLY);
	struct random random = random_seeded(3);
	struct sink sink = { 0 };
	unsigned direct_writes = 0;
	struct disk disk;

	(void)state;
	unlink(path);
	random_fill(&random, expected, FILE_BYTES);
	assert_int_equal(write(fd, "old", 3), 3);
	assert_int_equal(disk_start(&disk, fd, true, &sink), 0);
	while (disk.size + SPAN_MAX < FILE_BYTES) {
		size_t before = disk.size, headroom = random_below(&random, 4 * DISK_BLOCK);
		struct span span = { .bytes = 1 + random_below(&random, SPAN_MAX) };

		if (random_one_in(&random, 3))
			span.bytes = 1 + span.bytes % DISK_BLOCK;
		if (random_one_in(&random, 5))
			span.bytes +=
				-(before + span.bytes) % DISK_BLOCK % (SPAN_MAX - span.bytes + 1);
		if (random_one_in(&random, 2))
			headroom = DISK_BLOCK + before % DISK_BLOCK;
		span.data = memcpy(area + headroom, expected + before, span.bytes);
		span.headroom = headroom;
		assert_int_equal(disk_write(&disk, &span), 0);
		assert_in_range(disk.size - disk.stored, 0, DISK_BLOCK - 1);
		direct_writes += disk.is_direct;
		if (random_one_in(&random, 4)) {
			assert_int_equal(disk_flush(&disk), 0);
			assert_int_equal(disk.stored, disk.size);
		}
		assert_file_holds(reader, expected, MIN(before, disk.stored), disk.stored);
	}
	assert_int_equal(disk_flush(&disk), 0);
	assert_file_holds(reader, expected, 0, disk.size);
	assert_int_equal(counter_read(&sink.bytes), disk.size);
	assert_true(direct_writes > 20 || fcntl(fd, F_SETFL, O_DIRECT));
	close(fd);
	close(reader);
	free(expected);
	free(area);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_any_mix_of_writes_gives_the_same_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
