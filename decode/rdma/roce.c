/*
 * Follows RoCE's requests and responses. A request advances the sequence of its own half, and a
 * response acknowledges that of its peer.
 */
#include "base/macros.h"
#include "decode/rdma/state.h"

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

static void follow_request(struct rdma *rdma, struct rdma_half *half, const struct roce *roce)
{
	struct sequence *sequence = &half->sequence;
	uint32_t position = position_of_psn(sequence, roce->psn);
	enum carried carried;
	bool may_be_new;

	sequence->goes_back = is_reliable(roce);
	reads_before_request(rdma, half, roce, position);
	carried = sequence_carry(sequence, &rdma->sequences, position, reads_span(half, roce),
				 rdma->now_ns);
	if (carried == CARRIED_NEW) {
		reads_open(half, roce, position);
		if (roce->starts || position == sequence->first)
			half->roce.message_start = position;
	}
	if (carried == CARRIED_AGAIN)
		rdma->interval[SERIES_RETRANSMITS]++;
	else
		roce_count_operation(half->operations, roce);
	if (!is_reliable(roce))
		return;
	if (roce_asks(roce))
		sequence_await(sequence, position, carried);
	may_be_new = UNLIKELY(half->roce.checkpoint) &&
		     restart_follow_request(rdma, half, roce, position);
	if (!half->peer || half->roce.is_guess || may_be_new)
		pairing_note_request(rdma, half, roce);
}

static void acknowledge(struct rdma *rdma, struct rdma_half *requester, const struct roce *roce)
{
	struct sequence *sequence = &requester->sequence;
	uint32_t position = position_of_psn(sequence, roce->psn);
	/* A NAK that is all the evidence for a pair may be a sibling's. A resend will tell. */
	bool is_own = !requester->roce.is_guess || sequence->answered;

	rdma->sees_answers = true;
	sequence_answer(sequence, &rdma->sequences, position + (roce->answer == ANSWER_ACK),
			rdma->now_ns);
	if (roce->answer == ANSWER_ACK)
		return;
	sequence_refuse(sequence, position);
	if (roce->answer != ANSWER_NAK)
		return;
	if (roce_nak(roce) != NAK_SEQUENCE) /* it ends the connection, so no answer is due */
		sequence->waiting = false;
	else if (is_own)
		sequence_lose(sequence, &rdma->sequences, position);
}

static void follow_response(struct rdma *rdma, struct rdma_half *half, const struct roce *roce)
{
	struct rdma_half *requester = half_at(rdma, half->peer);

	restart_note_answer(rdma, half, roce);
	if (roce->kind == ROCE_READ_RESPONSE)
		reads_follow_response(rdma, half, roce);
	if (requester && requester->sequence.started)
		acknowledge(rdma, requester, roce);
}

static void count_signals(struct rdma *rdma, struct roce_signals *state, const struct roce *roce)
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
	struct rdma_half *half = half_find_recent(rdma, key);

	if (is_request(roce) && half) {
		half = restart_check_request(rdma, half, roce);
	} else if (is_response(roce) && is_reliable(roce)) {
		if (half)
			half = restart_check_answer(rdma, half, roce);
		/* Only a READ's first response has the PSN of its request. */
		if (roce->starts && (!half || !half->peer || half->roce.is_guess))
			half = pairing_answer(rdma, key, half, roce);
	}
	return half ?: find_unnamed(rdma, key) ?: half_add(rdma, key, NULL);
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
	count_signals(rdma, &half_extras(rdma, counted)->signals, roce);
	if (!half || (!is_request(roce) && !is_response(roce)))
		return;
	half->transport = (uint8_t)roce->transport;
	/*
	 * A datagram QP numbers its packets to all destinations together, and a DC target takes
	 * packets from many senders. So their PSNs say nothing.
	 */
	if (roce->transport == TRANSPORT_UD || roce->transport == TRANSPORT_DC)
		roce_count_operation(half->operations, roce);
	else if (is_request(roce))
		follow_request(rdma, half, roce);
	else
		follow_response(rdma, half, roce);
}
