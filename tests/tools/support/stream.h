/*
 * The test stream: pktblast builds it, and pcapcheck builds it again to compare.
 *
 * Frame n belongs to flow n % flows and has sequence number n / flows:
 *
 *	Ethernet | IPv4 | UDP or TCP | magic:16 flow:16 sequence:32 | payload
 *
 * The payload is a window into a fixed random pattern, chosen by n. It repeats within 25 kB, so
 * it is no use for measuring compression. UDP and TCP checksums are zero.
 */
#ifndef TESTS_TOOLS_SUPPORT_STREAM_H
#define TESTS_TOOLS_SUPPORT_STREAM_H

#include <stdbool.h>
#include <stdint.h>

/* Sizes are captured lengths: no FCS. */
enum { STREAM_FRAME_MIN = 64, STREAM_FRAME_MAX = 9018, STREAM_FLOWS_MAX = 4096 };
enum { STREAM_WINDOWS = 16384 };

#define STREAM_OPTIONS "n:s:f:p:t"
#define STREAM_USAGE "[-n COUNT] [-s BYTES|imix] [-f FLOWS] [-p PORT] [-t]"

struct stream {
	uint64_t count;
	unsigned flows, port;
	unsigned hosts;	      /* if not 0, each flow's packets go to this many addresses in turn */
	unsigned frame_bytes; /* 0 for IMIX: 64, 594 and 1,514 bytes as 7:4:1 */
	bool random_imix;     /* in an order that no branch predictor learns */
	bool tcp;
	uint8_t pattern[STREAM_WINDOWS + STREAM_FRAME_MAX];
};

/* The default stream: a million 64-byte frames of one UDP flow to port 5201. */
void stream_init(struct stream *stream);

/* Applies one of STREAM_OPTIONS; returns false for any other option. Exits 2 on a bad value. */
bool stream_set_option(struct stream *stream, int option, const char *value);

/* Writes frame n, of at most STREAM_FRAME_MAX bytes, and returns its length. */
unsigned stream_build_frame(const struct stream *stream, uint64_t n, uint8_t *frame);

/*
 * Reads which frame this claims to be: stream->count if none of this stream's. Returns false if
 * it bears no stamp at all.
 */
bool stream_read_stamp(const struct stream *stream, const uint8_t *frame, unsigned caplen,
		       uint64_t *n);

/* The value of a numeric option. Exits 2 if it is not within min and max. */
uint64_t option_number(int option, const char *value, uint64_t min, uint64_t max);

#endif
