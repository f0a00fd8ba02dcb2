/* Random files, whole, torn and damaged, with libpcap as the judge of what they hold. */
#include <pcap/pcap.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "format/pcap/pcap.h"
#include "format/pcap/pcapng.h"
#include "format/pcap/reader.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { IMAGE_MAX = 8 << 20, PACKETS_MAX = 512 };

struct image {
	uint8_t *data;
	size_t bytes;
	bool big_endian;
};

struct recipe {
	bool pcapng, big_endian;
	uint32_t linktype;
	unsigned packets, packet_bytes_max;
};

struct reading {
	bool failed;
	unsigned count;
	struct seen {
		uint64_t time_ns;
		uint32_t caplen, wirelen;
		uint64_t checksum;
	} packets[PACKETS_MAX];
};

static void put(struct image *image, uint64_t value, unsigned bytes)
{
	assert_true(image->bytes + bytes <= IMAGE_MAX);
	for (unsigned i = 0; i < bytes; i++)
		image->data[image->bytes++] =
			(uint8_t)(value >> 8 * (image->big_endian ? bytes - 1 - i : i));
}

/* Mostly small numbers, which lead far into the headers that have a byte order. */
static void put_noise(struct image *image, struct random *random, size_t bytes)
{
	while (bytes--)
		put(image, random_one_in(random, 2) ? 0 : random_below(random, 64), 1);
}

static void build_pcap(struct image *image, struct random *random, const struct recipe *recipe)
{
	bool nano = random_one_in(random, 2);

	put(image, nano ? 0xa1b23c4d : 0xa1b2c3d4, 4);
	put(image, 2, 2);
	put(image, 4, 2);
	put(image, 0, 8);
	put(image, random_one_in(random, 3) ? recipe->packet_bytes_max / 2 : 0, 4);
	put(image, recipe->linktype, 4);
	for (unsigned i = 0; i < recipe->packets; i++) {
		uint32_t caplen = random_below(random, recipe->packet_bytes_max + 1);

		put(image, random_below(random, INT32_MAX), 4);
		put(image, random_below(random, nano ? 1000000000 : 1000000), 4);
		put(image, caplen, 4);
		put(image, caplen + random_below(random, 3), 4);
		put_noise(image, random, caplen);
	}
}

static size_t open_block(struct image *image, uint32_t type)
{
	put(image, type, 4);
	put(image, 0, 4);
	return image->bytes - 8;
}

static void close_block(struct image *image, size_t start)
{
	put(image, 0, -image->bytes % 4);
	put(image, image->bytes + 4 - start, 4);
	memcpy(image->data + start + 4, image->data + image->bytes - 4, 4);
}

static void put_option(struct image *image, unsigned code, uint64_t value, unsigned bytes)
{
	put(image, code, 2);
	put(image, bytes, 2);
	put(image, value, bytes);
	put(image, 0, -bytes % 4);
}

static void put_interface(struct image *image, struct random *random, uint32_t linktype)
{
	static const uint8_t resolutions[] = { 3, 6, 9, 0x80 | 10, 0x80 | 20 };
	size_t start = open_block(image, 1);

	put(image, linktype, 2);
	put(image, 0, 6);
	if (random_one_in(random, 2))
		put_option(image, 9, RANDOM_PICK(random, resolutions), 1);
	if (random_one_in(random, 2))
		put_option(image, 14, random_below(random, 1000), 8);
	close_block(image, start);
}

static void put_section(struct image *image, struct random *random, uint32_t linktype)
{
	size_t start = open_block(image, 0x0a0d0d0a);

	put(image, 0x1a2b3c4d, 4);
	put(image, 1, 2);
	put(image, 0, 2);
	put(image, UINT64_MAX, 8);
	close_block(image, start);
	put_interface(image, random, linktype);
}

