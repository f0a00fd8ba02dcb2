/*
 * Follows iWARP, laid out as in the Linux SoftiWARP driver's iwarp.h. After the MPA handshake a TCP
 * stream is a chain of FPDUs: a length, the DDP and RDMAP headers, data, padding and a CRC.
 */
#include <netinet/tcp.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "decode/rdma/state.h"

enum { MPA_KEY_BYTES = 16, MPA_HEADER = 20, MPA_MARKERS = 0x80, MPA_REJECT = 0x20 };
enum { MARKER_BYTES = 4, MARKER_PERIOD = 512, BETWEEN_MARKERS = MARKER_PERIOD - MARKER_BYTES };
enum { CONTROL_BYTES = 4, DDP_TAGGED = 0x80, DDP_LAST = 0x40, CRC_BYTES = 4 };
enum { TAGGED_HEADER = 14, UNTAGGED_HEADER = 18 };

enum {
	RDMAP_WRITE,
	RDMAP_READ_REQUEST,
	RDMAP_READ_RESPONSE,
	RDMAP_TERMINATE = 7,
	RDMAP_ATOMIC_REQUEST = 10, /* SoftiWARP lacks these two; they are as in Wireshark */
	RDMAP_ATOMIC_RESPONSE,
};

struct segment {
	struct half_key key;
	uint32_t start, ack;
	uint8_t flags;
	struct slice data;
};

static enum flaw parse_segment(struct segment *segment, const struct headers *headers)
{
	const struct slice *tcp = &headers->rest;
	enum flaw flaw = slice_check(tcp, TCP_BYTES);
	uint32_t header_bytes;

	if (flaw)
		return flaw;
	header_bytes = (tcp->data[12] >> 4) * 4U;
	if (header_bytes < TCP_BYTES || header_bytes > tcp->length)
		return FLAW_MALFORMED;
	*segment = (struct segment){
		.key = { .from = load_be16(tcp->data),
			 .to = load_be16(tcp->data + 2),
			 .protocol = RDMA_IWARP },
		.start = load_be32(tcp->data + 4),
		.ack = load_be32(tcp->data + 8),
		.flags = tcp->data[13],
		.data = slice_after(*tcp, header_bytes),
	};
	key_set_addresses(&segment->key, headers->source, headers->destination,
			  headers->ip_version == 4 ? 4 : 16);
	return FLAW_NONE;
}

static bool starts_with_key(const struct slice *data, const char *key)
{
	return data->captured >= MPA_HEADER && !memcmp(data->data, key, MPA_KEY_BYTES);
}

static bool is_reply(const struct slice *data)
{
	return starts_with_key(data, "MPA ID Rep Frame");
}

static bool is_handshake(const struct slice *data)
{
	return starts_with_key(data, "MPA ID Req Frame") || is_reply(data);
}

/*
 * The stream's offsets count from the end of the handshake's private data. That may come in a later
 * segment, so the offset can start below zero.
 */
static void follow_handshake(struct rdma *rdma, struct rdma_half *half, const struct slice *data)
{
	uint8_t flags = data->data[MPA_KEY_BYTES];

	half->iwarp.streaming = true;
	half->iwarp.offset = (uint64_t)data->length - MPA_HEADER - load_be16(data->data + 18);
	half_at(rdma, half->peer)->iwarp.markers = flags & MPA_MARKERS;
	if (!is_reply(data))
		half_set_state(rdma, half, STATE_CONNECTING, 0);
	else
		half_set_state(rdma, half, flags & MPA_REJECT ? STATE_REJECTED : STATE_ESTABLISHED,
			       0);
}

static bool is_plausible(const uint8_t *head)
{
	unsigned opcode = head[3] & 0xf;
	bool tagged = head[2] & DDP_TAGGED;

	return (head[2] & 0x3f) == 1 && (head[3] & 0xf0) == 0x40 && /* both are version 1 */
	       opcode <= RDMAP_ATOMIC_RESPONSE &&
	       tagged == (opcode == RDMAP_WRITE || opcode == RDMAP_READ_RESPONSE) &&
	       load_be16(head) >= (tagged ? TAGGED_HEADER : UNTAGGED_HEADER);
}

static void count_fpdu(struct rdma *rdma, struct rdma_half *half, const uint8_t *head)
{
	unsigned opcode = head[3] & 0xf;

	rdma->totals.rdmap_opcodes[opcode]++;
	if (opcode == RDMAP_TERMINATE) {
		rdma->totals.terminations++;
		half_set_state(rdma, half, STATE_TERMINATED, load_be16(head + 2 + UNTAGGED_HEADER));
	} else if (!(head[2] & DDP_LAST)) {
		return;
	} else if (opcode == RDMAP_WRITE) {
		half->operations[OP_WRITE]++;
	} else if (opcode == RDMAP_READ_REQUEST) {
		half->operations[OP_READ]++;
	} else if (opcode == RDMAP_ATOMIC_REQUEST) {
		half->operations[OP_ATOMIC]++;
	} else if (opcode > RDMAP_READ_RESPONSE && opcode < RDMAP_TERMINATE) {
		half->operations[OP_SEND]++;
	}
}

static unsigned head_bytes_needed(const struct fpdu_cursor *cursor)
{
	bool terminates =
		cursor->head_bytes >= CONTROL_BYTES && (cursor->head[3] & 0xf) == RDMAP_TERMINATE;

	return terminates ? FPDU_HEAD_BYTES : CONTROL_BYTES;
}

