/* Cuts and holes files at random, and compares what is salvaged with where each packet lay. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#include "format/pcap/salvage.h"
#include "tests/unit/support/random.h"
#include "writer/file/capture_file.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { PACKETS = 900, KINDS = 8, TRIALS = 25, ZEROS = 5000, HOLES_MAX = 3, PAGE = 4096 };

#define FIRST_NS (1700000000 * NS_PER_S)
#define STEP_NS (707 * NS_PER_MS)
#define FILE_MAX (4 * MIB)

struct original {
	struct salvage_hint kind;
	uint8_t records[FILE_MAX], file[FILE_MAX];
	size_t file_bytes;
	struct {
		const uint8_t *record;
		uint64_t start, end, frame_start; /* in the file */
	} packets[PACKETS];
};

struct outcome {
	struct salvage found;
	bool kept[PACKETS];
	uint64_t times_ns[PACKETS];
};

static struct original original;
static uint8_t image[FILE_MAX];
static uint64_t seed;

/* Some span several zstd blocks, some compress to nearly nothing, and some carry a capture. */
static size_t make_record(uint8_t *record, unsigned number, bool huge, struct random *random)
{
	static uint8_t data[SNAPLEN_MAX + PACKET_SLACK + RECORD_SMALL_BYTES];
	enum encoding encoding = original.kind.encoding;
	uint32_t bytes =
		70 + random_below(random, huge && number % 200 == 3 ? SNAPLEN_MAX - 70 : 1400);
	struct packet packet = { .data = data,
				 .time_ns = FIRST_NS + number * STEP_NS + 5 * NS_PER_US,
				 .caplen = bytes,
				 .wirelen = bytes };
	struct packet carried = { .data = image, .time_ns = FIRST_NS - NS_PER_S, .wirelen = 40 };

	random_fill(random, data, bytes);
	if (random_one_in(random, 4))
		memset(data, 7, bytes);
	else if (random_one_in(random, 4))
		for (uint8_t *at = data + 8; at < data + bytes;)
			at = record_write(encoding, &(struct record_clock){ 0 }, at, &carried, 40);
	for (unsigned i = 1; i <= 2; i++) /* trailing zeros cannot be told from a hole */
		data[bytes - i] |= 1;
	record_write(encoding, &(struct record_clock){ 0 }, record, &packet, bytes);
	return record_size(encoding, record);
}

static void write_original(unsigned kind, bool huge, struct random *random)
{
	static struct link_table links = {
		.count = 1, .links = { { .linktype = LINK_ETHERNET, .name = "eth0" } }
	};
	struct file_format format = { .encoding = encoding_for(kind & 1, kind & 2),
				      .compress = kind & 4,
				      .framed = true,
				      .snaplen = SNAPLEN_MAX,
				      .links = &links };
	struct capture_file file = { .format = &format };
	int fd = memfd_create("original", 0);
	uint8_t *record = original.records;
	struct sink sink = { 0 };

	original.kind = (struct salvage_hint){ .compressed = format.compress,
					       .encoding = format.encoding,
					       .start_ns = FIRST_NS };
	if (format.compress)
		file.compressor = compressor_new(&(struct error){ 0 });
	if (format.compress && kind & 1)
		compressor_make_lean(file.compressor);
	random_fill(random, image, PAGE);
	assert_int_equal(capture_file_start(&file, fd, true, &sink), 0);
	assert_int_equal(capture_file_describe(&file), 0);
	for (unsigned i = 0; i < PACKETS; i++) {
		struct span span = { record, make_record(record, i, huge, random), .packets = 1 };

		if (capture_file_padding(&file))
			assert_int_equal(capture_file_pad(&file), 0);
		original.packets[i].record = record;
		original.packets[i].start = file.taken.bytes;
		original.packets[i].frame_start = file.frame_start;
		assert_int_equal(capture_file_write(&file, span), 0);
		original.packets[i].end = file.taken.bytes;
		record += span.bytes;
	}
	original.file_bytes = (size_t)pread(fd, original.file, FILE_MAX, 0);
	compressor_free(file.compressor);
	close(fd);
}