static void put_packet(struct image *image, struct random *random, unsigned interface,
		       uint32_t caplen)
{
	enum { OBSOLETE = 2, SIMPLE = 3, ENHANCED = 6 };
	static const uint32_t types[] = { OBSOLETE, SIMPLE, ENHANCED, ENHANCED };
	uint32_t type = RANDOM_PICK(random, types);
	size_t start = open_block(image, type);

	if (type != SIMPLE) {
		put(image, interface, type == OBSOLETE ? 2 : 4);
		put(image, 7, type == OBSOLETE ? 2 : 0); /* drops */
		put(image, random_below(random, 256), 4);
		put(image, random_next(random), 4);
		put(image, caplen, 4);
	}
	put(image, caplen + (type != SIMPLE), 4);
	put_noise(image, random, caplen);
	put(image, 0, -caplen % 4);
	if (type != SIMPLE && random_one_in(random, 2))
		put_option(image, 2, random_below(random, 4), 4);
	close_block(image, start);
}

static void build_pcapng(struct image *image, struct random *random, const struct recipe *recipe)
{
	for (unsigned i = 0, interfaces = 0; i < recipe->packets; i++) {
		if (!i || random_one_in(random, 8)) {
			put_section(image, random, recipe->linktype);
			interfaces = 1;
		}
		if (random_one_in(random, 4)) {
			put_interface(image, random, recipe->linktype);
			interfaces++;
		}
		if (random_one_in(random, 4)) { /* of a type that nobody knows */
			size_t start = open_block(image, 0x7777);

			put_noise(image, random,
				  random_below(random, 3 * recipe->packet_bytes_max));
			close_block(image, start);
		}
		put_packet(image, random, random_below(random, interfaces),
			   random_below(random, recipe->packet_bytes_max + 1));
	}
}

static struct image image_new(void)
{
	struct image image = { .data = malloc(IMAGE_MAX) };

	assert_non_null(image.data);
	return image;
}

static struct image image_random(struct random *random, struct recipe recipe)
{
	struct image image = image_new();

	image.big_endian = recipe.big_endian;
	(recipe.pcapng ? build_pcapng : build_pcap)(&image, random, &recipe);
	return image;
}

/* Four rounds go through both formats in both byte orders. */
static struct recipe recipe_for(unsigned round, unsigned packets, unsigned packet_bytes_max)
{
	return (struct recipe){ round & 1, round & 2, LINK_ETHERNET, packets, packet_bytes_max };
}

static void note(struct reading *reading, const struct packet *packet)
{
	assert_true(reading->count < PACKETS_MAX);
	reading->packets[reading->count++] =
		(struct seen){ packet->time_ns, packet->caplen, packet->wirelen,
			       crc32(0, packet->data, packet->caplen) };
}

static struct reading libpcap_reads_as_it_is(const struct image *image, size_t bytes)
{
	FILE *file = bytes ? fmemopen(image->data, bytes, "r") : fopen("/dev/null", "r");
	char complaint[PCAP_ERRBUF_SIZE];
	pcap_t *pcap = pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO,
								complaint);
	struct reading reading = { .failed = true };
	struct pcap_pkthdr *head;
	const uint8_t *data;
	int result;

	if (!pcap) {
		fclose(file);
		reading.failed = !strstr(complaint, "has no Interface Description Blocks");
		return reading;
	}
	while ((result = pcap_next_ex(pcap, &head, &data)) == 1) {
		uint64_t time_ns =
			(uint64_t)head->ts.tv_sec * NS_PER_S + (uint64_t)head->ts.tv_usec;

		note(&reading, &(struct packet){ .data = data,
						 .time_ns = time_ns,
						 .caplen = head->caplen,
						 .wirelen = head->len });
	}
	reading.failed = result == PCAP_ERROR;
	pcap_close(pcap);
	return reading;
}

/* libpcap cuts packets to a pcap header's snapshot length, so it is shown none. */
static struct reading libpcap_reads(const struct image *image, size_t bytes)
{
	uint8_t *field = image->data + offsetof(struct pcap_head, snaplen);
	uint32_t snaplen = load32(field);
	struct reading reading;

	if (load32(image->data) != PCAPNG_SECTION)
		store32(field, 0);
	reading = libpcap_reads_as_it_is(image, bytes);
	store32(field, snaplen);
	return reading;
}

