/*
 * Finds QPs that were set up anew under their old numbers, as when a job restarts.
 *
 * Their first packets look like a resend or a gap. What tells them apart comes with the answer,
 * whose message sequence number (MSN) has started again. So a jump that could be a restart gets a
 * checkpoint, and the packets after it are followed twice: as the old connection's, and as a new
 * one's. The answer says which to keep.
 */
#include <string.h>

#include "base/macros.h"
#include "decode/rdma/state.h"

/* More than twice the 4.29 s after which NCCL sends again. */
#define LONG_SILENCE_NS (10 * NS_PER_S)

enum {
	/* Messages that a sender has in flight, and so may send again: as a rule, and at most. */
	IN_FLIGHT_USUAL = 8,
	IN_FLIGHT_MAX = 1024,
	FIRST_MSN_MAX = 16, /* in the first answer of a QP, which may cover several messages */
	JUMP_FAR = 4096, /* PSNs; reordering seldom makes such a jump, and a checkpoint is dear */
	TICK_SHIFT = 16,
};

static struct checkpoint *checkpoint_of(struct rdma *rdma, const struct rdma_half *half)
{
	return half && half->roce.checkpoint ? &rdma->checkpoints[half->roce.checkpoint - 1] : NULL;
}

static uint64_t messages_in(const uint64_t operations[OP_KINDS])
{
	return operations[OP_SEND] + operations[OP_WRITE] + operations[OP_READ] +
	       operations[OP_ATOMIC];
}

static void checkpoint_drop(struct rdma *rdma, struct rdma_half *half)
{
	struct checkpoint *checkpoint = checkpoint_of(rdma, half);

	if (!checkpoint)
		return;
	sequence_drop_holes(&checkpoint->fresh, &rdma->sequences, 0);
	checkpoint->half = half->roce.checkpoint = 0;
}

/* It takes the place of the oldest. */
static void checkpoint_take(struct rdma *rdma, struct rdma_half *half)
{
	uint32_t index = rdma->checkpoint_count++ % CHECKPOINTS;
	struct checkpoint *checkpoint = &rdma->checkpoints[index];

	checkpoint_drop(rdma, half);
	checkpoint_drop(rdma, half_at(rdma, checkpoint->half));
	*checkpoint = (struct checkpoint){
		.half = half_number(rdma, half),
		.time_ns = rdma->now_ns,
		.ecn_ce = half_extras(rdma, half)->ecn_ce,
		.before = *half,
		.fresh = { .goes_back = true },
	};
	half->roce.checkpoint = (uint16_t)(index + 1);
}

static void timeline_take_back(struct rdma_timeline *timeline, uint64_t since_ns, uint64_t repeats)
{
	uint64_t i = (since_ns - MIN(since_ns, timeline->start_ns)) >> timeline->shift;

	for (; repeats && i < timeline->count; i++) {
		uint64_t taken = MIN(repeats, timeline->intervals[i][SERIES_RETRANSMITS]);

		timeline->intervals[i][SERIES_RETRANSMITS] -= taken;
		repeats -= taken;
	}
}

/* Moves all that came since the checkpoint to the successor. */
static void hand_over(struct rdma *rdma, struct rdma_half *half, struct rdma_half *successor)
{
	struct checkpoint *checkpoint = checkpoint_of(rdma, half);
	const struct rdma_half *before = &checkpoint->before;
	uint64_t repeats = half->sequence.repeats - before->sequence.repeats;
	struct hole_set holes;

	successor->first_ns = checkpoint->time_ns;
	successor->last_ns = half->last_ns;
	successor->packets = half->packets - before->packets;
	successor->bytes = half->bytes - before->bytes;
	half_extras(rdma, successor)->ecn_ce = half_extras(rdma, half)->ecn_ce - checkpoint->ecn_ce;
	successor->transport = half->transport;
	successor->roce.mtu = half->roce.mtu;
	successor->sequence = checkpoint->fresh;
	memcpy(successor->operations, checkpoint->operations, sizeof(half->operations));
	checkpoint->half = half->roce.checkpoint = 0;

	timeline_take_back(&rdma->timeline, checkpoint->time_ns,
			   repeats - MIN(repeats, checkpoint->fresh.repeats));
	sequence_drop_holes(&half->sequence, &rdma->sequences, checkpoint->time_ns);
	holes = half->sequence.holes;
	half->sequence = before->sequence;
	half->sequence.holes = holes;
	half->last_ns = before->last_ns;
	half->packets = before->packets;
	half->bytes = before->bytes;
	half_extras(rdma, half)->ecn_ce = checkpoint->ecn_ce;
	memcpy(half->operations, before->operations, sizeof(half->operations));
}

