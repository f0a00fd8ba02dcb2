/*
 * The state of a reader, and what its pcap and pcapng parsers share. A parser takes whole records
 * from the input's window and makes packets that point into it. It never reads the file: reader.c
 * fills the window. One thread at a time may use a reader.
 */
#ifndef RCAP_FORMAT_PCAP_PARSER_H
#define RCAP_FORMAT_PCAP_PARSER_H

#include "base/bytes.h"
#include "base/net/packet.h"
#include "format/input.h"
#include "format/pcap/annotations.h"
#include "format/pcap/drops.h"
#include "format/pcap/options.h"

/* An interface as one file numbers and times it. */
struct file_link {
	uint16_t link; /* in the link table */
	uint32_t linktype, snaplen;
	uint64_t ticks_per_s;
	int64_t offset_s;
};

struct reader {
	struct input input;
	struct link_table *links; /* borrowed; the reader adds to it */
	unsigned recording;	  /* for those links */
	const char *recorder; /* or NULL; its name replaces all that tells its interfaces apart */
	bool nano;	      /* its stamps are finer than microseconds */
	struct file_link *file_links;
	size_t file_link_capacity;
	unsigned file_link_count; /* once it is open, 0 only in a file that has nothing more */
	uint64_t descriptions;	  /* how many pcapng blocks it has met that no search may skip */
	/* These two are set even if opening failed. If neither is, nothing could be read. */
	bool recognised;       /* it looks like a capture, if perhaps of a kind that is not read */
	bool holds_no_packets; /* it is empty, or plainly something else */

	/* What it has met so far. */
	bool is_pcapng, has_secrets;
	bool has_overlong;   /* a packet longer than its interface's snapshot length */
	bool has_undirected; /* a packet with no direction */
	bool lost_annotations;

	struct annotations *annotations; /* borrowed, and added to; NULL to keep none */
	struct drops *drops;		 /* the same */
	bool peeks; /* it will be opened again, so only descriptions are annotated */

	/* For the parsers. Takes records from the window until the batch has `most` packets. */
	int (*parse)(struct reader *reader, struct batch *batch, unsigned most, struct error *err);
	bool swapped;
	uint16_t pcap_minor;
	uint32_t record_head_bytes;
	uint64_t skip_bytes;	    /* the rest of a block that is not parsed */
	struct annotation *skipped; /* takes those bytes, or NULL */
};

bool pcap_has_magic(const uint8_t *start);
int pcap_parse(struct reader *reader, struct batch *batch, unsigned most, struct error *err);
int pcapng_parse(struct reader *reader, struct batch *batch, unsigned most, struct error *err);

/* Gives the file's next interface number to a link. NULL on failure. */
struct file_link *reader_add_link(struct reader *reader, struct link *link, struct error *err);
/* Fails, naming the file and the offset of the window's start. */
int reader_damaged(const struct reader *reader, struct error *err, const char *fmt, ...)
	PRINTF_LIKE(3, 4);
int reader_too_long(const struct reader *reader, uint32_t caplen, struct error *err);

static inline uint16_t file16(bool swapped, const uint8_t *at)
{
	return swapped ? __builtin_bswap16(load16(at)) : load16(at);
}

static inline uint32_t file32(bool swapped, const uint8_t *at)
{
	return swapped ? __builtin_bswap32(load32(at)) : load32(at);
}

/* The size of an option in a file, or 0 if the list ends here or the option overruns `room`. */
static inline size_t file_option_size(bool swapped, const uint8_t *option, size_t room)
{
	size_t size = room < OPTION_HEAD || !load16(option)
			      ? 0
			      : OPTION_HEAD + ROUND_UP((size_t)file16(swapped, option + 2), 4);

	return size <= room ? size : 0;
}

static inline uint64_t pcapng_time_ns(const struct file_link *link, uint64_t ticks)
{
	uint64_t offset_ns = (uint64_t)link->offset_s * NS_PER_S;

	if (link->ticks_per_s == NS_PER_S)
		return offset_ns + ticks;
	if (link->ticks_per_s == NS_PER_S / NS_PER_US)
		return offset_ns + ticks * NS_PER_US;
	return offset_ns + (uint64_t)((__uint128_t)ticks * NS_PER_S / link->ticks_per_s);
}

#endif
