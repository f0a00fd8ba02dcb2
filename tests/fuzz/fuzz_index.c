/*
 * A search finds all that libpcap accepts, unless the index was forged with right checksums; and
 * then it still ends. The record and the name of a closed file read back as they were written.
 *
 * Pieces: the subject and the query; changes to the index, or the record; frames, or the name.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/input/filter_query.h"
#include "format/index/builder.h"
#include "format/index/indexer.h"
#include "format/index/search.h"
#include "format/pcap/pcapng.h"
#include "format/pcap/record.h"
#include "tests/fuzz/support/judge.h"
#include "tests/fuzz/support/packing.h"
#include "tests/unit/support/trial.h"
#include "tests/unit/support/wrapping.h"
#include "writer/archive/name.h"
#include "writer/archive/sidecar.h"

/* Two groups of blocks, in two sections. Packet n is stamped n ns. */
enum { PACKETS = 72, PACKET_BYTES = 16000, SECTION_PACKETS = 50, PIECE_BYTES = 100000 };
enum { TRIALS = 64, BUILT_FRAMES = 12 };

struct sample {
	char path[PATH_MAX], index_path[PATH_MAX];
	struct bytes index;
};

static struct frame sample_frames[PACKETS];
static struct link_table links;

static const struct trial *trial_for(unsigned number)
{
	static const uint32_t linktypes[] = { LINK_ETHERNET, LINK_RAW, LINK_SLL, LINK_SLL2 };
	static struct trial trials[TRIALS];
	struct trial *trial = &trials[number %= TRIALS];

	if (!trial->filter)
		trial_start_random(trial, &(struct random){ number },
				   linktypes[number < TRIALS / 2 ? 0 : number % 4]);
	return trial;
}

static struct bytes sample_contents(void)
{
	static uint8_t file[PACKETS * (PACKET_BYTES + 256) + PCAPNG_BLOCK_MAX], data[PACKET_BYTES];
	struct link link = { .linktype = LINK_ETHERNET };
	struct random random = { 1 };
	uint8_t *at = file;

	for (unsigned i = 0; i < PACKETS; i++) {
		struct packet packet = { .data = data, .time_ns = i, .wirelen = PACKET_BYTES };

		if (i % SECTION_PACKETS == 0) {
			at += pcapng_section(at);
			at += pcapng_interface(at, &link, SNAPLEN_MAX, 1, "");
		}
		sample_frames[i] = frame_random(&random, LINK_ETHERNET);
		sample_frames[i].caplen = FRAME_BYTES_MAX;
		sample_frames[i].wirelen = PACKET_BYTES;
		memcpy(data, sample_frames[i].data, FRAME_BYTES_MAX);
		at = record_write(PCAPNG_NANO, &(struct record_clock){ 0 }, at, &packet,
				  PACKET_BYTES);
	}
	return (struct bytes){ file, at - file };
}

/* A capture and its index, made on first use. */
static const struct sample *sample_for(enum packing packing)
{
	static struct sample samples[PACKINGS];
	struct sample *sample = &samples[packing];
	struct reader reader;
	struct error err;

	if (sample->index.data)
		return sample;
	scratch_path(sample->path, (char[]){ '0' + packing, '\0' });
	scratch_write_packed(sample->path, sample_contents(), packing, PIECE_BYTES);
	require(!reader_open(&reader, sample->path, INPUT_FAST, &links, &err));
	require(!index_capture(&reader, NULL, &err) && index_is_current(&reader));
	reader_close(&reader);
	require(index_path(sample->index_path, sample->path));
	sample->index.data = scratch_read(sample->index_path, &sample->index.count);
	return sample;
}

static void forge_checksums(uint8_t *index, size_t count)
{
	struct index_part part = { 0 };

	for (size_t at = sizeof(struct index_header); at + sizeof(part) <= count;) {
		uint32_t previous = part.checksum;
		size_t pages;

		memcpy(&part, index + at, sizeof(part));
		store32(index + at, part.checksum = part_checksum(previous, &part));
		at += sizeof(part);
		pages = part.kind == PART_SEGMENT
				? body_layout_of(INDEX_VERSION, part.segment.blocks).pages
				: 0;
		for (size_t i = 0; i < pages && at + INDEX_PAGE_STORED <= count; i++) {
			store32(index + at + INDEX_PAGE, page_checksum(&part, i, index + at));
			at += INDEX_PAGE_STORED;
		}
	}
}

