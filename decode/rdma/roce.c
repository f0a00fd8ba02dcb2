/* Follows RoCE's requests and responses. */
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

static uint32_t read_span(uint32_t bytes, uint32_t mtu)
{
	return bytes ? MIN((bytes - 1) / mtu + 1, PSN_MASK / 2) : 1;
}

static void close_read(struct flow *flow, uint32_t mtu)
{
	flow->sequence.next = flow->roce.open_read_psn + read_span(flow->roce.open_read_bytes, mtu);
	flow->roce.open_read_bytes = 0;
}

/* With no response to tell the MTU, takes the one that leaves the least gap before `position`. */
static void close_read_before(struct flow *flow, uint32_t position)
{
	const struct roce_flow *state = &flow->roce;
	uint32_t mtu = MTU_MIN;

	while (mtu < MTU_MAX &&
	       position - state->open_read_psn < read_span(state->open_read_bytes, mtu))
		mtu *= 2;
	close_read(flow, mtu);
}

/* Every packet of a message but the last is full. */
static void learn_mtu(struct flow *flow, const struct roce *roce)
{
	uint32_t bytes = roce->payload_bytes;

	if (roce->ends || bytes < MTU_MIN || bytes > MTU_MAX || bytes & (bytes - 1))
		return;
	flow->roce.mtu = (uint16_t)bytes;
	if (flow->roce.open_read_bytes)
		close_read(flow, bytes);
}

/* A requester that asks again for missing READ responses did not get them either. */
static void settle_response_gaps(struct flow *flow, uint32_t position)
{
	struct roce_flow *state = &flow->roce;

	if (!state->response_gaps || position_before(state->response_missing, position))
		return;
	flow->sequence.gaps++;
	flow->sequence.capture_gaps -= state->response_gaps;
	state->response_gaps = 0;
}

static void count_operation(struct flow *flow, const struct roce *roce)
{
	if (roce->ends && roce->kind <= ROCE_ATOMIC && !roce->cm_message)
		flow->operations[OP_SEND + roce->kind - ROCE_SEND]++;
}

static void follow_request(struct rdma *rdma, struct flow *flow, const struct roce *roce)
{
	struct sequence *sequence = &flow->sequence;
	struct roce_flow *state = &flow->roce;
	uint32_t position = position_of_psn(sequence, roce->psn), span = 1;
	enum carried carried;

	learn_mtu(flow, roce);
	if (state->open_read_bytes && !position_before(position, sequence->next))
		close_read_before(flow, position);
	if (roce->kind == ROCE_READ)
		span = read_span(roce->read_bytes, state->mtu ? state->mtu : MTU_MAX);
	carried = sequence_carry(sequence, &rdma->holes, position, span);
	if (carried == CARRIED_NEW && !state->mtu && roce->read_bytes > MTU_MIN) {
		state->open_read_psn = position;
		state->open_read_bytes = roce->read_bytes;
	}
	if (carried == CARRIED_AGAIN) {
		rdma->moment[SERIES_RETRANSMITS]++;
		settle_response_gaps(flow, position);
	} else {
		count_operation(flow, roce);
	}
	if (!is_reliable(roce))
		return;
	if (roce->wants_ack || roce->kind >= ROCE_READ) {
		bool was_timing = sequence->timing;

		sequence_await(sequence, position, rdma->now_ns);
		sequence->timing &= was_timing || carried != CARRIED_AGAIN;
	}
	if (!flow->peer)
		pairing_note_request(rdma, flow, roce);
}

