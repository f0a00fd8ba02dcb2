#include "format/salvage.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <zstd.h>

#include "format/compress.h"
#include "format/pcap.h"
#include "format/pcapng.h"
#include "format/record.h"

enum { WINDOW_BYTES = 2 * RECORD_MAX };
/* RFC 8878, 3.1.1. rcap's frames give a window size and nothing else. */
enum { ZSTD_FRAME_HEAD = 6, ZSTD_BLOCK_HEAD = 3, ZSTD_BLOCK_RLE = 1 };
enum { BLOCK_MIN = 12, INTERFACE_OPTIONS = 16, NANOSECOND_DIGITS = 9 };

struct walk {
	bool has_header;
	enum encoding encoding;
	uint32_t snaplen;
	struct salvage seen;
};

struct buffers {
	ZSTD_DCtx *context;
	size_t pending_bytes; /* at the start of `plain`: an item that goes on in the next block */
	uint8_t window[WINDOW_BYTES], plain[RECORD_MAX + ZSTD_BLOCKSIZE_MAX];
};

bool salvage_recognises(int fd)
{
	uint32_t magic = 0;
	ssize_t bytes = pread(fd, &magic, sizeof(magic), 0);

	if (bytes < (ssize_t)sizeof(magic))
		return !bytes;
	return !magic || magic == PCAP_MAGIC_MICRO || magic == PCAP_MAGIC_NANO ||
	       magic == PCAPNG_SECTION || magic == ZSTD_MAGICNUMBER;
}

static void count_packet(struct walk *walk, const uint8_t *record)
{
	uint64_t time_ns = record_time_ns(walk->encoding, record);

	if (!walk->seen.packets++)
		walk->seen.first_ns = time_ns;
	walk->seen.last_ns = MAX(walk->seen.last_ns, time_ns);
}

/* These return the size of the whole item at the front, or 0 if there is none. */

static size_t take_pcap_head(struct walk *walk, const uint8_t *at, size_t bytes)
{
	struct pcap_head head;

	if (bytes < sizeof(head))
		return 0;
	memcpy(&head, at, sizeof(head));
	if (head.magic != PCAP_MAGIC_MICRO && head.magic != PCAP_MAGIC_NANO)
		return 0;
	walk->has_header = true;
	walk->encoding = encoding_for(false, head.magic == PCAP_MAGIC_NANO);
	walk->snaplen = MIN(head.snaplen, SNAPLEN_MAX);
	return sizeof(head);
}

/* Zeros would pass for empty packets, so a packet must have a length. */
static size_t take_pcap_record(struct walk *walk, const uint8_t *at, size_t bytes)
{
	uint32_t caplen, wirelen;

	if (bytes < PCAP_RECORD_HEAD)
		return 0;
	caplen = load32(at + 8);
	wirelen = load32(at + 12);
	if (!wirelen || caplen > wirelen || caplen > walk->snaplen ||
	    caplen > bytes - PCAP_RECORD_HEAD ||
	    load32(at + 4) >= NS_PER_S / encoding_tick_ns(walk->encoding))
		return 0;
	count_packet(walk, at);
	return PCAP_RECORD_HEAD + caplen;
}

static bool has_nanoseconds(const uint8_t *interface, size_t size)
{
	for (size_t at = INTERFACE_OPTIONS; at + 8 <= size;
	     at += 4 + ROUND_UP(load16(interface + at + 2), 4))
		if (load16(interface + at) == PCAPNG_IF_TSRESOL)
			return interface[at + 4] == NANOSECOND_DIGITS;
	return false;
}

static size_t take_block(struct walk *walk, const uint8_t *at, size_t bytes)
{
	uint32_t size = bytes < BLOCK_MIN ? 0 : load32(at + 4);

	if (size < BLOCK_MIN || size % 4 || size > bytes || load32(at + size - 4) != size)
		return 0;
	if (load32(at) == PCAPNG_ENHANCED_PACKET) {
		if (size <= PCAPNG_RECORD_HEAD)
			return 0;
		count_packet(walk, at);
	} else if (load32(at) == PCAPNG_SECTION || load32(at) == PCAPNG_INTERFACE) {
		walk->has_header = true;
		walk->encoding = encoding_for(true, load32(at) == PCAPNG_INTERFACE &&
							    has_nanoseconds(at, size));
	} else if (load32(at) != PCAPNG_STATISTICS) {
		return 0;
	}
	return size;
}

static size_t take_item(struct walk *walk, const uint8_t *at, size_t bytes)
{
	if (walk->has_header ? encoding_is_pcapng(walk->encoding)
			     : bytes >= BLOCK_MIN && load32(at) == PCAPNG_SECTION)
		return take_block(walk, at, bytes);
	if (walk->has_header)
		return take_pcap_record(walk, at, bytes);
	return take_pcap_head(walk, at, bytes);
}

static size_t take_items(struct walk *walk, const uint8_t *at, size_t bytes)
{
	size_t used = 0, taken;

	while ((taken = take_item(walk, at + used, bytes - used)))
		used += taken;
	return used;
}

