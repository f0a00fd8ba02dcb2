/*
 * A span is whole records, end to end in memory, on their way to a sink. It borrows the memory from
 * a chunk, and is valid only during the call that it was passed to.
 */
#ifndef RCAP_WRITER_SPAN_H
#define RCAP_WRITER_SPAN_H

#include "format/pcap/record.h"

enum {
	/* O_DIRECT wants addresses, offsets and lengths in whole blocks. This suits every disk. */
	DISK_BLOCK = 4096,
	/* Smaller writes go through the page cache. */
	DIRECT_WRITE_MIN = 128 * 1024,
};

struct span {
	uint8_t *data;
	size_t bytes;
	size_t headroom; /* with any, the receiver may overwrite the data and this much before it */
	uint64_t packets;
	uint64_t newest_ns; /* no record is later */
};

/* How much of a span to take. */
struct span_limit {
	uint64_t packets, bytes;
	uint64_t before_ns;
};

/* Removes and returns the longest front of the span that keeps within every limit. */
struct span span_take(struct span *span, enum encoding encoding, struct span_limit limit);

/* Removes the first record, and returns its packet. The span must not be empty. */
static inline struct packet span_take_packet(struct span *span, enum encoding encoding)
{
	const uint8_t *record = span->data;
	uint32_t bytes = record_size(encoding, record);

	span->data += bytes;
	span->bytes -= bytes;
	span->packets--;
	return record_packet(encoding, record);
}

#endif