/* A gap inside a response is the capture's, until the requester shows otherwise. */
static void follow_read_response(struct flow *requester, const struct roce *roce, uint32_t position)
{
	struct roce_flow *state = &requester->roce;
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

static void follow_response(struct rdma *rdma, struct flow *requester, const struct roce *roce)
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

static void count_signals(struct rdma *rdma, struct roce_flow *state, const struct roce *roce)
{
	if (roce->kind == ROCE_CNP) {
		state->cnps++;
		rdma->moment[SERIES_CNPS]++;
	} else if (roce->answer == ANSWER_NAK) {
		state->naks[roce_nak(roce)]++;
		rdma->moment[SERIES_NAKS]++;
	} else if (roce->answer == ANSWER_RNR) {
		state->rnr_naks++;
		state->rnr_wait_us += roce_rnr_wait_us(roce);
		rdma->moment[SERIES_NAKS]++;
	}
}

static bool is_reused(const struct rdma *rdma, const struct flow *flow, const struct roce *roce)
{
	const struct sequence *sequence = &flow->sequence;
	uint32_t distance = position_of_psn(sequence, roce->psn) - sequence->next;

	return is_request(roce) && sequence->started &&
	       distance + REUSE_DISTANCE > 2 * REUSE_DISTANCE && !flow->roce.open_read_bytes &&
	       (flow->state >= STATE_CLOSING || rdma->now_ns > flow->last_ns + SILENCE_NS);
}

static struct flow *find_datagrams(struct rdma *rdma, struct flow_key key, const struct roce *roce)
{
	struct flow_key back;
	struct flow *flow;

	key.from = roce->source_qp;
	if ((flow = flow_find(rdma, &key, NULL)))
		return flow;
	back = key_reversed(&key);
	return flow_add(rdma, &key, flow_find(rdma, &back, NULL));
}

/* The one connection between these hosts whose QP the capture cut off its set-up, or NULL. */
static struct flow *find_unnamed(struct rdma *rdma, const struct flow_key *key)
{
	struct flow_key unnamed = *key;
	struct flow *flow;

	unnamed.to = QP_UNKNOWN;
	flow = flow_find(rdma, &unnamed, NULL);
	if (!flow || flow->state != STATE_ESTABLISHED || flow_find(rdma, &unnamed, flow))
		return NULL;
	flow_name(rdma, flow, key->to);
	return flow;
}

static struct flow *find_connected(struct rdma *rdma, const struct flow_key *key,
				   const struct roce *roce)
{
	struct flow *flow = flow_find(rdma, key, NULL), *peer = NULL;

	if (flow && is_reused(rdma, flow, roce)) {
		flow_retire(rdma, flow);
		flow = NULL;
	}
	if (LIKELY(flow && flow->peer))
		return flow;
	if (is_response(roce))
		peer = pairing_find(rdma, key, roce);
	if (flow && peer && peer != flow)
		flow_join(rdma, flow, peer);
	if (!flow && !peer)
		flow = find_unnamed(rdma, key);
	return flow ? flow : flow_add(rdma, key, peer);
}

void roce_follow(struct rdma *rdma, const struct roce *roce, uint32_t bytes)
{
	struct flow_key key = { .to = QP_UNKNOWN, .from = QP_UNKNOWN, .protocol = roce->version };
	struct flow *flow, *counted;

	key_set_addresses(&key, roce->source, roce->destination, roce->address_bytes);
	rdma->totals.opcodes[roce->opcode]++;
	if (roce->cm_message && (flow = cm_follow(rdma, &key, roce))) {
		flow_count_packet(rdma, flow, bytes, roce->congested);
		return;
	}
	key.to = roce->qp;
	flow = roce->transport == TRANSPORT_UD ? find_datagrams(rdma, key, roce)
					       : find_connected(rdma, &key, roce);
	counted = flow_count_packet(rdma, flow, bytes, roce->congested);
	count_signals(rdma, &counted->roce, roce);
	if (!flow || (!is_request(roce) && !is_response(roce)))
		return;
	flow->transport = (uint8_t)roce->transport;
	/* A datagram QP numbers its packets to all destinations together. */
	if (roce->transport == TRANSPORT_UD)
		count_operation(flow, roce);
	else if (is_request(roce))
		follow_request(rdma, flow, roce);
	else if (flow->peer)
		follow_response(rdma, flow_at(rdma, flow->peer), roce);
}

void roce_finish(struct flow *flow)
{
	if (flow->roce.open_read_bytes)
		close_read(flow, MTU_MIN);
}
