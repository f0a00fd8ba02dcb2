/*
 * Reads pcap and pcapng, in either byte order and compressed or not, and lends out batches of
 * packets without copying them. The caller owns the struct reader, which is in parser.h. One thread
 * at a time may use it.
 */
#ifndef RCAP_FORMAT_PCAP_READER_H
#define RCAP_FORMAT_PCAP_READER_H

#include "format/pcap/parser.h"

/* Blocks until it has read the header. The path is borrowed. Close it even after a failure. */
int reader_open(struct reader *reader, const char *path, unsigned manner, struct link_table *links,
		struct error *err);
/* The same, for a reader that is all zeroes but for `links`, `annotations` and `peeks`. */
int reader_start(struct reader *reader, const char *path, unsigned manner, struct error *err);
void reader_close(struct reader *reader);

/*
 * With READ_MORE, lends at least one packet until the next call, all from one section. A damaged
 * or torn file gives all its whole records first, and then fails. Does not set the watermark.
 */
enum read_result reader_read(struct reader *reader, struct batch *batch, struct error *err);
/* The same, with one packet. */
enum read_result reader_read_one(struct reader *reader, struct batch *batch, struct error *err);

struct preview {
	bool complete;	  /* it is of the whole file */
	uint32_t snaplen; /* the largest declared, or SNAPLEN_MAX if a packet is longer */
	bool has_packets[LINKS_MAX]; /* by link, of those that the table already has */
};

/* Looks at the next 256 KiB or so, and leaves them to be read. */
void reader_preview(struct reader *reader, struct preview *preview);

/* Reads on from the extent's start, unless it is past that, and ends at the extent's end. */
void reader_seek(struct reader *reader, struct extent extent);

/* Where the next record or block begins, in decompressed bytes. */
static inline uint64_t reader_offset(const struct reader *reader)
{
	return input_offset(&reader->input) + reader->skip_bytes;
}

#endif
