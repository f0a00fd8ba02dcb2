/*
 * One packet as rcap writes it: a pcap record or a pcapng Enhanced Packet Block, in host byte
 * order. Workers build records in their final form, so that a file is little more than their
 * concatenation. Everything here inlines, for loops that are specialised by encoding.
 */
#ifndef RCAP_FORMAT_PCAP_RECORD_H
#define RCAP_FORMAT_PCAP_RECORD_H

#include <stdbool.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/net/packet.h"
#include "base/vector/streaming.h"
#include "format/pcap/options.h"

enum encoding { PCAP_MICRO, PCAP_NANO, PCAPNG_MICRO, PCAPNG_NANO };

enum {
	PCAP_RECORD_HEAD = 16,	 /* seconds, fraction, captured length, wire length */
	PCAPNG_RECORD_HEAD = 28, /* type, size, interface, time high and low, the two lengths */
	PCAPNG_FLAGS_BYTES = 12, /* the epb_flags option, and the end of options */
	RECORD_MAX = PCAPNG_RECORD_HEAD + SNAPLEN_MAX + PCAPNG_FLAGS_BYTES + 4,
	RECORD_SMALL_BYTES = 2 * PACKET_SLACK,
	RECORD_SLACK = PACKET_SLACK, /* record_write() may scribble on this much past its record */
};

static inline enum encoding encoding_for(bool pcapng, bool nano)
{
	if (pcapng)
		return nano ? PCAPNG_NANO : PCAPNG_MICRO;
	return nano ? PCAP_NANO : PCAP_MICRO;
}

static ALWAYS_INLINE bool encoding_is_pcapng(enum encoding encoding)
{
	return encoding == PCAPNG_MICRO || encoding == PCAPNG_NANO;
}

static ALWAYS_INLINE uint64_t encoding_tick_ns(enum encoding encoding)
{
	return encoding == PCAP_NANO || encoding == PCAPNG_NANO ? 1 : NS_PER_US;
}

static ALWAYS_INLINE uint32_t record_size_for(enum encoding encoding, const struct packet *packet,
					      uint32_t caplen)
{
	if (!encoding_is_pcapng(encoding))
		return PCAP_RECORD_HEAD + caplen;
	if (UNLIKELY(packet->option_words))
		return PCAPNG_RECORD_HEAD + ROUND_UP(caplen, 4) + 4U * packet->option_words + 8;
	return PCAPNG_RECORD_HEAD + ROUND_UP(caplen, 4) +
	       (packet->direction ? PCAPNG_FLAGS_BYTES : 0) + 4;
}

_Static_assert(PACKET_SLACK == 64, "a block is one copy64()");

/* Small packets move in whole blocks, which is what both slacks are for. */
static ALWAYS_INLINE void record_copy_data(uint8_t *to, const uint8_t *from, uint32_t bytes)
{
	if (bytes > RECORD_SMALL_BYTES) {
		memcpy(to, from, bytes);
		return;
	}
	copy64(to, from);
	if (bytes > PACKET_SLACK)
		copy64(to + PACKET_SLACK, from + PACKET_SLACK);
}

/* The second in which the last record fell, so that the next needs no division. Starts zeroed. */
struct record_clock {
	uint64_t from_ns;
	uint32_t second;
};

/* Returns where the packet's data goes. */
static ALWAYS_INLINE uint8_t *record_write_head(enum encoding encoding, struct record_clock *clock,
						uint8_t *at, const struct packet *packet,
						uint32_t caplen)
{
	uint64_t ticks = packet->time_ns / encoding_tick_ns(encoding);

	if (!encoding_is_pcapng(encoding)) {
		if (UNLIKELY(packet->time_ns - clock->from_ns >= NS_PER_S))
			*clock = (struct record_clock){ packet->time_ns / NS_PER_S * NS_PER_S,
							(uint32_t)(packet->time_ns / NS_PER_S) };
		store32(at, clock->second);
		store32(at + 4, (uint32_t)(packet->time_ns - clock->from_ns) /
					(uint32_t)encoding_tick_ns(encoding));
		store32_pair(at + 8, caplen, packet->wirelen);
		return at + PCAP_RECORD_HEAD;
	}
	store32(at, PCAPNG_ENHANCED_PACKET);
	store32(at + 4, record_size_for(encoding, packet, caplen));
	store32(at + 8, packet->link);
	store32(at + 12, (uint32_t)(ticks >> 32));
	store32(at + 16, (uint32_t)ticks);
	store32(at + 20, caplen);
	store32(at + 24, packet->wirelen);
	return at + PCAPNG_RECORD_HEAD;
}

