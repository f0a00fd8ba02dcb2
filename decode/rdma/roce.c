/*
 * Follows RoCE's requests and responses. A request advances the sequence of its own half, and a
 * response acknowledges that of its peer.
 *
 * A READ request takes one PSN for each packet of its response, so its span depends on the MTU,
 * which no data packet states. Until the MTU is learned, such a READ stays "open".
 */
#include "base/macros.h"
#include "decode/rdma/state.h"

enum {
	MTU_MIN = 256,
	MTU_MAX = 4096,
	/* After a silence, a PSN this far from the last one means that the QP was set up anew. */
	REUSE_DISTANCE = 1 << 16,
};

static bool is_request(const struct roce *roce)
{
	return roce->kind >= ROCE_SEND && roce->kind <= ROCE_FLUSH;
}

static bool is_response(const struct roce *roce)
{
	return roce->kind >= ROCE_READ_RESPONSE && roce->kind <= ROCE_ATOMIC_ACK;
}

static bool is_reliable(const struct roce *roce)
{
	return roce->transport == TRANSPORT_RC || roce->transport == TRANSPORT_XRC;
}

/* How many PSNs a READ of this size takes. */
static uint32_t read_span(uint32_t bytes, uint32_t mtu)
{
	return bytes ? MIN((bytes - 1) / mtu + 1, PSN_MASK / 2) : 1;
}

static void close_read(struct rdma_half *half, uint32_t mtu)
{
	half->sequence.next = half->roce.open_read_psn + read_span(half->roce.open_read_bytes, mtu);
	half->roce.open_read_bytes = 0;
}

/* With no response to tell the MTU, takes the one that leaves the least gap before `position`. */
static void close_read_before(struct rdma_half *half, uint32_t position)
{
	const struct roce_half *state = &half->roce;
	uint32_t mtu = MTU_MIN;

	while (mtu < MTU_MAX &&
	       position - state->open_read_psn < read_span(state->open_read_bytes, mtu))
		mtu *= 2;
	close_read(half, mtu);
}

/* Every packet of a message but the last is full, so its payload is the MTU. */
static void learn_mtu(struct rdma_half *half, const struct roce *roce)
{
	uint32_t bytes = roce->payload_bytes;

	if (roce->ends || bytes < MTU_MIN || bytes > MTU_MAX || bytes & (bytes - 1))
		return;
	half->roce.mtu = (uint16_t)bytes;
	if (half->roce.open_read_bytes)
		close_read(half, bytes);
}

/*
 * If the requester asks again for READ responses that the capture lacks, it did not get them
 * either. So that gap was the fabric's.
 */
static void settle_response_gaps(struct rdma_half *half, uint32_t position)
{
	struct roce_half *state = &half->roce;

	if (!state->response_gaps || position_before(state->response_missing, position))
		return;
	half->sequence.gaps++;
	half->sequence.capture_gaps -= state->response_gaps;
	state->response_gaps = 0;
}

static void count_operation(struct rdma_half *half, const struct roce *roce)
{
	if (roce->ends && roce->kind <= ROCE_ATOMIC && !roce->cm_message)
		half->operations[OP_SEND + roce->kind - ROCE_SEND]++;
}

static void follow_request(struct rdma *rdma, struct rdma_half *half, const struct roce *roce)
{
	struct sequence *sequence = &half->sequence;
	struct roce_half *state = &half->roce;
	uint32_t position = position_of_psn(sequence, roce->psn), span = 1;
	enum carried carried;

	learn_mtu(half, roce);
	if (state->open_read_bytes && !position_before(position, sequence->next))
		close_read_before(half, position);
	if (roce->kind == ROCE_READ)
		span = read_span(roce->read_bytes, state->mtu ? state->mtu : MTU_MAX);
	carried = sequence_carry(sequence, &rdma->holes, position, span);
	if (carried == CARRIED_NEW && !state->mtu && roce->read_bytes > MTU_MIN) {
		state->open_read_psn = position;
		state->open_read_bytes = roce->read_bytes;
	}
	if (carried == CARRIED_AGAIN) {
		rdma->interval[SERIES_RETRANSMITS]++;
		settle_response_gaps(half, position);
	} else {
		count_operation(half, roce);
	}
	if (!is_reliable(roce))
		return;
	if (roce->wants_ack || roce->kind >= ROCE_READ) {
		bool was_timing = sequence->timing;

		sequence_await(sequence, position, rdma->now_ns);
		sequence->timing &= was_timing || carried != CARRIED_AGAIN;
	}
	if (!half->peer)
		pairing_note_request(rdma, half, roce);
}

/* A gap inside a response is the capture's, until the requester shows otherwise. */
static void follow_read_response(struct rdma_half *requester, const struct roce *roce,
				 uint32_t position)
{
	struct roce_half *state = &requester->roce;
	uint32_t due = state->inside_response ? state->response_due : position - !roce->starts;

	if (position_before(due, position) && requester->sequence.answered) {
		if (!state->response_gaps || position - state->response_missing > REUSE_DISTANCE) {
			state->response_missing = due;
			state->response_gaps = 0;
		}
		state->response_gaps++;
		requester->sequence.capture_gaps++;
	}
	state->inside_response = !roce->ends;
	state->response_due = position + 1;
	learn_mtu(requester, roce);
	if (state->open_read_bytes && roce->starts && roce->ends &&
	    position == state->open_read_psn)
		close_read(requester, MTU_MAX);
}

