#include "format/pcap/pcapng_annotate.h"

#include "format/pcap/host_order.h"
#include "format/pcap/pcapng.h"
#include "format/pcap/record.h"

#define PACKET_OPTIONS_MAX (128 * KIB)

enum { NAMES = 4, CUSTOM = 0xbad };
enum {
	CUSTOM_TEXT = 2988,
	CUSTOM_BYTES = 2989,
	NO_COPY = 0x4000, /* added to either */
};

/* The options that hold numbers: `count` of them, each of `bytes`, from `at` in the value. */
static const struct numbers {
	uint32_t type; /* of the block; 0 for any */
	uint16_t first_code, last_code;
	uint8_t at, bytes, count;
} numbers[] = {
	{ 0, CUSTOM_TEXT, CUSTOM_BYTES, 0, 4, 1 }, /* the enterprise number */
	{ PCAPNG_INTERFACE, 8, 8, 0, 8, 1 },	   /* speed */
	{ PCAPNG_INTERFACE, 10, 10, 0, 4, 1 },	   /* time zone */
	{ PCAPNG_INTERFACE, 16, 17, 0, 8, 1 },	   /* speeds, out and in */
	{ PCAPNG_STATISTICS, 2, 3, 0, 4, 2 },	   /* start and end */
	{ PCAPNG_STATISTICS, 4, 8, 0, 8, 1 },	   /* counts */
	{ PCAPNG_ENHANCED_PACKET, 2, 2, 0, 4, 1 }, /* flags */
	{ PCAPNG_ENHANCED_PACKET, 4, 5, 0, 8, 1 }, /* drops, packet ID */
	{ PCAPNG_ENHANCED_PACKET, 6, 6, 0, 4, 1 }, /* queue */
	{ PCAPNG_ENHANCED_PACKET, 7, 7, 1, 8, 1 }, /* verdict */
	{ PCAPNG_ENHANCED_PACKET, 8, 8, 0, 4, 2 }, /* process and thread */
};

static void option_to_host_order(uint8_t *option, uint32_t type)
{
	reverse_fields(option, 2, 2);
	for (const struct numbers *row = numbers; row < numbers + ARRAY_SIZE(numbers); row++)
		if ((!row->type || row->type == type) && load16(option) >= row->first_code &&
		    load16(option) <= row->last_code &&
		    load16(option + 2) >= row->at + row->bytes * row->count)
			reverse_fields(option + OPTION_HEAD + row->at, row->bytes, row->count);
}

/* Some custom options forbid copying. if_tsoffset is dropped, as the stamps now include it. */
static bool may_be_copied(uint32_t type, uint16_t code)
{
	return code != NO_COPY + CUSTOM_TEXT && code != NO_COPY + CUSTOM_BYTES &&
	       !(type == PCAPNG_INTERFACE && code == IF_TSOFFSET);
}

/* Leaves the whole options that may be copied at the start, in host order. Returns their size. */
static size_t tidy_options(bool swapped, uint32_t type, uint8_t *options, size_t bytes)
{
	size_t kept = 0;

	for (size_t at = 0, size; (size = file_option_size(swapped, options + at, bytes - at));
	     at += size) {
		if (swapped)
			option_to_host_order(options + at, type);
		if (!may_be_copied(type, load16(options + at)))
			continue;
		memmove(options + kept, options + at, size);
		kept += size;
	}
	return kept;
}

static uint8_t *options_of(const struct reader *reader, const struct block *block, uint32_t type,
			   size_t at, size_t *bytes)
{
	uint8_t *options = (uint8_t *)block->start + at;

	*bytes = tidy_options(reader->swapped, type, options, block->size - 4 - at);
	return options;
}

/*
 * The blocks of many files become one. It keeps each distinct comment, and the first of any other
 * option.
 */
static bool already_has(const uint8_t *options, size_t bytes, const uint8_t *option)
{
	for (const uint8_t *held = options; held < options + bytes; held += option_size(held))
		if (load16(held) == load16(option) &&
		    (load16(option) != OPTION_COMMENT ||
		     (load32(held) == load32(option) && !memcmp(held, option, option_size(held)))))
			return true;
	return false;
}

void annotate_section(struct reader *reader, const struct block *block)
{
	struct annotations *annotations = reader->annotations;
	size_t bytes;
	const uint8_t *options = options_of(reader, block, block->type, SECTION_OPTIONS_AT, &bytes);

	for (const uint8_t *at = options; at < options + bytes; at += option_size(at)) {
		size_t held = annotations->section_bytes + annotations->later_bytes;
		bool is_comment = load16(at) == OPTION_COMMENT;

		if (already_has(annotations->section, held, at))
			continue;
		if ((annotations->settled && !(is_comment && annotations->wants_later)) ||
		    option_size(at) > SECTION_OPTIONS_MAX - held) {
			reader->lost_annotations |= is_comment;
			continue;
		}
		memcpy(annotations->section + held, at, option_size(at));
		if (annotations->settled)
			annotations->later_bytes += option_size(at);
		else
			annotations->section_bytes += option_size(at);
	}
}

/*
 * Stores the options under the table's next free link number, because a writer may ask for them as
 * soon as the link is added. If the interface turns out to be known, annotate_interface_added()
 * frees them again.
 */
void annotate_interface(struct reader *reader, const struct block *block)
{
	struct annotation **slot = &reader->annotations->interfaces[reader->links->count];
	size_t bytes;
	const uint8_t *options =
		options_of(reader, block, block->type, INTERFACE_OPTIONS_AT, &bytes);

	annotation_free(reader->annotations, *slot); /* that of one which could not be added */
	*slot = annotation_new(reader->annotations, bytes);
	if (*slot)
		memcpy((*slot)->data, options, bytes);
	reader->lost_annotations |= !*slot;
}