/*
 * Each change is a position, a width and a value; with no width the file ends there. Odd positions
 * count from the end, where the blocks and the seal are. Returns whether the result is a forgery.
 */
static bool write_changed(const char *path, struct bytes original, struct bytes changes)
{
	bool forges = take_number(&changes, 1) % 2 && changes.count;
	uint8_t *index = malloc(original.count);
	size_t count = original.count;

	require(index);
	memcpy(index, original.data, count);
	while (changes.count && count) {
		size_t position = take_number(&changes, 2), at = position / 2 % count;
		size_t width = take_number(&changes, 1) % 9;
		struct bytes value = take_bytes(&changes, width);

		at = position % 2 ? count - 1 - at : at;
		memcpy(index + at, value.data, MIN(value.count, count - at));
		count = width ? count : at;
	}
	if (forges)
		forge_checksums(index, count);
	scratch_write(path, (struct bytes){ index, count });
	free(index);
	return forges;
}

static bool is_wanted(const struct trial *trial, const struct index_query *query,
		      const struct frame *frame, uint64_t time_ns)
{
	return window_meets(query->window, time_ns, time_ns) && trial_accepts(trial, frame);
}

static void search_sample(const struct sample *sample, const struct trial *trial,
			  const struct index_query *query, struct bytes changes)
{
	bool forged = write_changed(sample->index_path, sample->index, changes);
	unsigned found[PACKETS] = { 0 };
	struct excerpt excerpt = { 0 };
	struct error err = { 0 };
	enum read_result result;
	enum index_state state;
	struct reader reader;
	struct batch batch;

	links.count = 0;
	require(!reader_open(&reader, sample->path, INPUT_FAST, &links, &err));
	state = excerpt_narrow(&excerpt, &reader.input, query);
	require(*index_state_text(state) && (state == INDEX_SOUND || changes.count > 1));
	/* With no index it is a plain read, which has a target of its own. */
	require(excerpt.narrowed == (state == INDEX_SOUND));
	while (!state && (result = excerpt_read(&excerpt, &reader, &batch, &err)) != READ_ENDED) {
		require(result == READ_MORE || (forged && is_explained(&err)));
		if (result != READ_MORE)
			break;
		for (unsigned i = 0; !forged && i < batch.count; i++)
			require(batch.packets[i].time_ns < PACKETS &&
				!found[batch.packets[i].time_ns]++);
	}
	for (unsigned i = 0; !state && !forged && i < PACKETS; i++)
		require(found[i] || filter_linktype(trial->filter) != LINK_ETHERNET ||
			!is_wanted(trial, query, &sample_frames[i], i));
	excerpt_destroy(&excerpt);
	reader_close(&reader);
}

/* The capture is never read, so it is empty. Records this large make several segments. */
static uint64_t record_start(unsigned number)
{
	return (uint64_t)number * 30 * MIB;
}

static void build_index(const struct input *capture, const struct frame *frames)
{
	static struct index_builder *builder;
	struct stat status;
	struct error err;

	builder = builder ?: index_builder_new(&err);
	require(builder && !index_builder_start(builder, capture->name, capture->handle.fd, &err));
	for (unsigned i = 0; i < BUILT_FRAMES; i++) {
		struct packet packet = frame_packet(&frames[i]);

		packet.time_ns = i;
		index_builder_add(builder, &packet, frames[i].linktype, record_start(i + 1));
	}
	require(!fstat(capture->handle.fd, &status));
	require(!index_builder_finish(builder, &status, true, &err));
}