/*
 * Reads the heads of the FPDUs that start in this data, which lies at `offset` in the stream. It
 * goes a byte at a time, because a head may be split by a marker or between segments. Returns false
 * if it loses the chain.
 */
static bool walk(struct rdma *rdma, struct rdma_half *half, struct fpdu_cursor *cursor,
		 const struct slice *data, uint64_t offset)
{
	for (;;) {
		uint64_t wanted = cursor->offset + cursor->head_bytes;
		int64_t at;

		if (half->iwarp.markers)
			wanted += (wanted / BETWEEN_MARKERS + 1) * MARKER_BYTES;
		at = (int64_t)(wanted - offset);
		if (at >= data->length)
			return true;
		if (at < 0 || at >= data->captured)
			return false;
		cursor->head[cursor->head_bytes++] = data->data[at];
		if (cursor->head_bytes == CONTROL_BYTES && !is_plausible(cursor->head))
			return false;
		if (cursor->head_bytes < head_bytes_needed(cursor))
			continue;
		count_fpdu(rdma, half, cursor->head);
		cursor->offset += ROUND_UP(2U + load_be16(cursor->head), 4) + CRC_BYTES;
		cursor->head_bytes = 0;
	}
}

/* Senders try to start each segment with an FPDU, which is how a lost chain is found again. */
static struct fpdu_cursor cursor_at(const struct rdma_half *half, uint64_t offset)
{
	uint64_t markers = half->iwarp.markers ? (offset + MARKER_PERIOD - 1) / MARKER_PERIOD : 0;

	return (struct fpdu_cursor){ .offset = offset - markers * MARKER_BYTES };
}

static void read_stream(struct rdma *rdma, struct rdma_half *half, const struct slice *data,
			uint64_t offset, bool after_gap)
{
	struct fpdu_cursor *cursor = &half_extras(rdma, half)->cursor;

	if (cursor->lost || (after_gap && cursor->offset < cursor_at(half, offset).offset))
		*cursor = cursor_at(half, offset);
	cursor->lost = !walk(rdma, half, cursor, data, offset);
	rdma->totals.iwarp_unread += cursor->lost;
}

static void follow_data(struct rdma *rdma, struct rdma_half *half, const struct segment *segment)
{
	struct sequence *sequence = &half->sequence;
	struct iwarp_half *state = &half->iwarp;
	const struct slice *data = &segment->data;
	uint32_t next = sequence->started ? sequence->next : segment->start;
	uint64_t offset = state->offset + (uint64_t)(int64_t)(int32_t)(segment->start - next);
	enum carried carried = sequence_carry(sequence, &rdma->sequences, segment->start,
					      data->length, rdma->now_ns);

	state->offset += sequence->next - next;
	if (carried == CARRIED_AGAIN)
		rdma->interval[SERIES_RETRANSMITS]++;
	else
		sequence_await(sequence, segment->start + data->length - 1, carried);
	if (!state->streaming && is_handshake(data)) {
		follow_handshake(rdma, half, data);
		offset = state->offset - data->length;
	} else if (!state->streaming) { /* its part of the handshake was missed */
		state->streaming = half_extras(rdma, half)->cursor.lost = true;
	}
	if (sequence->next != next) {
		read_stream(rdma, half, data, offset, position_before(next, segment->start));
	} else if (carried == CARRIED_LATE) {
		struct fpdu_cursor alone = cursor_at(half, offset);

		rdma->totals.iwarp_unread += !walk(rdma, half, &alone, data, offset);
	}
}

/* Some stacks put one byte into the probe, at the last position that was acknowledged. */
static bool is_keep_alive(const struct sequence *sequence, const struct segment *segment)
{
	return segment->data.length == 1 && sequence->answered &&
	       sequence->acked == sequence->next && segment->start + 1 == sequence->next;
}

static void follow_flags(struct rdma *rdma, struct rdma_half *half, const struct segment *segment)
{
	struct rdma_half *peer = half_at(rdma, half->peer);
	uint32_t ack = segment->ack;

	/* A FIN takes a sequence number, but is no data. */
	if (peer->iwarp.finished && ack == peer->sequence.next + 1)
		ack--;
	if (segment->flags & TH_ACK)
		sequence_answer(&peer->sequence, &rdma->sequences, ack, rdma->now_ns);
	half->iwarp.finished |= segment->flags & TH_FIN;
	if (segment->flags & TH_RST && half->state < STATE_CLOSING)
		half_set_state(rdma, half, STATE_RESET, 0);
	else if (segment->flags & TH_FIN)
		half_set_state(rdma, half, peer->iwarp.finished ? STATE_CLOSED : STATE_CLOSING, 0);
}

enum flaw iwarp_follow(struct rdma *rdma, const struct headers *headers, uint32_t bytes)
{
	struct segment segment;
	enum flaw flaw = parse_segment(&segment, headers);
	struct rdma_half *half;

	if (flaw)
		return flaw;
	half = half_find(rdma, &segment.key, NULL);
	if (half && segment.flags & TH_SYN) {
		half_retire(rdma, half);
		half = NULL;
	}
	if (!half && !is_handshake(&segment.data)) {
		rdma->totals.other++;
		return FLAW_NONE;
	}
	if (!half)
		half = half_add_pair(rdma, &segment.key);
	rdma->totals.iwarp++;
	half_count_packet(rdma, half, bytes, headers->ecn == ECN_CE);
	if (!half)
		return FLAW_NONE;
	if (segment.data.length && !is_keep_alive(&half->sequence, &segment))
		follow_data(rdma, half, &segment);
	follow_flags(rdma, half, &segment);
	return FLAW_NONE;
}