static struct rdma_half *succeed(struct rdma *rdma, struct rdma_half *half)
{
	struct rdma_half *successor = half_add(rdma, &half->key, NULL);

	if (successor && half->roce.checkpoint)
		hand_over(rdma, half, successor);
	if (successor)
		successor->roce.is_restarted = true;
	checkpoint_drop(rdma, half);
	return successor;
}

/* The new halves are paired afresh, since the QPs may have other partners now. */
static struct rdma_half *restart(struct rdma *rdma, struct rdma_half *half)
{
	struct rdma_half *peer = half_at(rdma, half->peer);

	half_retire(rdma, half);
	if (checkpoint_of(rdma, peer))
		succeed(rdma, peer);
	return succeed(rdma, half);
}

/* What a request alone can show, so that it holds where no answers are captured. */
static bool is_new_start(const struct rdma *rdma, const struct rdma_half *half,
			 const struct roce *roce, uint32_t position)
{
	const struct sequence *sequence = &half->sequence;
	uint64_t silence_ns = rdma->now_ns - MIN(rdma->now_ns, half->last_ns);
	uint64_t in_flight = silence_ns >= LONG_SILENCE_NS ? IN_FLIGHT_USUAL : IN_FLIGHT_MAX;
	bool is_far = position - sequence->next + REUSE_DISTANCE > 2 * REUSE_DISTANCE &&
		      !half->roce.open_read_bytes;

	if (silence_ns <= SILENCE_NS)
		return is_far && half->state >= STATE_CLOSING;
	if (is_far)
		return true;
	/* Going back to PSN 0 over more than can have been in flight. */
	return !roce->psn && position_before(position, sequence->next) &&
	       ((!position_before(sequence->first, position) &&
		 messages_in(half->operations) > in_flight) ||
		position_before(position + IN_FLIGHT_MAX, sequence->first));
}

struct rdma_half *restart_check_request(struct rdma *rdma, struct rdma_half *half,
					const struct roce *roce)
{
	const struct sequence *sequence = &half->sequence;
	const struct checkpoint *checkpoint;
	uint32_t position = position_of_psn(sequence, roce->psn);
	bool is_idle, is_acked;

	if (LIKELY(position == sequence->next) || !sequence->started)
		return half;
	checkpoint = checkpoint_of(rdma, half);
	is_idle = rdma->now_ns >= sequence->last_ns + IDLE_NS;
	is_acked = (sequence->answered || sequence->heard) &&
		   position_before(position, sequence->acked);
	if (checkpoint && (!is_idle || position - checkpoint->fresh.first <=
					       checkpoint->fresh.next - checkpoint->fresh.first))
		return half;
	if (is_new_start(rdma, half, roce, position)) {
		checkpoint_drop(rdma, half);
		return restart(rdma, half);
	}
	if (sequence->goes_back &&
	    (is_idle || is_acked || position - sequence->next + JUMP_FAR > 2 * JUMP_FAR))
		checkpoint_take(rdma, half);
	return half;
}

bool restart_follow_request(struct rdma *rdma, struct rdma_half *half, const struct roce *roce,
			    uint32_t position)
{
	struct checkpoint *checkpoint = checkpoint_of(rdma, half);
	enum carried carried;

	if (LIKELY(!checkpoint))
		return false;
	if (checkpoint->fresh.next - checkpoint->fresh.first > REUSE_DISTANCE) {
		checkpoint_drop(rdma, half); /* no answer is coming */
		return false;
	}
	carried = sequence_carry(&checkpoint->fresh, &rdma->sequences, position,
				 reads_span(half, roce), rdma->now_ns);
	if (carried != CARRIED_AGAIN)
		roce_count_operation(checkpoint->operations, roce);
	if (roce_asks(roce))
		sequence_await(&checkpoint->fresh, position, carried);
	return true;
}

