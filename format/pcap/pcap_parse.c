/*
 * Parses classic pcap as libpcap does, with two differences. A packet that is longer than the
 * header's snapshot length is not cut. A record of zeros is reported as damage, and not taken for
 * an empty packet.
 */
#include <linux/if_ether.h>

#include "format/pcap/parser.h"
#include "format/pcap/pcap.h"
#include "format/pcap/record.h"

/* Some old Linux distributions wrote eight more bytes in each record's header. */
#define PCAP_MAGIC_LONG_RECORDS 0xa1b2cd34U

enum { PREFETCH_BYTES = 1024 };

static bool is_magic(uint32_t word)
{
	return is_pcap_magic(word) || word == PCAP_MAGIC_LONG_RECORDS;
}

bool pcap_has_magic(const uint8_t *start)
{
	return is_magic(file32(false, start)) || is_magic(file32(true, start));
}

static int parse_head(struct reader *reader, struct error *err)
{
	const uint8_t *head = reader->input.at;
	bool swapped = !is_magic(load32(head));
	uint32_t magic = file32(swapped, head);
	uint32_t linktype = file32(swapped, head + offsetof(struct pcap_head, linktype));
	uint16_t major = file16(swapped, head + offsetof(struct pcap_head, major));
	struct link link = {
		.linktype = linktype & PCAP_LINKTYPE_MASK,
		.pcap_flags = linktype & ~PCAP_LINKTYPE_MASK,
		.snaplen = file32(swapped, head + offsetof(struct pcap_head, snaplen)),
	};

	if (major != PCAP_MAJOR)
		return reader_damaged(reader, err, "unsupported pcap version %u", major);
	reader->swapped = swapped;
	reader->has_undirected = true;
	reader->pcap_minor = file16(swapped, head + offsetof(struct pcap_head, minor));
	reader->nano = magic == PCAP_MAGIC_NANO;
	reader->record_head_bytes = PCAP_RECORD_HEAD + (magic == PCAP_MAGIC_LONG_RECORDS ? 8 : 0);
	/* Those added an Ethernet header to what they had cut (libpcap sf-pcap.c). */
	if (magic == PCAP_MAGIC_LONG_RECORDS && link.linktype == LINK_ETHERNET && link.snaplen)
		link.snaplen = MIN(link.snaplen, SNAPLEN_MAX) + ETH_HLEN;
	if (!reader_add_link(reader, &link, err))
		return -1;
	reader->input.at += sizeof(struct pcap_head);
	return 0;
}

/* The wire length came first before version 2.3, and in some files of that version. */
static bool wire_length_is_first(uint16_t minor, uint32_t first, uint32_t second)
{
	return minor < 3 || (minor == 3 && first > second);
}

/* A power cut leaves zeros where the data had not reached the disk. */
static bool is_hole(const uint8_t *record)
{
	return !load64(record + 8) && !load64(record);
}

/* Returns the captured length of a record that is too long, or 0. */
static ALWAYS_INLINE uint32_t parse_records(struct reader *reader, bool swapped, uint16_t minor,
					    struct batch *batch, unsigned most)
{
	const struct file_link link = reader->file_links[0];
	const uint8_t *at = reader->input.at, *end = reader->input.end;
	uint64_t tick_ns = reader->nano ? 1 : NS_PER_US;
	size_t head_bytes = reader->record_head_bytes;
	/* The fields from `link` on, so that one store sets them all. */
	const uint64_t rest = load64(&(struct packet){ .link = link.link }.link);
	uint32_t caplen = 0;
	unsigned count = 0;

	for (; count < most && (size_t)(end - at) >= head_bytes; at += head_bytes + caplen) {
		uint32_t first = file32(swapped, at + 8), second = file32(swapped, at + 12);
		bool reversed = wire_length_is_first(minor, first, second);
		struct packet *packet;

		caplen = reversed ? second : first;
		if (caplen > MIN((size_t)(end - at) - head_bytes, SNAPLEN_MAX))
			break;
		if (UNLIKELY(caplen - 1 >= link.snaplen)) { /* empty, or longer than it should be */
			if (is_hole(at))
				break;
			reader->has_overlong |= caplen > 0;
		}
		/*
		 * Only a record says where the next one is, so each load would wait for the last.
		 */
		__builtin_prefetch(at + PREFETCH_BYTES);
		packet = &batch->packets[count++];
		packet->data = at + head_bytes;
		packet->time_ns =
			file32(swapped, at) * NS_PER_S + file32(swapped, at + 4) * tick_ns;
		store32_pair(&packet->caplen, caplen, reversed ? first : second);
		memcpy(&packet->link, &rest, sizeof(rest));
	}
	reader->input.at = at;
	batch->count = count;
	batch->linktype = link.linktype;
	return caplen > SNAPLEN_MAX ? caplen : 0;
}

int pcap_parse(struct reader *reader, struct batch *batch, unsigned most, struct error *err)
{
	uint32_t too_long;

	if (!reader->file_link_count) {
		if (input_bytes(&reader->input) < sizeof(struct pcap_head))
			return 0;
		if (parse_head(reader, err))
			return -1;
	}
	/* With constant arguments, the usual kind of file gets a loop with neither test in it. */
	if (!reader->swapped && reader->pcap_minor == PCAP_MINOR)
		too_long = parse_records(reader, false, PCAP_MINOR, batch, most);
	else
		too_long = parse_records(reader, reader->swapped, reader->pcap_minor, batch, most);
	if (too_long)
		return reader_too_long(reader, too_long, err);
	if (input_bytes(&reader->input) >= PCAP_RECORD_HEAD && is_hole(reader->input.at))
		return reader_damaged(reader, err, "zeros in place of a record");
	return 0;
}
