/*
 * Salvage of a compressed file (RFC 8878). A block depends on those before it, so a hole takes the
 * rest of its frame.
 *
 * Each frame is first read on trial, a block at a time, noting any runs of zeros. From how the
 * trial ended, trust() works out how much of the frame is sound. If that is not all, or a visitor
 * wants the items, the frame is read again up to there.
 */
#include <errno.h>
#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "format/compress/xxh64.h"
#include "format/pcap/salvage_walk.h"

enum { FRAME_HEAD_MIN = 6 };

#define NOWHERE UINT64_MAX

enum frame_outcome { GOES_ON, ENDED, TORN, BROKEN, WRONG_CHECKSUM };

/* A boundary of both blocks and items, where the file could be cut and the frame ended. */
struct mark {
	uint64_t offset, packets;
	uint32_t checksum;
};

struct frame {
	uint64_t start, limit;
	uint64_t offset;  /* of the next block */
	uint64_t trusted; /* the end of the last block that had content, and gave sound items */
	size_t checksum_bytes; /* 0 if it has none */
	bool last_was_raw;
	uint64_t zero_sector, zero_page; /* where the first such run of zeros begins, or NOWHERE */
	struct mark mark, before_packets;
	struct xxh64 hash;
	size_t pending_bytes; /* at the start of `plain`: an item that goes on in the next block */
};

struct unpacker {
	ZSTD_DCtx *context;
	struct frame frame;
	uint8_t plain[ITEM_MAX + ZSTD_BLOCKSIZE_MAX];
};

/* RFC 8878, 3.1.1.1. */
static size_t frame_head_bytes(uint8_t descriptor)
{
	static const uint8_t dictionary[] = { 0, 1, 2, 4 }, content[] = { 0, 2, 4, 8 };
	bool single_segment = descriptor & 0x20;

	return FRAME_DESCRIPTOR + 1 + !single_segment + dictionary[descriptor & 3] +
	       (content[descriptor >> 6] ?: single_segment);
}

/* Zeros would have been compressed away, so a long run in a block is a hole. */
static void note_zeros(struct frame *frame, const uint8_t *block, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += SECTOR_BYTES / 2) {
		size_t start = at - (block[at] ? 0 : run_from_end(block, at, 0));

		at += run_from_front(block + at, bytes - at, 0);
		if (at - start >= SECTOR_BYTES)
			frame->zero_sector = MIN(frame->zero_sector, frame->offset + start);
		if (at - start >= PAGE_BYTES)
			frame->zero_page = MIN(frame->zero_page, frame->offset + start);
	}
}

/* Decompresses the bytes and takes the items that they complete. */
static enum frame_outcome unpack(struct unpacker *unpacker, struct walk *walk, const uint8_t *at,
				 size_t bytes, bool raw)
{
	struct frame *frame = &unpacker->frame;
	ZSTD_outBuffer out = { unpacker->plain, sizeof(unpacker->plain), frame->pending_bytes };
	ZSTD_inBuffer in = { at, bytes, 0 };
	size_t result = ZSTD_decompressStream(unpacker->context, &out, &in), used = 0;
	ssize_t size;

	if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
		walk->window->result = -ENOMEM;
	if (ZSTD_getErrorCode(result) == ZSTD_error_checksum_wrong)
		return WRONG_CHECKSUM;
	if (ZSTD_isError(result) || in.pos < in.size)
		return BROKEN;
	xxh64_add(&frame->hash, unpacker->plain + frame->pending_bytes,
		  out.pos - frame->pending_bytes);
	while ((size = walk_measure(walk, unpacker->plain + used, out.pos - used)) > 0) {
		walk_take(walk, unpacker->plain + used, (size_t)size);
		used += (size_t)size;
	}
	/* A raw block's items lie in the file as they are, so those well before the flaw hold. */
	if (size == ITEM_INVALID && raw && used > frame->pending_bytes) {
		frame->trusted = frame->offset + FRAME_BLOCK_HEAD + used - frame->pending_bytes;
		frame->last_was_raw = true;
	}
	frame->pending_bytes = out.pos - used;
	memmove(unpacker->plain, unpacker->plain + used, frame->pending_bytes);
	if (size == ITEM_INVALID || (!result && frame->pending_bytes))
		return BROKEN;
	return result ? GOES_ON : ENDED;
}