static bool excerpt_holds(const struct excerpt *excerpt, unsigned number)
{
	for (size_t i = 0; i < excerpt->count; i++)
		if (excerpt->extents[i].start <= record_start(number) &&
		    excerpt->extents[i].end >= record_start(number + 1))
			return true;
	return !excerpt->narrowed;
}

static void search_frames(const struct trial *trial, const struct index_query *query,
			  struct bytes input)
{
	struct random random = random_of_input(input);
	struct bytes changes = take_piece(&input), index;
	char name[PATH_MAX], path[PATH_MAX];
	struct input capture = { .name = scratch_path(name, "empty"),
				 .handle.ops = &local_input_ops };
	struct frame frames[BUILT_FRAMES], recorded[BUILT_FRAMES];
	struct excerpt excerpt = { 0 };
	bool forged;

	capture.handle.fd = open(name, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	require(capture.handle.fd >= 0 && index_path(path, name));
	for (unsigned i = 0; i < BUILT_FRAMES; i++) {
		struct wrapping wrapping;

		frames[i] = take_frame(&input, &random, filter_linktype(trial->filter));
		if (i % 2)
			frame_aim(&frames[i], &trial->judge, trial->strips_tags, &random);
		recorded[i] = frames[i];
		if (query->opens_tunnels && frames[i].linktype == LINK_ETHERNET &&
		    frame_wrap(&wrapping, &frames[i], LINK_ETHERNET, &random))
			recorded[i] = wrapping.outer;
	}
	build_index(&capture, recorded);
	index.data = scratch_read(path, &index.count);
	forged = write_changed(path, index, changes);
	free((void *)index.data);
	require(excerpt_narrow(&excerpt, &capture, query) == INDEX_SOUND || changes.count > 1);
	for (unsigned i = 0; !forged && i < BUILT_FRAMES; i++)
		require_of(&frames[i],
			   excerpt_holds(&excerpt, i) || !is_wanted(trial, query, &frames[i], i));
	excerpt_destroy(&excerpt);
	close(capture.handle.fd);
	/* It may now look like a capture, which the builder would refuse to replace. */
	require(!unlink(path));
}

static void check_sidecar(struct bytes text)
{
	struct sidecar sidecar, again;
	char path[PATH_MAX];

	scratch_write(scratch_path(path, "sidecar"), text);
	if (!sidecar_read(path, &sidecar))
		return;
	require(!sidecar_write(path, &sidecar) && sidecar_read(path, &again));
	require(again.packets == sidecar.packets && again.bytes == sidecar.bytes);
	require(again.lost == sidecar.lost && again.recovered == sidecar.recovered);
	require(!sidecar.packets ||
		(again.first_ns == sidecar.first_ns && again.last_ns == sidecar.last_ns));
}

static void check_name(struct bytes input)
{
	char *text = take_text(&input), again[PATH_MAX];
	struct archive_name name;
	enum archive_role role;

	if (archive_name_parse(text, "all", &name, &role))
		require(!strcmp(archive_name_format(again, "all", &name, role), text));
	free(text);
}

void fuzz_one(struct bytes input)
{
	enum { SUBJECT_FRAMES = PACKING_ZSTD_BLOCKS, SUBJECT_RECORD, SUBJECTS };
	struct bytes settings = take_piece(&input);
	unsigned subject = take_number(&settings, 1) % SUBJECTS;
	const struct trial *trial = trial_for(take_number(&settings, 1));
	struct index_query query = { 0 };

	if (subject == SUBJECT_RECORD) {
		check_sidecar(take_piece(&input));
		check_name(input);
		return;
	}
	query.window.from_ns = take_number(&settings, 1);
	query.window.to_ns = take_number(&settings, 1);
	require(!query_add_covers(&query, filter_linktype(trial->filter),
				  filter_cover(trial->filter), &(struct cover){ 0 }));
	if (take_number(&settings, 1) % 2)
		require(!query_add_decap(&query, &tunnel_set_all, &(struct error){ 0 }));
	if (subject == SUBJECT_FRAMES)
		search_frames(trial, &query, input);
	else
		search_sample(sample_for(subject), trial, &query, take_piece(&input));
	index_query_destroy(&query);
}
