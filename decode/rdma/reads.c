/*
 * READs. A READ request takes one PSN for each packet of its response, so its span depends on the
 * MTU, which no data packet states. Until the MTU is learned, such a READ stays "open".
 *
 * The responses are a sequence of their own, which belongs to the half that sends them. Nothing
 * acknowledges or NAKs a response: a requester that misses one asks for it again.
 */
#include "base/macros.h"
#include "decode/rdma/state.h"

enum { MTU_MIN = 256, MTU_MAX = 4096 };

static uint32_t span_of(uint32_t bytes, uint32_t mtu)
{
	return bytes ? MIN((bytes - 1) / mtu + 1, PSN_MASK / 2) : 1;
}

static void close_read(struct rdma_half *half, uint32_t mtu)
{
	half->sequence.next = half->roce.open_read_psn + span_of(half->roce.open_read_bytes, mtu);
	half->sequence.has_spans = true;
	half->roce.open_read_bytes = 0;
}

/* With no response to tell the MTU, takes the one that leaves the least gap before `position`. */
static void close_read_before(struct rdma_half *half, uint32_t position)
{
	const struct roce_half *state = &half->roce;
	uint32_t mtu = MTU_MIN;

	while (mtu < MTU_MAX &&
	       position - state->open_read_psn < span_of(state->open_read_bytes, mtu))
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

uint32_t reads_span(const struct rdma_half *half, const struct roce *roce)
{
	return roce->kind == ROCE_READ ? span_of(roce->read_bytes, half->roce.mtu ?: MTU_MAX) : 1;
}

uint32_t reads_furthest_next(const struct rdma_half *half)
{
	const struct roce_half *state = &half->roce;

	return state->open_read_bytes
		       ? state->open_read_psn + span_of(state->open_read_bytes, MTU_MIN)
		       : half->sequence.next;
}

struct responses *reads_responses(struct rdma *rdma, const struct rdma_half *half)
{
	return half && half->key.protocol != RDMA_IWARP && half->roce.responses
		       ? &rdma->responses[half->roce.responses - 1]
		       : NULL;
}

/* If the capture lacks the response too, it was lost on its way to the capture point. */
static void ask_again(struct rdma *rdma, struct rdma_half *half, uint32_t psn)
{
	struct responses *responses = reads_responses(rdma, half_at(rdma, half->peer));
	uint32_t position;

	if (!responses)
		return;
	position = position_of_psn(&responses->sequence, psn);
	if (position == responses->sequence.next && responses->is_inside) {
		responses->sequence.gaps++;
		responses->is_inside = false;
	} else if (!sequence_lose(&responses->sequence, &rdma->sequences, position) &&
		   rdma->now_ns >= half->sequence.last_ns + IDLE_NS) {
		return;
	}
	sequence_refuse(&responses->sequence, position);
	sequence_refuse(&half->sequence, position_of_psn(&half->sequence, psn));
}

void reads_before_request(struct rdma *rdma, struct rdma_half *half, const struct roce *roce,
			  uint32_t position)
{
	struct responses *responses;

	learn_mtu(half, roce);
	if (half->roce.open_read_bytes && !position_before(position, half->sequence.next))
		close_read_before(half, position);
	if (roce->kind == ROCE_READ && position_before(position, half->sequence.next) &&
	    !position_before(position, half->sequence.first))
		ask_again(rdma, half, roce->psn);
	if (roce->kind != ROCE_READ && rdma->response_count &&
	    (responses = reads_responses(rdma, half_at(rdma, half->peer))))
		responses->other_psn = roce->psn;
}

void reads_open(struct rdma_half *half, const struct roce *roce, uint32_t position)
{
	if (half->roce.mtu || roce->read_bytes <= MTU_MIN)
		return;
	half->roce.open_read_psn = position;
	half->roce.open_read_bytes = roce->read_bytes;
}

/* Whether the PSNs that the responses jump over may be those of other requests. */
static bool may_skip(const struct responses *responses, const struct rdma_half *requester)
{
	const struct sequence *sequence = &responses->sequence;

	return !responses->is_inside &&
	       (!requester ||
		!position_before(position_of_psn(sequence, responses->other_psn), sequence->next));
}

static void carry_response(struct rdma *rdma, struct responses *responses,
			   const struct rdma_half *requester, const struct roce *roce)
{
	struct sequence *sequence = &responses->sequence;
	uint32_t position = position_of_psn(sequence, roce->psn);

	if (!sequence->started) {
		/* What it sent before now is not on record, so any of that may be no READ. */
		responses->other_psn = requester ? requester->sequence.last : roce->psn;
	} else if (position_before(sequence->next, position) && may_skip(responses, requester)) {
		sequence->next = position - !roce->starts;
	}
	sequence->goes_back = true;
	if (sequence_carry(sequence, &rdma->sequences, position, 1, rdma->now_ns) == CARRIED_NEW)
		responses->is_inside = !roce->ends;
	sequence_settle(sequence, &rdma->sequences, sequence->next - REUSE_DISTANCE, rdma->now_ns);
}

void reads_follow_response(struct rdma *rdma, struct rdma_half *half, const struct roce *roce)
{
	struct rdma_half *requester = half_at(rdma, half->peer);

	if (!half->roce.responses && rdma->response_count < READ_RESPONDERS_MAX)
		half->roce.responses = ++rdma->response_count;
	if (half->roce.responses)
		carry_response(rdma, reads_responses(rdma, half), requester, roce);
	else
		rdma->totals.responses_unchecked++;
	if (!requester)
		return;
	learn_mtu(requester, roce);
	if (requester->roce.open_read_bytes && roce->starts && roce->ends &&
	    position_of_psn(&requester->sequence, roce->psn) == requester->roce.open_read_psn)
		close_read(requester, MTU_MAX);
}