static void pass_block(struct frame *frame, const struct walk *walk, size_t bytes, bool raw)
{
	frame->trusted = frame->offset + bytes;
	frame->last_was_raw = raw;
	if (frame->pending_bytes)
		return;
	frame->mark = (struct mark){ frame->trusted, walk->found.packets,
				     (uint32_t)xxh64_digest(&frame->hash) };
	if (frame->mark.packets == frame->before_packets.packets)
		frame->before_packets = frame->mark;
}

/* Empty blocks come only as padding before the frame's end. Zeros read as such blocks. */
static enum frame_outcome read_block(struct unpacker *unpacker, struct walk *walk)
{
	struct frame *frame = &unpacker->frame;
	uint64_t padding = frame->offset - frame->trusted;
	size_t bytes, size, content;
	const uint8_t *at = window_look(walk->window, frame->offset, &bytes);
	enum frame_outcome outcome;
	unsigned type;

	bytes = MIN(bytes, frame->limit - MIN(frame->offset, frame->limit));
	if (bytes < FRAME_BLOCK_HEAD)
		return padding ? BROKEN : TORN;
	type = at[0] >> 1 & 3;
	content = (size_t)(at[0] | at[1] << 8 | at[2] << 16) >> 3;
	if (content > ZSTD_BLOCKSIZE_MAX || padding > (content ? 0 : FRAME_PADDING_MAX))
		return BROKEN;
	size = FRAME_BLOCK_HEAD + (type == BLOCK_RLE ? 1 : content) +
	       (at[0] & 1 ? frame->checksum_bytes : 0);
	bytes = MIN(bytes, size);
	note_zeros(frame, at, bytes);
	outcome = unpack(unpacker, walk, at, bytes, type == BLOCK_RAW);
	if (outcome == WRONG_CHECKSUM && !content && !load16(at + size - 2))
		return BROKEN; /* the zeros took the checksum itself */
	if (outcome == WRONG_CHECKSUM && content && frame->zero_sector != NOWHERE &&
	    frame->zero_sector >= frame->offset)
		return BROKEN; /* garbage passed for a last block, and reached into the padding */
	if (outcome == WRONG_CHECKSUM && padding >= SECTOR_BYTES &&
	    (frame->offset + size) % FRAME_ALIGNMENT)
		return BROKEN; /* no padding ends here: what follows a hole looked like an end */
	if (outcome != GOES_ON && outcome != ENDED)
		return outcome;
	if (bytes < size) {
		frame->trusted += type == BLOCK_RAW && content ? bytes : 0;
		return TORN;
	}
	if (content)
		pass_block(frame, walk, size, type == BLOCK_RAW);
	frame->offset += size;
	return outcome;
}

static enum frame_outcome read_frame(struct unpacker *unpacker, struct walk *walk, uint64_t start,
				     uint64_t limit)
{
	struct frame *frame = &unpacker->frame;
	struct mark mark = { start, walk->found.packets, 0 };
	size_t bytes, head;
	const uint8_t *at = window_look(walk->window, start, &bytes);
	enum frame_outcome outcome;

	*frame = (struct frame){ .start = start,
				 .limit = limit,
				 .offset = start,
				 .trusted = start,
				 .zero_sector = NOWHERE,
				 .zero_page = NOWHERE,
				 .mark = mark,
				 .before_packets = mark };
	if (!frame_has_magic(at, bytes))
		return bytes < sizeof(uint32_t) ? TORN : BROKEN;
	if (bytes < FRAME_HEAD_MIN || bytes < (head = frame_head_bytes(at[FRAME_DESCRIPTOR])))
		return TORN;
	frame->checksum_bytes =
		at[FRAME_DESCRIPTOR] & FRAME_HAS_CHECKSUM ? FRAME_CHECKSUM_BYTES : 0;
	xxh64_start(&frame->hash);
	ZSTD_initDStream(unpacker->context);
	outcome = unpack(unpacker, walk, at, head, false);
	frame->offset = frame->trusted = start + head;
	while (outcome == GOES_ON)
		outcome = read_block(unpacker, walk);
	return outcome;
}

