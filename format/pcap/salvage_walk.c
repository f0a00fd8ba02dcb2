#include "format/pcap/salvage_walk.h"

#include <errno.h>
#include <unistd.h>

#include "base/array.h"
#include "base/net/link.h"
#include "format/pcap/pcap.h"

enum { NANOSECOND_DIGITS = 9 };

/* As nanoseconds this is 1973, and as microseconds the year 5138. */
#define NANOSECOND_TICKS_MIN 100000000000000000ULL

static void window_fill(struct salvage_window *window, uint64_t offset)
{
	size_t bytes = MIN(WINDOW_BYTES, window->file_bytes - offset);

	window->start = offset;
	window->bytes = bytes;
	errno = EIO; /* for a short read */
	if (window->stop && atomic_load(window->stop))
		window->result = -ECANCELED;
	else if (pread(window->fd, window->data, bytes, (off_t)offset) != (ssize_t)bytes)
		window->result = -errno;
}

const uint8_t *window_look(struct salvage_window *window, uint64_t offset, size_t *bytes)
{
	offset = MIN(offset, window->file_bytes);
	if (!window->result &&
	    (offset < window->start ||
	     MIN(offset + WINDOW_SIGHT, window->file_bytes) > window->start + window->bytes))
		window_fill(window, offset);
	*bytes = window->result ? 0 : window->start + window->bytes - offset;
	return window->data + (*bytes ? offset - window->start : 0);
}

size_t run_from_front(const uint8_t *at, size_t bytes, uint8_t value)
{
	size_t run = 0;

	while (run < bytes && at[run] == value)
		run++;
	return run;
}

size_t run_from_end(const uint8_t *at, size_t bytes, uint8_t value)
{
	size_t run = 0;

	while (run < bytes && at[bytes - 1 - run] == value)
		run++;
	return run;
}

bool zeros_are_chance(const uint8_t *after, size_t bytes, uint64_t offset, size_t zeros)
{
	size_t run = run_from_front(after, bytes, 0);

	return !zeros || (zeros == 1 && (offset - 1) % SECTOR_BYTES &&
			  (!run || run == bytes || (offset + run) % SECTOR_BYTES <= 1));
}

static ssize_t measure_pcap_head(const uint8_t *at, size_t bytes)
{
	struct pcap_head head;

	if (bytes < sizeof(head))
		return ITEM_CUT_SHORT;
	memcpy(&head, at, sizeof(head));
	bytes = MIN(bytes - sizeof(head), PCAP_RECORD_HEAD);
	if (head.major != PCAP_MAJOR || head.minor != PCAP_MINOR || head.unused[0] ||
	    head.unused[1] || !head.snaplen ||
	    /* 0 is a link type too, but not when zeros follow. */
	    (!head.linktype && bytes && run_from_front(at + sizeof(head), bytes, 0) == bytes))
		return ITEM_INVALID;
	return sizeof(head);
}

/* Zeros would pass for empty packets, so a packet must have a length. */
static ssize_t measure_pcap_record(const struct walk *walk, const uint8_t *at, size_t bytes)
{
	bool micro = walk->found.has_header && walk->found.kind.encoding == PCAP_MICRO;
	uint32_t caplen;

	if (bytes < PCAP_RECORD_HEAD)
		return ITEM_CUT_SHORT;
	caplen = load32(at + 8);
	if (!caplen || caplen > load32(at + 12) || caplen > SNAPLEN_MAX ||
	    load32(at + 4) >= (micro ? NS_PER_S / NS_PER_US : NS_PER_S))
		return ITEM_INVALID;
	return caplen > bytes - PCAP_RECORD_HEAD ? ITEM_CUT_SHORT : PCAP_RECORD_HEAD + caplen;
}

static bool fits_its_type(const uint8_t *block, uint32_t size)
{
	switch (load32(block)) {
	case 0:
		return false;
	case PCAPNG_SECTION:
		return size >= SECTION_OPTIONS_AT + 4 && load32(block + 8) == PCAPNG_BYTE_ORDER;
	case PCAPNG_INTERFACE:
		return size >= INTERFACE_OPTIONS_AT + 4;
	case PCAPNG_ENHANCED_PACKET:
		return size >= PCAPNG_RECORD_HEAD + 4 && load32(block + 8) < LINKS_MAX &&
		       load32(block + 20) <= MIN(size - PCAPNG_RECORD_HEAD - 4, SNAPLEN_MAX);
	default:
		return true;
	}
}

