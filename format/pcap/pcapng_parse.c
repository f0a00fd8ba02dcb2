/*
 * Parses pcapng's sections, interfaces and three kinds of packet block. These must fit the window.
 * Any other block may be of any size: it is skipped a window at a time, and pcapng_annotate.c may
 * keep a copy.
 */
#include "format/pcap/pcapng.h"
#include "format/pcap/pcapng_annotate.h"
#include "format/pcap/record.h"

enum { OBSOLETE_PACKET = 2, SIMPLE_PACKET = 3, SIMPLE_HEAD = 12, RESOLUTION_IS_BINARY = 0x80 };

/* What came of one block. One that is left waits for more of the file, or for the next batch. */
enum block_step { STEP_FAILED = -1, STEP_TAKEN, STEP_LEFT };

/* The value of the first option with this code between `at` and the block's end, or NULL. */
static const uint8_t *find_option(bool swapped, const struct block *block, size_t at, uint16_t code,
				  size_t *bytes)
{
	for (size_t size;
	     (size = file_option_size(swapped, block->start + at, block->size - 4 - at));
	     at += size) {
		*bytes = file16(swapped, block->start + at + 2);
		if (file16(swapped, block->start + at) == code)
			return block->start + at + OPTION_HEAD;
	}
	return NULL;
}

/* False if there is no such option, or if it holds the "unknown" of some writers. */
static bool find_count(bool swapped, const struct block *block, size_t at, uint16_t code,
		       uint64_t *count)
{
	size_t bytes;
	const uint8_t *value = find_option(swapped, block, at, code, &bytes);

	if (!value || bytes != 8 || load64(value) == UINT64_MAX)
		return false;
	*count = swapped ? __builtin_bswap64(load64(value)) : load64(value);
	return true;
}

/* 0 if the stamp is. */
static uint64_t stamp_ns(bool swapped, const struct file_link *link, const uint8_t *stamp)
{
	uint64_t ticks = (uint64_t)file32(swapped, stamp) << 32 | file32(swapped, stamp + 4);

	return ticks ? pcapng_time_ns(link, ticks) : 0;
}

static void note_statistics(struct reader *reader, const struct block *block)
{
	const size_t at = STATISTICS_OPTIONS_AT;
	bool swapped = reader->swapped, is_stated;
	uint64_t before_host = 0, in_host = 0;
	const struct file_link *link;
	struct drop drop = { 0 };
	const uint8_t *value;
	uint32_t number;
	size_t bytes;

	if (block->size < at + 4 || (number = file32(swapped, block->start + STATISTICS_LINK_AT)) >=
					    reader->file_link_count)
		return;
	link = &reader->file_links[number];
	is_stated = find_count(swapped, block, at, ISB_IFDROP, &before_host);
	is_stated |= find_count(swapped, block, at, ISB_OSDROP, &in_host);
	drop.packets = drops_sum(before_host, in_host);
	if ((value = find_option(swapped, block, at, ISB_STARTTIME, &bytes)) && bytes == 8)
		drop.from_ns = stamp_ns(swapped, link, value);
	if (!(value = find_option(swapped, block, at, ISB_ENDTIME, &bytes)) || bytes != 8)
		value = block->start + STATISTICS_TIME_AT;
	drop.to_ns = stamp_ns(swapped, link, value) ?: TIME_NEVER;
	if (is_stated)
		drops_note_statistics(reader->drops, number, drop);
}

static void note_dropcount(struct reader *reader, const struct block *block, unsigned number,
			   const struct packet *packet)
{
	uint64_t lost;
	bool is_stated =
		find_count(reader->swapped, block, PCAPNG_RECORD_HEAD + ROUND_UP(packet->caplen, 4),
			   EPB_DROPCOUNT, &lost);

	drops_note_packet(reader->drops, number, packet->time_ns, is_stated ? &lost : NULL);
}

static enum block_step parse_section(struct reader *reader, const struct block *block,
				     struct error *err)
{
	if (block->size < SECTION_OPTIONS_AT + 4 || file16(reader->swapped, block->start + 12) != 1)
		return reader_damaged(reader, err, "unsupported pcapng version");
	reader->file_link_count = 0;
	reader->descriptions++;
	if (reader->drops)
		drops_start_section(reader->drops);
	if (reader->annotations)
		annotate_section(reader, block);
	return STEP_TAKEN;
}