/* Frames begin only at multiples of FRAME_ALIGNMENT, so none is found inside a packet. */
static uint64_t find_next_frame(struct salvage_window *window, uint64_t after)
{
	uint64_t offset = ROUND_UP(after + 1, FRAME_ALIGNMENT);
	const uint8_t *at;
	size_t bytes;

	for (; at = window_look(window, offset, &bytes), bytes; offset += FRAME_ALIGNMENT)
		if (frame_has_magic(at, bytes))
			return offset;
	return window->file_bytes;
}

/*
 * Whether the file closes with a frame end. If so it was not cut short, whatever a block's size
 * says. Always false if the unfinished block is raw and gave sound items.
 */
static bool has_its_end(struct salvage_window *window, const struct frame *frame)
{
	uint8_t end[FRAME_END_BYTES];
	const uint8_t *at;
	size_t size = FRAME_BLOCK_HEAD + frame->checksum_bytes, bytes;

	if (frame->trusted > frame->offset || window->file_bytes <= frame->offset + size)
		return false;
	at = window_look(window, window->file_bytes - size, &bytes);
	frame_end(end, 0);
	/* Small numbers look like the last block, but end in zeros, as hardly any checksum does. */
	return bytes && !memcmp(at, end, FRAME_BLOCK_HEAD) &&
	       (!frame->checksum_bytes || load16(at + size - 2));
}

/* Whether the flaw after a block is plainly zeros, or is only in the frame's end. */
static bool is_no_garbage(const uint8_t *after, size_t bytes)
{
	static const uint8_t page[PAGE_BYTES]; /* padding seldom has as many */

	return bytes < FRAME_BLOCK_HEAD || (after[0] >> 1 <= BLOCK_RLE && !load16(after + 1)) ||
	       memmem(after, MIN(bytes, ZSTD_BLOCKSIZE_MAX + 2 * PAGE_BYTES), page, PAGE_BYTES);
}

/* Nothing checks a raw block or a pcap record's end, so damage after them may have begun there. */
static uint64_t back_from_flaw(const struct walk *walk, const struct frame *frame, bool torn)
{
	size_t before = MIN(frame->trusted - frame->start, PAGE_BYTES), bytes, zeros;
	const uint8_t *at = window_look(walk->window, frame->trusted - before, &bytes);

	if (bytes < before || !(torn || frame->last_was_raw) || walk_is_pcapng(walk))
		return frame->trusted;
	zeros = run_from_end(at, before, 0);
	if (torn && ROUND_UP(frame->trusted - zeros, SECTOR_BYTES) >= frame->trusted)
		return frame->trusted;
	if (!torn && !is_no_garbage(at + before, bytes - before))
		return frame->trusted - MAX(zeros, 1);
	return frame->trusted -
	       (zeros_are_chance(at + before, bytes - before, frame->trusted, zeros) ? 0 : zeros);
}

/* Where a lost page begins that took the end of the last block and then passed for padding. */
static uint64_t lost_page_before_padding(const struct walk *walk, const struct frame *frame)
{
	uint64_t page = (frame->trusted - 1) / PAGE_BYTES * PAGE_BYTES;
	size_t bytes;
	const uint8_t *at = window_look(walk->window, page - 2, &bytes);

	/* A packet's own zeros take no notice of the file's pages. */
	return page > frame->start && bytes >= 2 + PAGE_BYTES && load16(at) &&
			       run_from_front(at + 2, PAGE_BYTES, 0) == PAGE_BYTES
		       ? page
		       : NOWHERE;
}