/* Writes what follows the data, and returns the record's end. */
static ALWAYS_INLINE uint8_t *record_write_tail(enum encoding encoding, uint8_t *at,
						const struct packet *packet, uint32_t caplen)
{
	if (!encoding_is_pcapng(encoding))
		return at;
	store32(at, 0);
	at += -caplen % 4;
	if (UNLIKELY(packet->option_words)) { /* its flags are among them */
		at = mempcpy(at, packet->data + ROUND_UP(packet->caplen, 4),
			     4 * (size_t)packet->option_words);
		store32(at, 0);
		at += 4;
	} else if (packet->direction) {
		store16(at, EPB_FLAGS);
		store16(at + 2, 4);
		store32(at + 4, packet->direction);
		store32(at + 8, 0);
		at += PCAPNG_FLAGS_BYTES;
	}
	store32(at, record_size_for(encoding, packet, caplen));
	return at + 4;
}

/* Writes record_size_for() bytes, and returns their end. */
static ALWAYS_INLINE uint8_t *record_write(enum encoding encoding, struct record_clock *clock,
					   uint8_t *at, const struct packet *packet,
					   uint32_t caplen)
{
	at = record_write_head(encoding, clock, at, packet, caplen);
	record_copy_data(at, packet->data, caplen);
	return record_write_tail(encoding, at + caplen, packet, caplen);
}

static ALWAYS_INLINE void record_stream_data(struct streamer *stream, const uint8_t *from,
					     uint32_t bytes)
{
	if (bytes > RECORD_SMALL_BYTES) {
		stream_append(stream, from, bytes);
		return;
	}
	record_copy_data(stream_room(stream), from, bytes);
	stream->at += bytes;
}

/* As record_write(), into a stream. For live packets, which have no options. */
static ALWAYS_INLINE void record_stream(struct streamer *stream, enum encoding encoding,
					struct record_clock *clock, const struct packet *packet,
					uint32_t caplen)
{
	if (caplen <= RECORD_SMALL_BYTES) {
		if (caplen > CACHE_LINE)
			stream_prefetch(stream, packet->data + CACHE_LINE);
		stream->at = record_write(encoding, clock, stream_room(stream), packet, caplen);
		return;
	}
	stream->at = record_write_head(encoding, clock, stream_room(stream), packet, caplen);
	stream_append(stream, packet->data, caplen);
	stream->at = record_write_tail(encoding, stream->at, packet, caplen);
}

static inline uint8_t direction_of_flags(uint32_t flags)
{
	return (flags & 3) <= DIRECTION_OUT ? flags & 3 : DIRECTION_ANY;
}

/* The readers below trust the record: they are for those that record_write() made. */

static ALWAYS_INLINE uint32_t record_size(enum encoding encoding, const uint8_t *at)
{
	return encoding_is_pcapng(encoding) ? load32(at + 4) : PCAP_RECORD_HEAD + load32(at + 8);
}

static ALWAYS_INLINE uint64_t record_time_ns(enum encoding encoding, const uint8_t *at)
{
	if (encoding_is_pcapng(encoding))
		return load_ticks(at + 12) * encoding_tick_ns(encoding);
	return load32(at) * NS_PER_S + load32(at + 4) * encoding_tick_ns(encoding);
}

static inline struct packet record_packet(enum encoding encoding, const uint8_t *at)
{
	struct packet packet = { .time_ns = record_time_ns(encoding, at) };
	size_t head = encoding_is_pcapng(encoding) ? PCAPNG_RECORD_HEAD : PCAP_RECORD_HEAD;

	packet.data = at + head;
	packet.caplen = load32(packet.data - 8);
	packet.wirelen = load32(packet.data - 4);
	if (encoding_is_pcapng(encoding)) {
		size_t options = head + ROUND_UP(packet.caplen, 4);
		const uint8_t *flags = option_find(
			at + options, record_size(encoding, at) - 4 - options, EPB_FLAGS);

		packet.link = (uint16_t)load32(at + 8);
		if (flags && load16(flags + 2) == 4)
			packet.direction = direction_of_flags(load32(flags + OPTION_HEAD));
	}
	return packet;
}

#endif