/* The size of the padding at the front, if one frame ends here for another to follow; or 0. */
static size_t padding_at(const struct walk *walk, const uint8_t *at, size_t bytes)
{
	uint64_t offset = walk->seen.bytes;
	size_t size = ROUND_UP(offset + FRAME_PADDING_MIN, FRAME_ALIGNMENT) - offset;
	uint8_t padding[FRAME_PADDING_MAX];

	if (size > MIN(bytes, sizeof(padding)))
		return 0;
	frame_pad(padding, size);
	return memcmp(at, padding, size) ? 0 : size;
}

/* Stops at the last frame's end, which is always an empty block, and at zeros. */
static size_t take_zstd_block(struct walk *walk, struct buffers *buffers, const uint8_t *at,
			      size_t bytes)
{
	size_t padding = padding_at(walk, at, bytes), used;
	size_t lead = padding + (padding || !walk->seen.bytes ? ZSTD_FRAME_HEAD : 0);
	ZSTD_outBuffer out = { buffers->plain, sizeof(buffers->plain), buffers->pending_bytes };
	ZSTD_inBuffer in = { .src = at, .pos = padding };
	uint32_t head;

	if (bytes < lead + ZSTD_BLOCK_HEAD)
		return 0;
	if (padding)
		ZSTD_initDStream(buffers->context);
	head = at[lead] | at[lead + 1] << 8 | at[lead + 2] << 16;
	in.size = lead + ZSTD_BLOCK_HEAD + ((head >> 1 & 3) == ZSTD_BLOCK_RLE ? 1 : head >> 3);
	if (!(head >> 3) || head & 1 || in.size > bytes || out.pos > RECORD_MAX ||
	    ZSTD_isError(ZSTD_decompressStream(buffers->context, &out, &in)) || in.pos < in.size)
		return 0;
	used = take_items(walk, buffers->plain, out.pos);
	buffers->pending_bytes = out.pos - used;
	memmove(buffers->plain, buffers->plain + used, buffers->pending_bytes);
	walk->seen.bytes += in.size;
	return in.size;
}

static int walk_compressed(struct buffers *buffers, int fd, const atomic_bool *stop,
			   struct salvage *whole)
{
	struct walk walk = { 0 };

	while (!atomic_load(stop)) {
		ssize_t bytes = pread(fd, buffers->window, WINDOW_BYTES, (off_t)walk.seen.bytes);
		size_t used = 0, taken;

		if (bytes < 0)
			return -errno;
		while ((taken = take_zstd_block(&walk, buffers, buffers->window + used,
						(size_t)bytes - used))) {
			used += taken;
			if (!buffers->pending_bytes)
				*whole = walk.seen;
		}
		/* With room in the window for the largest block, it was no lack of room. */
		if (bytes < WINDOW_BYTES ||
		    WINDOW_BYTES - used > FRAME_PADDING_MAX + ZSTD_FRAME_HEAD + ZSTD_BLOCK_HEAD +
						  ZSTD_BLOCKSIZE_MAX)
			return 0;
	}
	return -ECANCELED;
}

static int walk_plain(uint8_t *window, int fd, const atomic_bool *stop, struct salvage *whole)
{
	struct walk walk = { 0 };

	while (!atomic_load(stop)) {
		ssize_t bytes = pread(fd, window, WINDOW_BYTES, (off_t)walk.seen.bytes);
		size_t used;

		if (bytes < 0)
			return -errno;
		used = take_items(&walk, window, (size_t)bytes);
		if (!used)
			return 0;
		walk.seen.bytes += used;
		*whole = walk.seen;
	}
	return -ECANCELED;
}

static int cut(int fd, bool compressed, struct salvage *whole)
{
	if (ftruncate(fd, (off_t)whole->bytes))
		return -errno;
	if (!compressed || !whole->packets)
		return 0;
	errno = ENOSPC; /* for a short write */
	if (pwrite(fd, frame_end, FRAME_END_BYTES, (off_t)whole->bytes) != FRAME_END_BYTES)
		return -errno;
	whole->bytes += FRAME_END_BYTES;
	return 0;
}

int salvage_trim(int fd, const atomic_bool *stop, struct salvage *whole)
{
	struct buffers *buffers;
	uint32_t magic = 0;
	int result = -ENOMEM;

	*whole = (struct salvage){ 0 };
	if (pread(fd, &magic, sizeof(magic), 0) < 0)
		return -errno;
	buffers = calloc(1, sizeof(*buffers));
	if (buffers && magic != ZSTD_MAGICNUMBER) {
		result = walk_plain(buffers->window, fd, stop, whole);
	} else if (buffers && (buffers->context = ZSTD_createDCtx())) {
		result = walk_compressed(buffers, fd, stop, whole);
		ZSTD_freeDCtx(buffers->context);
	}
	free(buffers);
	return result ? result : cut(fd, magic == ZSTD_MAGICNUMBER, whole);
}