/*
 * Garbage that ends within the seconds of a plain pcap record can leave a stamp that is wrong and
 * yet plausible. The number of the packet that the item is, but for that; or else PACKETS.
 */
static uint64_t find_restamped(const uint8_t *item, size_t bytes)
{
	if (original.kind.compressed || encoding_is_pcapng(original.kind.encoding))
		return PACKETS;
	for (unsigned i = 0; i < PACKETS; i++) {
		const uint8_t *record = original.packets[i].record;
		uint64_t start = original.packets[i].start;

		if (original.packets[i].end - start == bytes && load16(item) != load16(record) &&
		    load16(item) && !memcmp(item + 2, record + 2, bytes - 2) &&
		    !memcmp(item, image + start, bytes) && load32(image + start - 4))
			return i;
	}
	return PACKETS;
}

/* Every other packet must be one that was written, byte for byte, and come once. */
static int check_item(void *context, enum item_kind kind, const uint8_t *item, size_t bytes)
{
	struct outcome *outcome = context;
	uint64_t number, time_ns;

	if (kind != ITEM_PACKET)
		return 0;
	time_ns = record_time_ns(original.kind.encoding, item);
	number = (time_ns - FIRST_NS) / STEP_NS;
	if (number >= PACKETS || memcmp(item, original.packets[number].record, bytes) != 0)
		number = find_restamped(item, bytes);
	assert_in_range(number, 0, PACKETS - 1);
	assert_false(outcome->kept[number]);
	outcome->times_ns[number] = time_ns;
	outcome->kept[number] = true;
	return 0;
}

/* The precision is left for it to find. */
static struct outcome salvage_image(size_t bytes)
{
	struct salvage_hint hint = original.kind;
	struct outcome outcome = { 0 };
	struct salvage_visitor visitor = { check_item, &outcome };
	int fd = memfd_create("image", 0);
	uint64_t packets = 0;

	hint.encoding = encoding_for(encoding_is_pcapng(hint.encoding),
				     encoding_tick_ns(hint.encoding) != 1);
	assert_int_equal(write(fd, image, bytes), bytes);
	assert_int_equal(salvage_survey(fd, hint, &visitor, NULL, &outcome.found), 0);
	close(fd);
	for (unsigned i = 0; i < PACKETS; i++) {
		uint64_t time_ns = outcome.times_ns[i];

		if (outcome.kept[i] && !packets++)
			assert_int_equal(outcome.found.first_ns, time_ns);
		if (outcome.kept[i] && packets == outcome.found.packets)
			assert_int_equal(outcome.found.last_ns, time_ns);
	}
	assert_int_equal(outcome.found.packets, packets);
	if (packets)
		assert_int_equal(outcome.found.kind.encoding, original.kind.encoding);
	return outcome;
}

static void check_cut(size_t bytes, size_t zeros)
{
	static uint8_t plain[FILE_MAX];
	struct outcome outcome;
	struct salvage *found = &outcome.found;

	memset(mempcpy(image, original.file, bytes), 0, zeros);
	outcome = salvage_image(bytes + zeros);
	for (unsigned i = 0; i < PACKETS; i++)
		assert_int_equal(outcome.kept[i], original.packets[i].end <= bytes);
	/* A tear in a frame's padding, or in what looks like its end, counts as a hole. */
	assert_in_range(found->hole_count, zeros > 0, zeros > 0 || original.kind.compressed);
	assert_false(found->needs_copy);
	if (found->packets)
		assert_in_range(found->whole_bytes, original.packets[found->packets - 1].end,
				bytes);
	memcpy(image + found->whole_bytes, found->end, found->end_bytes);
	if (original.kind.compressed)
		assert_false(ZSTD_isError(ZSTD_decompress(plain, FILE_MAX, image,
							  found->whole_bytes + found->end_bytes)));
	else if (found->packets)
		assert_int_equal(found->whole_bytes, original.packets[found->packets - 1].end);
	salvage_free(found);
}

