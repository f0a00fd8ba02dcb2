#include "tests/tools/support/stream.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

enum { IP_AT = 14, TRANSPORT_AT = 34, UDP_BYTES = 8, TCP_BYTES = 20, STAMP_BYTES = 8 };
enum { STAMP_MAGIC = 0xb1a5, FIRST_SOURCE_PORT = 10000, IMIX_PERIOD = 12 };
/* Odd, so that the stream visits every window. */
enum { WINDOW_STEP = 2477 };

static void put16(uint8_t *at, unsigned value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static unsigned get16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static unsigned stamp_offset(const struct stream *stream)
{
	return TRANSPORT_AT + (stream->tcp ? TCP_BYTES : UDP_BYTES);
}

uint64_t option_number(int option, const char *value, uint64_t min, uint64_t max)
{
	uint64_t number;
	char *end;

	errno = 0;
	number = strtoull(value, &end, 10);
	if (errno || end == value || *end || number < min || number > max)
		errx(2, "-%c %s: give a number from %" PRIu64 " to %" PRIu64, option, value, min,
		     max);
	return number;
}

void stream_init(struct stream *stream)
{
	uint64_t state = 1;

	*stream = (struct stream){ .count = 1000000, .flows = 1, .port = 5201, .frame_bytes = 64 };
	for (size_t i = 0; i < sizeof(stream->pattern); i++) {
		state = state * 6364136223846793005U + 1442695040888963407U;
		stream->pattern[i] = state >> 56;
	}
}

bool stream_set_option(struct stream *stream, int option, const char *value)
{
	switch (option) {
	case 'n':
		stream->count = option_number(option, value, 1, UINT32_MAX);
		return true;
	case 'f':
		stream->flows = option_number(option, value, 1, STREAM_FLOWS_MAX);
		return true;
	case 'p':
		stream->port = option_number(option, value, 1, UINT16_MAX);
		return true;
	case 't':
		stream->tcp = true;
		return true;
	case 's':
		stream->frame_bytes =
			strcmp(value, "imix") == 0
				? 0
				: option_number(option, value, STREAM_FRAME_MIN, STREAM_FRAME_MAX);
		return true;
	default:
		return false;
	}
}

static void ethernet_ip_build(const struct stream *stream, unsigned flow, unsigned host,
			      unsigned length, uint8_t *frame)
{
	/* The destination is nobody's, as on a mirror port. */
	static const uint8_t ethernet[] = { 2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 8, 0 };
	static const uint8_t ipv4[] = { 0x45, 0, 0,   0, 0, 0, 0x40, 0,	 64,  0,
					0,    0, 192, 0, 2, 1, 198,  51, 100, 1 };
	uint8_t *ip = frame + IP_AT;
	unsigned sum = 0;

	memcpy(frame, ethernet, sizeof(ethernet));
	memcpy(ip, ipv4, sizeof(ipv4));
	put16(ip + 2, length - IP_AT);
	ip[9] = stream->tcp ? IPPROTO_TCP : IPPROTO_UDP;
	ip[15] += flow % 254;
	put16(ip + 18, get16(ip + 18) + host);
	for (size_t i = 0; i < sizeof(ipv4); i += 2)
		sum += get16(ip + i);
	sum = (sum & 0xffff) + (sum >> 16);
	put16(ip + 10, ~(sum + (sum >> 16)));
}

static void transport_build(const struct stream *stream, unsigned flow, unsigned length,
			    uint8_t *header)
{
	memset(header, 0, TCP_BYTES);
	put16(header, FIRST_SOURCE_PORT + flow);
	put16(header + 2, stream->port);
	if (stream->tcp) {
		/* PSH, and a sequence number that stands still: GRO never merges these. */
		put16(header + 12, 0x5018);
		put16(header + 14, UINT16_MAX);
	} else {
		put16(header + 4, length - TRANSPORT_AT);
	}
}

static uint32_t scramble(uint64_t n)
{
	n *= UINT64_C(0x9e3779b97f4a7c15);
	return (n ^ n >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

unsigned stream_build_frame(const struct stream *stream, uint64_t n, uint8_t *frame)
{
	static const uint16_t imix[IMIX_PERIOD] = { 64,	  594, 64,  64, 594, 64,
						    1514, 64,  594, 64, 594, 64 };
	unsigned flow = n % stream->flows, sequence = n / stream->flows;
	unsigned length = stream->frame_bytes;
	uint8_t *stamp = frame + stamp_offset(stream);

	if (!length)
		length = imix[(stream->random_imix ? scramble(n) : sequence + flow) % IMIX_PERIOD];
	ethernet_ip_build(stream, flow, stream->hosts ? sequence % stream->hosts : 0, length,
			  frame);
	transport_build(stream, flow, length, frame + TRANSPORT_AT);
	put16(stamp, STAMP_MAGIC);
	put16(stamp + 2, flow);
	put16(stamp + 4, sequence >> 16);
	put16(stamp + 6, sequence);
	memcpy(stamp + STAMP_BYTES, stream->pattern + n * WINDOW_STEP % STREAM_WINDOWS,
	       length - stamp_offset(stream) - STAMP_BYTES);
	return length;
}

bool stream_read_stamp(const struct stream *stream, const uint8_t *frame, unsigned caplen,
		       uint64_t *n)
{
	const uint8_t *stamp = frame + stamp_offset(stream);
	uint64_t flow, sequence;

	if (caplen < stamp_offset(stream) + STAMP_BYTES || get16(stamp) != STAMP_MAGIC)
		return false;
	flow = get16(stamp + 2);
	sequence = get16(stamp + 4) << 16 | get16(stamp + 6);
	*n = sequence * stream->flows + flow;
	if (flow >= stream->flows || *n > stream->count)
		*n = stream->count;
	return true;
}