/* 0 if the resolution is finer than 64 bits can count. */
static uint64_t ticks_per_s(uint8_t resolution)
{
	uint64_t ticks = 1, base = resolution & RESOLUTION_IS_BINARY ? 2 : 10;

	for (unsigned i = resolution & ~RESOLUTION_IS_BINARY; i; i--)
		if (__builtin_mul_overflow(ticks, base, &ticks))
			return 0;
	return ticks;
}

static enum block_step parse_interface(struct reader *reader, const struct block *block,
				       struct error *err)
{
	bool swapped = reader->swapped, annotates;
	struct link link = { 0 };
	struct file_link *added;
	const uint8_t *value;
	int64_t offset_s = 0;
	uint64_t ticks;
	size_t bytes;

	if (block->size < INTERFACE_OPTIONS_AT + 4)
		return reader_damaged(reader, err, "an interface block is too short");
	link.linktype = file16(swapped, block->start + 8);
	link.snaplen = file32(swapped, block->start + 12);
	if ((value = find_option(swapped, block, INTERFACE_OPTIONS_AT, IF_NAME, &bytes)))
		memcpy(link.name, value, MIN(bytes, sizeof(link.name) - 1));
	if ((value = find_option(swapped, block, INTERFACE_OPTIONS_AT, IF_SPEED, &bytes)) &&
	    bytes == 8)
		link.bits_per_s = swapped ? __builtin_bswap64(load64(value)) : load64(value);
	value = find_option(swapped, block, INTERFACE_OPTIONS_AT, IF_TSRESOL, &bytes);
	ticks = ticks_per_s(value && bytes ? *value : 6);
	if (!ticks)
		return reader_damaged(reader, err, "an interface's time resolution is too fine");
	if ((value = find_option(swapped, block, INTERFACE_OPTIONS_AT, IF_TSOFFSET, &bytes)) &&
	    bytes == 8)
		offset_s = (int64_t)(swapped ? __builtin_bswap64(load64(value)) : load64(value));
	/* The options of one interface do not hold for all of a recorder's. */
	annotates = reader->annotations && !reader->recorder;
	if (annotates && reader->links->count < LINKS_MAX)
		annotate_interface(reader, block);
	if (!(added = reader_add_link(reader, &link, err)))
		return STEP_FAILED;
	if (annotates && reader->links->count < LINKS_MAX)
		annotate_interface_added(reader, added->link);
	reader->descriptions++;
	added->ticks_per_s = ticks;
	reader->nano |= ticks > NS_PER_S / NS_PER_US;
	added->offset_s = offset_s;
	return STEP_TAKEN;
}

static void read_options(struct reader *reader, const struct block *block, struct packet *packet)
{
	size_t at = PCAPNG_RECORD_HEAD + ROUND_UP(packet->caplen, 4), bytes;
	const uint8_t *flags;

	if (at + 4 == block->size)
		return;
	flags = find_option(reader->swapped, block, at, EPB_FLAGS, &bytes);
	if (flags && bytes == 4)
		packet->direction = direction_of_flags(file32(reader->swapped, flags));
	if (reader->annotations)
		packet->option_words = annotate_packet(reader, block, at);
}

static enum block_step parse_packet(struct reader *reader, const struct block *block,
				    struct batch *batch, unsigned most, struct error *err)
{
	bool swapped = reader->swapped, simple = block->type == SIMPLE_PACKET;
	size_t head = simple ? SIMPLE_HEAD : PCAPNG_RECORD_HEAD;
	const uint8_t *at = block->start;
	const struct file_link *link;
	struct packet *packet;
	uint32_t number = 0;

