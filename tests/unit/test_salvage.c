/* Cuts files short at random, and compares what is salvaged with what had been written by then. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "format/salvage.h"
#include "tests/unit/support/random.h"
#include "writer/capture_file.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { PACKETS = 40, CUTS = 60, ZEROS = 5000 };

#define FIRST_NS (1700000000 * NS_PER_S)

struct original {
	int fd;
	uint64_t ends[PACKETS]; /* the file's size after each packet */
};

/* Some packets span several zstd blocks, and some compress to nearly nothing. */
static size_t make_record(uint8_t *record, enum encoding encoding, unsigned number,
			  struct random *random)
{
	static uint8_t data[SNAPLEN_MAX + PACKET_SLACK];
	uint32_t bytes = 1 + random_below(random, number % 8 == 3 ? SNAPLEN_MAX : 1500);
	struct packet packet = { .data = data,
				 .time_ns = FIRST_NS + number * NS_PER_US,
				 .caplen = bytes,
				 .wirelen = bytes };

	memset(data, 7, bytes);
	if (!random_one_in(random, 4))
		random_fill(random, data, bytes);
	record_write(encoding, record, &packet, bytes);
	return record_size(encoding, record);
}

static struct original write_original(enum encoding encoding, bool compress, struct random *random)
{
	static struct link_table links = { 1, { { .linktype = LINK_ETHERNET, .name = "eth0" } } };
	static uint8_t record[RECORD_MAX + RECORD_SLACK];
	struct file_format format = {
		.encoding = encoding, .compress = compress, .snaplen = SNAPLEN_MAX, .links = &links
	};
	struct original original = { .fd = memfd_create("original", 0) };
	struct error err;
	struct capture_file file = { .format = &format,
				     .compressor = compress ? compressor_new(&err) : NULL };
	struct sink sink = { 0 };

	if (compress && encoding_is_pcapng(encoding))
		compressor_make_lean(file.compressor);
	assert_int_equal(capture_file_start(&file, original.fd, true, &sink), 0);
	assert_int_equal(capture_file_describe(&file), 0);
	for (unsigned i = 0; i < PACKETS; i++) {
		struct span span = { .data = record,
				     .bytes = make_record(record, encoding, i, random),
				     .packets = 1 };

		assert_int_equal(capture_file_write(&file, span), 0);
		original.ends[i] = file.taken.bytes;
	}
	compressor_free(file.compressor);
	return original;
}

static void check_cut(const struct original *original, bool compress, uint64_t bytes, bool zeros)
{
	int fd = memfd_create("cut", 0);
	atomic_bool stop = false;
	struct salvage whole;
	unsigned packets = 0;

	while (packets < PACKETS && original->ends[packets] <= bytes)
		packets++;
	assert_int_equal(copy_file_range(original->fd, &(off_t){ 0 }, fd, NULL, bytes, 0), bytes);
	assert_int_equal(ftruncate(fd, (off_t)(bytes + (zeros ? ZEROS : 0))), 0);
	assert_int_equal(salvage_trim(fd, &stop, &whole), 0);
	assert_int_equal(whole.packets, packets);
	if (packets) {
		assert_int_equal(whole.bytes,
				 original->ends[packets - 1] + (compress ? FRAME_END_BYTES : 0));
		assert_int_equal(lseek(fd, 0, SEEK_END), whole.bytes);
		assert_int_equal(whole.first_ns, FIRST_NS);
		assert_int_equal(whole.last_ns, FIRST_NS + (packets - 1) * NS_PER_US);
	}
	close(fd);
}

static void test_every_whole_packet_is_kept_and_nothing_else(void **state)
{
	struct random random = random_seeded(1);

	(void)state;
	for (unsigned kind = 0; kind < 8; kind++) {
		bool compress = kind & 4;
		struct original original =
			write_original(encoding_for(kind & 1, kind & 2), compress, &random);

		for (unsigned i = 0; i < CUTS; i++) {
			uint64_t end = RANDOM_PICK(&random, original.ends);

			check_cut(&original, compress, end, i & 1);
			check_cut(&original, compress, end - 1 - random_below(&random, 20), false);
			check_cut(&original, compress, random_below(&random, (uint32_t)end), false);
		}
		close(original.fd);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_whole_packet_is_kept_and_nothing_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
