/* Reads pcap and pcapng, in either byte order and compressed or not. For one thread at a time. */
#ifndef RCAP_FORMAT_PCAP_READER_H
#define RCAP_FORMAT_PCAP_READER_H

#include "base/net/link.h"
#include "base/net/packet.h"
#include "format/input.h"
#include "format/pcap/annotations.h"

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
	bool nano;		  /* its stamps are finer than microseconds */
	struct file_link *file_links;
	unsigned file_link_count; /* once it is open, 0 only in a file that has nothing more */
	uint64_t descriptions;	  /* how many pcapng blocks it has met that no search may skip */
	/* These two hold even if opening failed; if neither does, nothing could be seen. */
	bool recognised;       /* it looks like a capture, if perhaps of a kind that is not read */
	bool holds_no_packets; /* it is empty, or plainly something else */

	/* What it has met so far. */
	bool is_pcapng, has_secrets;
	bool has_overlong;   /* a packet longer than its interface's snapshot length */
	bool has_undirected; /* a packet with no direction */
	bool lost_annotations;

	struct annotations *annotations; /* borrowed, and added to; NULL to keep none */
	bool peeks; /* it will be opened again, so only descriptions are annotated */

	/* The parsers'. Takes whole items from the window until the batch has `most` packets. */
	int (*parse)(struct reader *reader, struct batch *batch, unsigned most, struct error *err);
	bool swapped;
	uint16_t pcap_minor;
	uint32_t record_head_bytes;
	uint64_t skip_bytes;	    /* the rest of a block that is not parsed */
	struct annotation *skipped; /* takes those bytes, or NULL */
};

/* Blocks until it has read the header. The path is borrowed. Close it even after a failure. */
int reader_open(struct reader *reader, const char *path, unsigned manner, struct link_table *links,
		struct error *err);
/* The same, for a reader that is all zeroes but for `links`, `annotations` and `peeks`. */
int reader_start(struct reader *reader, const char *path, unsigned manner, struct error *err);
void reader_close(struct reader *reader);

/*
 * With READ_MORE, lends at least one packet until the next call, all from one section. A damaged
 * or torn file gives all its whole records first, and then fails. Does not set the horizon.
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