	if (block->size < head + 4)
		return reader_damaged(reader, err, "a packet block is too short");
	if (!simple)
		number = block->type == OBSOLETE_PACKET ? file16(swapped, at + 8)
							: file32(swapped, at + 8);
	if (number >= reader->file_link_count)
		return reader_damaged(
			reader, err, "a packet names interface %u, which is not described", number);
	link = &reader->file_links[number];
	if (batch->count == most || (batch->count && batch->linktype != link->linktype))
		return STEP_LEFT;
	/* In place: copying a struct whose fields were just stored stalls the processor. */
	packet = &batch->packets[batch->count];
	*packet = (struct packet){ .data = at + head };
	packet->wirelen = file32(swapped, at + head - 4);
	packet->caplen = simple ? MIN(packet->wirelen, link->snaplen) : file32(swapped, at + 20);
	if (packet->caplen > SNAPLEN_MAX)
		return reader_too_long(reader, packet->caplen, err);
	if (packet->caplen > block->size - head - 4)
		return reader_damaged(reader, err, "invalid packet capture length %u",
				      packet->caplen);
	if (simple) { /* it has no stamp */
		packet->time_ns = pcapng_time_ns(link, 0);
	} else {
		packet->time_ns = pcapng_time_ns(link, (uint64_t)file32(swapped, at + 12) << 32 |
							       file32(swapped, at + 16));
		if (UNLIKELY(reader->drops))
			note_dropcount(reader, block, number, packet);
		read_options(reader, block, packet);
	}
	reader->has_overlong |= packet->caplen > link->snaplen;
	reader->has_undirected |= !packet->direction;
	packet->link = link->link;
	batch->linktype = link->linktype;
	batch->count++;
	return STEP_TAKEN;
}

static bool is_of_interest(uint32_t type)
{
	return type == PCAPNG_ENHANCED_PACKET || type == PCAPNG_SECTION ||
	       type == PCAPNG_INTERFACE || type == SIMPLE_PACKET || type == OBSOLETE_PACKET;
}

static enum block_step skip_block(struct reader *reader, const struct block *block)
{
	annotate_other(reader, block);
	reader->skip_bytes = block->size;
	return STEP_TAKEN;
}

static enum block_step parse_block(struct reader *reader, struct batch *batch, unsigned most,
				   struct error *err)
{
	struct block block = { .start = reader->input.at };
	enum block_step step;

	if (load32(block.start) == PCAPNG_SECTION) {
		reader->swapped = load32(block.start + 8) != PCAPNG_BYTE_ORDER;
		if (file32(reader->swapped, block.start + 8) != PCAPNG_BYTE_ORDER)
			return reader_damaged(reader, err, "unknown file format");
	}
	block.type = file32(reader->swapped, block.start);
	block.size = file32(reader->swapped, block.start + 4);
	if (block.size < BLOCK_MIN || block.size % 4)
		return reader_damaged(reader, err, "invalid block length %u", block.size);
	if (block.size > INPUT_KEEP_MAX && is_of_interest(block.type))
		return reader_damaged(reader, err,
				      "invalid block length %u, over the limit of %zu KiB",
				      block.size, INPUT_KEEP_MAX / KIB);
	if (block.size > INPUT_KEEP_MAX)
		return skip_block(reader, &block);
	if (block.size > input_bytes(&reader->input))
		return STEP_LEFT;
	if (file32(reader->swapped, block.start + block.size - 4) != block.size)
		return reader_damaged(reader, err, "a block's two lengths differ");
	/* A batch has one byte order, and opening needs the first section's interfaces. */
	if (block.type == PCAPNG_SECTION && (batch->count || (!most && reader->file_link_count)))
		return STEP_LEFT;
	if (block.type == PCAPNG_STATISTICS && reader->drops)
		note_statistics(reader, &block);
	if (!is_of_interest(block.type))
		return skip_block(reader, &block);
	if (block.type == PCAPNG_SECTION)
		step = parse_section(reader, &block, err);
	else if (block.type == PCAPNG_INTERFACE)
		step = parse_interface(reader, &block, err);
	else
		step = parse_packet(reader, &block, batch, most, err);
	if (step == STEP_TAKEN)
		reader->input.at += block.size;
	return step;
}

int pcapng_parse(struct reader *reader, struct batch *batch, unsigned most, struct error *err)
{
	struct input *input = &reader->input;
	enum block_step step = STEP_TAKEN;

	while (step == STEP_TAKEN) {
		size_t skipped = MIN(reader->skip_bytes, input_bytes(input));

		if (UNLIKELY(reader->skipped))
			annotate_skipped(reader, skipped);
		input->at += skipped;
		reader->skip_bytes -= skipped;
		if (input_bytes(input) < BLOCK_MIN)
			break;
		step = parse_block(reader, batch, most, err);
	}
	return step == STEP_FAILED ? -1 : 0;
}