static ssize_t measure_block(const uint8_t *at, size_t bytes)
{
	uint32_t size;

	if (bytes < BLOCK_MIN)
		return ITEM_CUT_SHORT;
	size = load32(at + 4);
	if (size < BLOCK_MIN || size % 4 || size > ITEM_MAX)
		return ITEM_INVALID;
	if (size > bytes)
		return ITEM_CUT_SHORT;
	return load32(at + size - 4) == size && fits_its_type(at, size) ? (ssize_t)size
									: ITEM_INVALID;
}

ssize_t walk_measure(const struct walk *walk, const uint8_t *at, size_t bytes)
{
	if (walk->found.kind.flows)
		return walk_measure_line(at, bytes);
	if (walk->has_begun)
		return walk_is_pcapng(walk) ? measure_block(at, bytes)
					    : measure_pcap_record(walk, at, bytes);
	if (bytes < sizeof(uint32_t))
		return ITEM_CUT_SHORT;
	if (is_pcap_magic(load32(at)))
		return measure_pcap_head(at, bytes);
	return load32(at) == PCAPNG_SECTION ? measure_block(at, bytes) : ITEM_INVALID;
}

enum item_kind walk_kind(const struct walk *walk, const uint8_t *item)
{
	if (walk->found.kind.flows)
		return ITEM_OTHER;
	if (!walk->has_begun || (walk_is_pcapng(walk) && load32(item) == PCAPNG_SECTION))
		return ITEM_HEADER;
	if (!walk_is_pcapng(walk) || load32(item) == PCAPNG_ENHANCED_PACKET)
		return ITEM_PACKET;
	return load32(item) == PCAPNG_INTERFACE ? ITEM_INTERFACE : ITEM_OTHER;
}

static bool has_fine_stamp(const struct walk *walk, const uint8_t *packet)
{
	return walk_is_pcapng(walk) ? record_time_ns(PCAPNG_NANO, packet) >= NANOSECOND_TICKS_MIN
				    : load32(packet + 4) >= NS_PER_S / NS_PER_US;
}

/* With no header, a pcap stamp is read as nanoseconds, which keeps the order either way. */
uint64_t walk_time_ns(const struct walk *walk, const uint8_t *packet)
{
	bool pcapng = walk_is_pcapng(walk);

	return record_time_ns(
		walk->found.has_header
			? walk->found.kind.encoding
			: encoding_for(pcapng, !pcapng || has_fine_stamp(walk, packet)),
		packet);
}

static bool has_nanoseconds(const uint8_t *interface, size_t size)
{
	const uint8_t *option = option_find(interface + INTERFACE_OPTIONS_AT,
					    size - INTERFACE_OPTIONS_AT - 4, IF_TSRESOL);

	return option && option[OPTION_HEAD] == NANOSECOND_DIGITS;
}

static void count_packet(struct walk *walk, const uint8_t *packet, size_t bytes)
{
	struct salvage *found = &walk->found;

	walk->latest_ns = walk_time_ns(walk, packet);
	walk->has_fine_stamps |= has_fine_stamp(walk, packet);
	walk->largest_bytes = MAX(walk->largest_bytes, bytes);
	if (!found->packets++)
		found->first_ns = walk->latest_ns;
	found->last_ns = MAX(found->last_ns, walk->latest_ns);
	found->needs_copy |= walk_is_pcapng(walk) && load32(packet + 8) >= walk->interfaces;
}

void walk_take(struct walk *walk, const uint8_t *item, size_t bytes)
{
	enum item_kind kind = walk_kind(walk, item);
	struct salvage *found = &walk->found;

	if (found->kind.flows) {
		walk_count_line(walk, item, bytes);
	} else if (kind == ITEM_PACKET) {
		count_packet(walk, item, bytes);
	} else if (kind == ITEM_HEADER) {
		found->has_header = load32(item) != PCAPNG_SECTION;
		found->kind.encoding =
			encoding_for(!found->has_header, load32(item) == PCAP_MAGIC_NANO);
		walk->interfaces = 0;
	} else if (kind == ITEM_INTERFACE) {
		found->has_header = true;
		found->kind.encoding = encoding_for(true, has_nanoseconds(item, bytes));
		walk->interfaces++;
	}
	walk->has_begun = true;
	found->needs_copy |= found->hole_count > 0;
	if (walk->visitor && !walk->window->result)
		walk->window->result =
			walk->visitor->take(walk->visitor->context, kind, item, bytes);
}

void walk_note_hole(struct walk *walk, uint64_t start, uint64_t end)
{
	struct salvage *found = &walk->found;

	walk->has_begun = true;
	found->hole_bytes += end - start;
	if (found->hole_count && found->holes[found->hole_count - 1].end == start)
		found->holes[found->hole_count - 1].end = end;
	else if (!ARRAY_APPEND(found->holes, found->hole_count, walk->hole_capacity,
			       (struct hole){ start, end }))
		walk->window->result = -ENOMEM;
}