/* Whether this can be the first answer to a connection that began at the checkpoint. */
static bool fits(const struct checkpoint *checkpoint, const struct roce *roce)
{
	const struct sequence *fresh = &checkpoint->fresh;
	uint32_t position = position_of_psn(fresh, roce->psn);

	return roce->msn <= messages_in(checkpoint->operations) + fresh->holes.count &&
	       (sequence_covers(fresh, position) || roce->answer == ANSWER_NAK);
}

/* How far the MSN has gone back. Wrapping past its 24 bits is going forward. */
static uint32_t msn_fall(const struct roce_half *state, const struct roce *roce)
{
	return roce->msn < state->msn && ((roce->msn - state->msn) & PSN_MASK) > REUSE_DISTANCE
		       ? state->msn - roce->msn
		       : 0;
}

/* Packets that were all acknowledged before complete no further message when they are resent. */
static bool completes_repeats(const struct checkpoint *checkpoint, const struct roce_half *state,
			      const struct roce *roce)
{
	const struct sequence *old = &checkpoint->before.sequence;

	return roce->kind == ROCE_ACK && roce->msn > state->msn && old->acked == old->next &&
	       position_before(position_of_psn(old, roce->psn), old->acked);
}

void restart_note_answer(const struct rdma *rdma, struct rdma_half *half, const struct roce *roce)
{
	if (!roce->has_msn)
		return;
	half->roce.has_msn = true;
	half->roce.msn = roce->msn;
	half->roce.answered_tick = (uint32_t)(rdma->now_ns >> TICK_SHIFT);
}

static uint64_t since_answer_ns(const struct rdma *rdma, const struct rdma_half *half)
{
	int32_t ticks =
		(int32_t)((uint32_t)(rdma->now_ns >> TICK_SHIFT) - half->roce.answered_tick);

	return (uint64_t)MAX(ticks, 0) << TICK_SHIFT;
}

struct rdma_half *restart_check_answer(struct rdma *rdma, struct rdma_half *half,
				       const struct roce *roce)
{
	struct rdma_half *requester = half_at(rdma, half->peer);
	const struct checkpoint *checkpoint = checkpoint_of(rdma, requester);
	uint32_t fall = msn_fall(&half->roce, roce);
	bool is_new;

	if (LIKELY(!fall && !checkpoint) || !roce->has_msn)
		return half;
	if (checkpoint)
		is_new = fall > IN_FLIGHT_MAX ||
			 (half->roce.has_msn && fits(checkpoint, roce) &&
			  (fall || completes_repeats(checkpoint, &half->roce, roce)));
	else /* answers that overtake each other are close in time */
		is_new = (fall > IN_FLIGHT_MAX || roce->msn <= FIRST_MSN_MAX) &&
			 since_answer_ns(rdma, half) >= (requester ? SILENCE_NS : IDLE_NS);
	if (is_new)
		return restart(rdma, half);
	checkpoint_drop(rdma, requester);
	return half;
}

struct rdma_half *restart_check_candidate(struct rdma *rdma, struct rdma_half *half,
					  const struct rdma_half *responder,
					  const struct roce *roce)
{
	const struct checkpoint *checkpoint = checkpoint_of(rdma, half);
	const struct sequence *old;

	if (!checkpoint || !roce->has_msn)
		return half;
	old = &checkpoint->before.sequence;
	if (!fits(checkpoint, roce)) {
		if (!half->peer && roce->msn > IN_FLIGHT_MAX)
			checkpoint_drop(rdma, half);
		return half;
	}
	if (responder && responder->roce.has_msn)
		return half;
	/* A QP that has never answered before does so to packets that were answered long ago. */
	if ((responder && responder->roce.is_restarted) ||
	    (position_before(checkpoint->fresh.first, old->acked) &&
	     (old->answered || checkpoint->time_ns > old->last_ns + SILENCE_NS)))
		return restart(rdma, half);
	return half;
}