/* How far a frame can be trusted. NOWHERE: to its end. */
static uint64_t trust(const struct walk *walk, const struct frame *frame,
		      enum frame_outcome outcome)
{
	/* Without a failure that points to it, a mere sector of zeros may be the data's own. */
	bool failed = frame->checksum_bytes && outcome != TORN;
	uint64_t zeros = failed ? frame->zero_sector : frame->zero_page;

	if (outcome == ENDED)
		return frame->checksum_bytes ? NOWHERE : zeros;
	if (outcome == WRONG_CHECKSUM && zeros == NOWHERE)
		zeros = lost_page_before_padding(walk, frame);
	if (outcome == WRONG_CHECKSUM) /* with no zeros, any of its packets may be the wrong one */
		return zeros != NOWHERE ? zeros : frame->before_packets.offset;
	return MIN(zeros, back_from_flaw(walk, frame, outcome == TORN));
}

/* The file could be cut at the mark, if nothing else is wrong with it. */
static void offer_cut(struct salvage *found, const struct frame *frame)
{
	found->whole_bytes = frame->mark.offset;
	found->needs_copy |= found->packets > frame->mark.packets;
	frame_end(found->end, frame->mark.checksum);
	if (frame->mark.offset > frame->start)
		found->end_bytes = FRAME_BLOCK_HEAD + frame->checksum_bytes;
}

/* Deals with the frame, or the hole, at this offset, and returns its end. */
static uint64_t step(struct unpacker *unpacker, struct walk *walk, uint64_t start)
{
	const struct frame *frame = &unpacker->frame;
	struct salvage_window *window = walk->window;
	struct walk trial = *walk;
	enum frame_outcome outcome;
	uint64_t limit, next;
	bool is_hole, is_tail;

	trial.visitor = NULL;
	outcome = read_frame(unpacker, &trial, start, NOWHERE);
	next = outcome == ENDED ? frame->offset : find_next_frame(window, start);
	/* A record's lengths, at the front of a torn block, can look like the frame's end. */
	if (outcome == TORN &&
	    (next < window->file_bytes ||
	     (frame->offset + SECTOR_BYTES <= window->file_bytes && has_its_end(window, frame))))
		outcome = BROKEN;
	limit = trust(&trial, frame, outcome);
	is_hole = outcome != TORN || frame->zero_page != NOWHERE || has_its_end(window, frame);
	if (limit == NOWHERE && !walk->visitor)
		*walk = trial;
	else
		read_frame(unpacker, walk, start, limit);
	if (limit == NOWHERE) {
		walk->found.whole_bytes = walk->found.hole_count ? walk->found.whole_bytes : next;
		return next;
	}
	if (!walk->found.hole_count)
		offer_cut(&walk->found, frame);
	/* What follows a hole is of no use without the start of its frame, which a copy changes. */
	is_tail = next == window->file_bytes && !walk->found.needs_copy && !walk->found.hole_count;
	if (is_hole)
		walk_note_hole(walk, is_tail ? frame->mark.offset : start, next);
	return next;
}

void walk_compressed(struct walk *walk)
{
	struct unpacker *unpacker = malloc(sizeof(*unpacker));

	if (!unpacker || !(unpacker->context = ZSTD_createDCtx())) {
		walk->window->result = -ENOMEM;
		free(unpacker);
		return;
	}
	for (uint64_t offset = 0; offset < walk->window->file_bytes && !walk->window->result;)
		offset = step(unpacker, walk, offset);
	ZSTD_freeDCtx(unpacker->context);
	free(unpacker);
}