void annotate_interface_added(struct reader *reader, unsigned link)
{
	struct annotation **slot = &reader->annotations->interfaces[reader->links->count];
	const struct annotation *first = reader->annotations->interfaces[link], *again = *slot;

	for (size_t at = 0; again && at < again->bytes; at += option_size(again->data + at))
		if (load16(again->data + at) == OPTION_COMMENT)
			reader->lost_annotations |=
				!first || !already_has(first->data, first->bytes, again->data + at);
	annotation_free(reader->annotations, *slot);
	*slot = NULL;
}

uint16_t annotate_packet(struct reader *reader, const struct block *block, size_t options_at)
{
	size_t bytes;

	options_of(reader, block, PCAPNG_ENHANCED_PACKET, options_at, &bytes);
	reader->lost_annotations |= bytes > PACKET_OPTIONS_MAX;
	return bytes > PACKET_OPTIONS_MAX ? 0 : (uint16_t)(bytes / 4);
}

static uint64_t convert_time(const struct file_link *link, uint8_t *at)
{
	uint64_t time_ns = pcapng_time_ns(link, load_ticks(at));

	store_ticks(at, time_ns);
	return time_ns;
}

/* Keeps a copy of the block, with its link renumbered and its stamps in nanoseconds. */
static void keep_statistics(struct reader *reader, const struct block *block)
{
	struct annotations *annotations = reader->annotations;
	uint32_t number = file32(reader->swapped, block->start + STATISTICS_LINK_AT);
	uint8_t *start = (uint8_t *)block->start, *options;
	uint64_t from_ns = 0, to_ns;
	const struct file_link *link;
	struct annotation *kept;
	size_t bytes;

	if (block->size < STATISTICS_OPTIONS_AT + 4 || number >= reader->file_link_count)
		return;
	link = &reader->file_links[number];
	options = options_of(reader, block, block->type, STATISTICS_OPTIONS_AT, &bytes);
	reverse_fields(start + STATISTICS_TIME_AT, 4, reader->swapped ? 2 : 0);
	to_ns = convert_time(link, start + STATISTICS_TIME_AT);
	for (uint8_t *at = options; at < options + bytes; at += option_size(at)) {
		if (option_is(at, ISB_STARTTIME, 8))
			from_ns = convert_time(link, at + OPTION_HEAD);
		else if (option_is(at, ISB_ENDTIME, 8))
			to_ns = convert_time(link, at + OPTION_HEAD);
	}
	if (!window_meets(annotations->window, from_ns, to_ns))
		return;
	bytes += STATISTICS_OPTIONS_AT + 8;
	kept = bytes <= PCAPNG_BLOCK_MAX ? annotation_new(annotations, bytes) : NULL;
	reader->lost_annotations |= !kept;
	if (!kept)
		return;
	memcpy(kept->data, start, bytes - 8);
	store32_pair(kept->data, PCAPNG_STATISTICS, (uint32_t)bytes);
	store32(kept->data + STATISTICS_LINK_AT, link->link);
	store32_pair(kept->data + bytes - 8, 0, (uint32_t)bytes);
	annotation_list_add(&annotations->statistics, kept);
}

static bool is_copied_whole(uint32_t type)
{
	return type == PCAPNG_SECRETS || type == NAMES || type == CUSTOM;
}

void annotate_other(struct reader *reader, const struct block *block)
{
	struct annotations *annotations = reader->peeks ? NULL : reader->annotations;

	reader->has_secrets |= block->type == PCAPNG_SECRETS;
	reader->descriptions += block->type == PCAPNG_SECRETS || block->type == PCAPNG_STATISTICS;
	if (!annotations)
		return;
	if (block->type == PCAPNG_STATISTICS && block->size <= INPUT_KEEP_MAX)
		keep_statistics(reader, block);
	if (is_copied_whole(block->type) && annotations->wants_blocks) {
		reader->skipped = annotation_new(annotations, block->size);
		reader->lost_annotations |= !reader->skipped;
	}
}

/* Name records are laid out as options are. Returns where the list ends, past its marker. */
static size_t list_to_host_order(uint8_t *block, size_t at, size_t end)
{
	for (bool last = false; !last && at + OPTION_HEAD <= end; at += option_size(block + at)) {
		reverse_fields(block + at, 2, 2);
		last = !load16(block + at);
	}
	return at;
}

static void block_to_host_order(uint8_t *block, size_t bytes)
{
	size_t end = bytes - 4;

	reverse_fields(block, 4, 2);
	reverse_fields(block + end, 4, 1);
	if (load32(block) == CUSTOM && end >= 12) {
		reverse_fields(block + 8, 4, 1);
	} else if (load32(block) == NAMES) {
		list_to_host_order(block, list_to_host_order(block, 8, end), end);
	} else if (load32(block) == PCAPNG_SECRETS && end >= 16) {
		reverse_fields(block + 8, 4, 2);
		list_to_host_order(block, 16 + ROUND_UP((size_t)load32(block + 12), 4), end);
	}
}

void annotate_skipped(struct reader *reader, size_t bytes)
{
	struct annotation *block = reader->skipped;

	memcpy(block->data + block->bytes - reader->skip_bytes, reader->input.at, bytes);
	if (bytes < reader->skip_bytes)
		return;
	reader->skipped = NULL;
	if (reader->swapped)
		block_to_host_order(block->data, block->bytes);
	store32(block->data + block->bytes - 4, (uint32_t)block->bytes);
	annotation_list_add(&reader->annotations->blocks, block);
}