static void test_a_cut_keeps_every_whole_packet_and_nothing_else(void **state)
{
	struct random random = random_seeded(seed + 1);

	(void)state;
	for (unsigned kind = 0; kind < KINDS; kind++) {
		write_original(kind, true, &random);
		for (unsigned i = 0; i < TRIALS; i++) {
			uint64_t end = original.packets[random_below(&random, PACKETS)].end;

			check_cut(end, i & 1 ? ZEROS : 0);
			check_cut(end - 1 - random_below(&random, 20), 0);
			check_cut(random_below(&random, (uint32_t)end), 0);
		}
	}
}

static bool overlaps(struct hole hole, uint64_t start, uint64_t end)
{
	return hole.start < end && start < hole.end;
}

/* Garbage cannot be placed, so it also takes the packet before it, or its whole frame. */
static bool may_be_lost(unsigned number, struct hole hole, bool garbage)
{
	uint64_t start = original.packets[number].start, end = original.packets[number].end;
	unsigned next = number + 1;

	if (!original.kind.compressed)
		return overlaps(hole, start, end + (garbage ? 4 : 0));
	start = original.packets[number].frame_start;
	while (garbage && next < PACKETS && original.packets[next].frame_start == start)
		next++;
	if (garbage)
		end = next < PACKETS ? original.packets[next].frame_start : original.file_bytes;
	return overlaps(hole, start, end);
}

static bool is_put_aside(const struct salvage *found, uint64_t start, uint64_t end)
{
	for (size_t i = 0; i < found->hole_count; i++)
		if (found->holes[i].start <= start && end <= found->holes[i].end)
			return true;
	return false;
}

static void check_holes(const struct hole *holes, unsigned count, bool garbage,
			struct random *random)
{
	struct outcome outcome;

	memcpy(image, original.file, original.file_bytes);
	for (unsigned i = 0; i < count; i++) {
		memset(image + holes[i].start, 0, holes[i].end - holes[i].start);
		if (garbage)
			random_fill(random, image + holes[i].start, holes[i].end - holes[i].start);
	}
	outcome = salvage_image(original.file_bytes);
	for (unsigned number = 0; number < PACKETS; number++) {
		bool excused = false;

		for (unsigned i = 0; i < count; i++)
			excused |= may_be_lost(number, holes[i], garbage);
		assert_true(outcome.kept[number] ||
			    (excused && is_put_aside(&outcome.found, original.packets[number].start,
						     original.packets[number].end)));
	}
	assert_in_range(outcome.found.hole_count, 1, count);
	salvage_free(&outcome.found);
}

static void test_holes_take_only_what_they_touch(void **state)
{
	struct random random = random_seeded(seed + 2);

	(void)state;
	for (unsigned kind = 0; kind < 2 * KINDS; kind++) {
		bool huge = kind & KINDS; /* inside those, only whole pages of zeros show */

		write_original(kind, huge, &random);
		for (unsigned trial = 0; trial < TRIALS; trial++) {
			unsigned count = 1 + random_below(&random, HOLES_MAX);
			uint32_t share = (uint32_t)original.file_bytes / count / PAGE;
			struct hole holes[HOLES_MAX];

			for (unsigned i = 0; i < count; i++) {
				holes[i].start =
					(i * share + random_below(&random, share - 6)) * PAGE;
				holes[i].start +=
					huge || trial & 2 ? 0 : random_below(&random, PAGE);
				holes[i].start = i || trial % 5 ? holes[i].start : 0;
				holes[i].end =
					holes[i].start + (1 + random_below(&random, 3)) * PAGE;
			}
			check_holes(holes, count, !huge && trial & 1, &random);
		}
	}
}

/* These meet a tear in padding, zeros that pass for it, and garbage that passes for a tear. */
static void test_rare_coincidences(void **state)
{
	static const uint64_t seeds[] = { 26, 5, 15, 46 };

	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++) {
		seed = seeds[i];
		if (!i)
			test_a_cut_keeps_every_whole_packet_and_nothing_else(state);
		test_holes_take_only_what_they_touch(state);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_cut_keeps_every_whole_packet_and_nothing_else),
		cmocka_unit_test(test_holes_take_only_what_they_touch),
		cmocka_unit_test(test_rare_coincidences),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