static struct reading rcap_reads(const struct image *image, size_t bytes, enum input_manner manner)
{
	static struct link_table links;
	enum read_result result = READ_FAILED;
	int fd = memfd_create("capture", 0);
	struct reading reading = { 0 };
	struct error err = { 0 };
	struct reader reader;
	struct batch batch;
	char path[32];

	assert_int_equal(write(fd, image->data, bytes), bytes);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	links.count = 0;
	memset(&batch, 0xff, sizeof(batch)); /* callers do not clear it */
	if (!reader_open(&reader, path, manner, &links, &err))
		while ((result = reader_read(&reader, &batch, &err)) == READ_MORE) {
			assert_null(batch.stripped);
			for (unsigned i = 0; i < batch.count; i++)
				note(&reading, &batch.packets[i]);
		}
	reader_close(&reader);
	close(fd);
	reading.failed = result == READ_FAILED;
	assert_true(!reading.failed || strstr(err.what, path));
	return reading;
}

static void assert_starts_with(const struct reading *whole, const struct reading *start)
{
	assert_in_range(start->count, 0, whole->count);
	assert_memory_equal(whole->packets, start->packets, start->count * sizeof(struct seen));
}

static void assert_same(struct reading ours, struct reading judged)
{
	assert_int_equal(ours.count, judged.count);
	assert_starts_with(&ours, &judged);
	assert_int_equal(ours.failed, judged.failed);
}

static void test_records_that_straddle_reads(void **state)
{
	struct random random = random_seeded(1);

	(void)state;
	for (unsigned round = 0; round < 8; round++) {
		struct image image =
			image_random(&random, round < 4 ? recipe_for(round, 400, 2000)
							: recipe_for(round, 12, SNAPLEN_MAX));
		struct reading judged = libpcap_reads(&image, image.bytes);

		assert_false(judged.failed);
		assert_same(rcap_reads(&image, image.bytes, INPUT_FAST), judged);
		assert_same(rcap_reads(&image, image.bytes, INPUT_FRUGAL), judged);
		free(image.data);
	}
}

static void test_every_cut(void **state)
{
	struct random random = random_seeded(2);

	(void)state;
	for (unsigned round = 0; round < 12; round++) {
		struct image image = image_random(&random, recipe_for(round, 8, 40));

		for (size_t cut = 0; cut <= image.bytes; cut++)
			assert_same(rcap_reads(&image, cut, INPUT_FRUGAL),
				    libpcap_reads(&image, cut));
		free(image.data);
	}
}

/* The two forgive different things, but what lies before the damage is never lost or changed. */
static void test_damage_at_every_byte(void **state)
{
	struct random random = random_seeded(3);

	(void)state;
	for (unsigned round = 0; round < 12; round++) {
		struct image image = image_random(&random, recipe_for(round, 8, 40));

		for (size_t at = 0; at < image.bytes; at++) {
			struct reading before = libpcap_reads(&image, at), ours, judged;
			uint8_t flips = (uint8_t)(1 + random_below(&random, 255));

			image.data[at] ^= flips;
			ours = rcap_reads(&image, image.bytes, INPUT_FRUGAL);
			judged = libpcap_reads(&image, image.bytes);
			image.data[at] ^= flips;
			assert_starts_with(&ours, &before);
			if (!ours.failed && !judged.failed)
				assert_int_equal(ours.count, judged.count);
		}
		free(image.data);
	}
}

static void append_gzip(struct image *to, const uint8_t *data, size_t bytes)
{
	z_stream stream = { .next_in = (uint8_t *)data, .avail_in = (uInt)bytes };

	stream.next_out = to->data + to->bytes;
	stream.avail_out = (uInt)(IMAGE_MAX - to->bytes);
	deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
	assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
	to->bytes += stream.total_out;
	deflateEnd(&stream);
}

static void append_zstd(struct image *to, const uint8_t *data, size_t bytes)
{
	to->bytes += ZSTD_compress(to->data + to->bytes, ZSTD_compressBound(bytes), data, bytes, 1);
}