static void follow_response(struct rdma *rdma, struct rdma_half *requester, const struct roce *roce)
{
	struct sequence *sequence = &requester->sequence;
	uint32_t position = position_of_psn(sequence, roce->psn);
	bool refused = roce->answer != ANSWER_ACK;

	if (!sequence->started)
		return;
	if (roce->kind == ROCE_READ_RESPONSE)
		follow_read_response(requester, roce, position);
	sequence_answer(sequence, &rdma->holes, position + !refused, refused, rdma->now_ns);
	/* The other NAKs end the connection, so no further answer is due. */
	if (roce->answer == ANSWER_NAK && roce_nak(roce) != NAK_SEQUENCE)
		sequence->waiting = false;
}

static void count_signals(struct rdma *rdma, struct roce_half *state, const struct roce *roce)
{
	if (roce->kind == ROCE_CNP) {
		state->cnps++;
		rdma->interval[SERIES_CNPS]++;
	} else if (roce->answer == ANSWER_NAK) {
		state->naks[roce_nak(roce)]++;
		rdma->interval[SERIES_NAKS]++;
	} else if (roce->answer == ANSWER_RNR) {
		state->rnr_naks++;
		state->rnr_wait_us += roce_rnr_wait_us(roce);
		rdma->interval[SERIES_NAKS]++;
	}
}

static bool is_reused(const struct rdma *rdma, const struct rdma_half *half,
		      const struct roce *roce)
{
	const struct sequence *sequence = &half->sequence;
	uint32_t distance = position_of_psn(sequence, roce->psn) - sequence->next;

	return is_request(roce) && sequence->started &&
	       distance + REUSE_DISTANCE > 2 * REUSE_DISTANCE && !half->roce.open_read_bytes &&
	       (half->state >= STATE_CLOSING || rdma->now_ns > half->last_ns + SILENCE_NS);
}

static struct rdma_half *find_datagrams(struct rdma *rdma, struct half_key key,
					const struct roce *roce)
{
	struct half_key back;
	struct rdma_half *half;

	key.from = roce->source_qp;
	if ((half = half_find(rdma, &key, NULL)))
		return half;
	back = key_reversed(&key);
	return half_add(rdma, &key, half_find(rdma, &back, NULL));
}

/*
 * A header-only capture cuts the QP off the set-up messages. If exactly one established half
 * between these hosts lacks its QP, this packet supplies it. Otherwise NULL.
 */
static struct rdma_half *find_unnamed(struct rdma *rdma, const struct half_key *key)
{
	struct half_key unnamed = *key;
	struct rdma_half *half;

	unnamed.to = QP_UNKNOWN;
	half = half_find(rdma, &unnamed, NULL);
	if (!half || half->state != STATE_ESTABLISHED || half_find(rdma, &unnamed, half))
		return NULL;
	half_name(rdma, half, key->to);
	return half;
}

static struct rdma_half *find_connected(struct rdma *rdma, const struct half_key *key,
					const struct roce *roce)
{
	struct rdma_half *half = half_find(rdma, key, NULL), *peer = NULL;

	if (half && is_reused(rdma, half, roce)) {
		half_retire(rdma, half);
		half = NULL;
	}
	if (LIKELY(half && half->peer))
		return half;
	if (is_response(roce))
		peer = pairing_find(rdma, key, roce);
	if (half && peer && peer != half)
		half_join(rdma, half, peer);
	if (!half && !peer)
		half = find_unnamed(rdma, key);
	return half ? half : half_add(rdma, key, peer);
}

void roce_follow(struct rdma *rdma, const struct roce *roce, uint32_t bytes)
{
	struct half_key key = { .to = QP_UNKNOWN, .from = QP_UNKNOWN, .protocol = roce->version };
	struct rdma_half *half, *counted;

	key_set_addresses(&key, roce->source, roce->destination, roce->address_bytes);
	rdma->totals.opcodes[roce->opcode]++;
	if (roce->cm_message && (half = cm_follow(rdma, &key, roce))) {
		half_count_packet(rdma, half, bytes, roce->congested);
		return;
	}
	key.to = roce->qp;
	half = roce->transport == TRANSPORT_UD ? find_datagrams(rdma, key, roce)
					       : find_connected(rdma, &key, roce);
	counted = half_count_packet(rdma, half, bytes, roce->congested);
	count_signals(rdma, &counted->roce, roce);
	if (!half || (!is_request(roce) && !is_response(roce)))
		return;
	half->transport = (uint8_t)roce->transport;
	/* A datagram QP numbers its packets to all destinations together. */
	if (roce->transport == TRANSPORT_UD)
		count_operation(half, roce);
	else if (is_request(roce))
		follow_request(rdma, half, roce);
	else if (half->peer)
		follow_response(rdma, half_at(rdma, half->peer), roce);
}

void roce_finish(struct rdma_half *half)
{
	if (half->roce.open_read_bytes)
		close_read(half, MTU_MIN);
}