static void test_every_cut_of_compressed_members(void **state)
{
	struct random random = random_seeded(4);

	(void)state;
	for (unsigned round = 0; round < 8; round++) {
		struct image plain = image_random(&random, recipe_for(round, 9, 40));
		struct reading whole = libpcap_reads(&plain, plain.bytes), before = { 0 };
		struct image packed = image_new();

		for (size_t done = 0, part; done < plain.bytes; done += part) {
			size_t cut = packed.bytes;

			part = MIN(plain.bytes / 3, plain.bytes - done);
			(round < 4 ? append_gzip : append_zstd)(&packed, plain.data + done, part);
			while (++cut < packed.bytes) {
				struct reading ours = rcap_reads(&packed, cut, INPUT_FRUGAL);

				assert_true(ours.failed);
				assert_starts_with(&whole, &ours);
				assert_starts_with(&ours, &before);
			}
			before = libpcap_reads(&plain, done + part);
			assert_same(rcap_reads(&packed, cut, INPUT_FAST), before);
		}
		free(plain.data);
		free(packed.data);
	}
}

static void assert_same_bytes(struct input *input, const struct image *plain, uint64_t end)
{
	struct error err;

	do {
		assert_memory_equal(input->at, plain->data + input_offset(input),
				    input_bytes(input));
		input->at = input->end;
	} while (input_fill(input, &err) == READ_MORE);
	assert_int_equal(input_offset(input), end);
}

/* It decompresses from the member's start again for each window. */
static void test_input_that_saves_memory_gives_the_same_bytes(void **state)
{
	struct random random = random_seeded(6);

	(void)state;
	for (unsigned round = 0; round < 8; round++) {
		struct image plain = image_new(), packed = image_new();
		int fd = memfd_create("capture", 0);
		struct extent extents[3];
		struct input input;
		struct error err;
		char path[32];

		for (struct extent *at = extents; at < extents + ARRAY_SIZE(extents); at++) {
			size_t start = plain.bytes, bytes = 200000 + random_below(&random, 300000);

			*at = (struct extent){ .start = start + random_below(&random, 30000),
					       .end = start + 190000,
					       .entry = { packed.bytes, start } };
			put_noise(&plain, &random, bytes);
			append_zstd(&packed, plain.data + start, bytes);
		}
		assert_int_equal(write(fd, packed.data, packed.bytes), packed.bytes);
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		assert_int_equal(input_open(&input, path, INPUT_FRUGAL, &err), 0);
		input_save_memory(&input);
		assert_in_range(input_memory_bytes(&input), 128 * KIB, 192 * KIB);
		for (size_t i = 0; round & 2 && i < ARRAY_SIZE(extents); i++) {
			input_seek(&input, &extents[i]);
			assert_same_bytes(&input, &plain, extents[i].end);
		}
		if (!(round & 2))
			assert_same_bytes(&input, &plain, plain.bytes);
		assert_int_equal(input_verify(&input, UINT64_MAX, &err), 0);
		input_close(&input);
		close(fd);
		free(plain.data);
		free(packed.data);
	}
}

static void test_headers_in_the_files_byte_order_are_converted(void **state)
{
	static const uint32_t linktypes[] = { DLT_LINUX_SLL, DLT_LINUX_SLL2,	    DLT_PFLOG,
					      DLT_USB_LINUX, DLT_USB_LINUX_MMAPPED, DLT_NFLOG };
	struct random random = random_seeded(5);

	(void)state;
	/* Earlier releases convert fewer of them. */
	if (strverscmp(pcap_lib_version(), "libpcap version 1.10.2") < 0)
		skip();
	for (unsigned round = 0; round < 16 * ARRAY_SIZE(linktypes); round++) {
		struct recipe recipe = recipe_for(round, 500, 120);
		struct image image;

		recipe.linktype = linktypes[round / 16];
		image = image_random(&random, recipe);
		assert_same(rcap_reads(&image, image.bytes, INPUT_FAST),
			    libpcap_reads(&image, image.bytes));
		free(image.data);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_records_that_straddle_reads),
		cmocka_unit_test(test_every_cut),
		cmocka_unit_test(test_damage_at_every_byte),
		cmocka_unit_test(test_every_cut_of_compressed_members),
		cmocka_unit_test(test_input_that_saves_memory_gives_the_same_bytes),
		cmocka_unit_test(test_headers_in_the_files_byte_order_are_converted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
