/*
 * Judges what is still open when the capture ends: holes that nothing has filled, and requests that
 * nothing has answered. Either may be the fault of the fabric or of the capture, or only be in
 * flight. A loss that the capture states excuses as many packets as it counts, and no more.
 */
#include "base/macros.h"
#include "decode/rdma/state.h"

/* By now a requester that had no answer would have sent again: NCCL does after 4.29 s. */
#define RETRY_DUE_NS (5 * NS_PER_S)

/* One retry may be the answer to a NAK, or to a single loss. */
enum { RETRIES_UNANSWERED = 2 };
/* A capture that has missed this many packets unawares may well have missed an answer. */
enum { MISSED_MANY = 16 };

enum cause { CAUSE_NONE, CAUSE_FABRIC, CAUSE_CAPTURE, CAUSE_UNKNOWN };

struct judge {
	struct rdma *rdma;
	uint64_t missed; /* packets that the capture is shown to lack */
	bool hides_loss; /* that is more than it states */
};

/* A responder drops all that follows a lost packet, so the sender cannot have got much further. */
static bool went_on(const struct rdma *rdma, const struct rdma_half *half,
		    const struct sequence_hole *hole)
{
	const struct sequence *sequence = &half->sequence;

	/* Where answers are seen, one is still due until then. */
	uint64_t due_ns =
		sequence->answered || sequence->heard ? IDLE_NS + 2 * sequence->delay_max_ns : 0;

	/* The same goes for a QP's first answer, if others have had theirs. */
	if (rdma->sees_answers && rdma->end_ns < hole->after_ns + IDLE_NS)
		return false;
	return position_before(hole->end, half->roce.message_start) &&
	       sequence->last_ns >= hole->after_ns + due_ns;
}

static enum cause cause_of(const struct rdma *rdma, const struct rdma_half *half,
			   const struct sequence *sequence, const struct sequence_hole *hole)
{
	bool may_be_late = rdma->end_ns < hole->after_ns + sequence_lateness_ns(&rdma->sequences);
	bool is_acked = !position_before(sequence->acked, hole->end);

	if (sequence_predates(&rdma->sequences, hole))
		return CAUSE_NONE;
	if (is_acked && sequence->answered)
		return CAUSE_CAPTURE;
	if (hole->kind == HOLE_LOST)
		return CAUSE_NONE;
	if (!sequence->goes_back)
		return CAUSE_UNKNOWN;
	if (sequence->is_refused && sequence->refused - hole->start < hole->end - hole->start)
		return CAUSE_FABRIC;
	if (may_be_late && sequence->reordered)
		return CAUSE_NONE;
	/* A responder that allows for reordering NAKs late, and the ACK may be a sibling's. */
	if (is_acked && sequence->reordered && sequence->gaps &&
	    rdma->end_ns < hole->after_ns + IDLE_NS)
		return CAUSE_NONE;
	/* A READ response that is not asked for again has arrived. */
	if (is_acked || sequence != &half->sequence || went_on(rdma, half, hole))
		return CAUSE_CAPTURE;
	return may_be_late ? CAUSE_NONE : CAUSE_UNKNOWN;
}

static struct sequence_hole *hole_after(struct rdma *rdma, const struct sequence *sequence,
					const struct sequence_hole *hole)
{
	return hole_find(&rdma->sequences.pool, &sequence->holes,
			 hole ? hole->end : sequence->first);
}

static void judge_evident(struct judge *judge, struct rdma_half *half,
			  const struct sequence *sequence, struct loose_ends *ends)
{
	*ends = (struct loose_ends){ 0 };
	for (struct sequence_hole *hole = NULL; (hole = hole_after(judge->rdma, sequence, hole));) {
		enum cause cause = cause_of(judge->rdma, half, sequence, hole);

		ends->gaps += cause == CAUSE_FABRIC;
		if (cause != CAUSE_CAPTURE)
			continue;
		ends->capture_gaps++;
		judge->missed += sequence_packets(sequence, hole->end - hole->start);
	}
}

/* The last requests are acknowledged, but were not seen. */
static void judge_tail(struct judge *judge, struct rdma_half *half)
{
	const struct sequence *sequence = &half->sequence;
	uint32_t next =
		half->key.protocol == RDMA_IWARP ? sequence->next : reads_furthest_next(half);

	if (!sequence->answered || !position_before(next, sequence->acked))
		return;
	half->loose_ends.capture_gaps++;
	judge->missed += sequence_packets(sequence, sequence->acked - next);
}

static void judge_unknown(const struct judge *judge, struct rdma_half *half)
{
	struct rdma *rdma = judge->rdma;
	const struct sequence *sequence = &half->sequence;
	uint64_t slack_ns = sequence_lateness_ns(&rdma->sequences);

	for (struct sequence_hole *hole = NULL; (hole = hole_after(rdma, sequence, hole));) {
		if (cause_of(rdma, half, sequence, hole) != CAUSE_UNKNOWN)
			continue;
		/* With no NAK, a hole in a capture that has shown others is one more of those. */
		if (rdma->lossy || (judge->hides_loss && sequence->goes_back) ||
		    stated_loss_spend(&rdma->losses,
				      sequence_packets(sequence, hole->end - hole->start),
				      hole->before_ns - MIN(hole->before_ns, slack_ns),
				      hole->after_ns + slack_ns))
			half->loose_ends.capture_gaps++;
		else
			half->loose_ends.gaps++;
	}
}

/* Any NAK but a sequence error ends both QPs. */
static bool sent_fatal_nak(const struct rdma *rdma, const struct rdma_half *half)
{
	if (!half || half->key.protocol == RDMA_IWARP)
		return false;
	for (enum nak nak = NAK_INVALID_REQUEST; nak < NAK_KINDS; nak++)
		if (half_extras(rdma, half)->signals.naks[nak])
			return true;
	return false;
}

/* Whether the capture has shown that it holds this half's answers. */
static bool hears_answers(const struct rdma_half *half, const struct rdma_half *peer)
{
	if (peer)
		return peer->packets && peer->key.to != QP_UNKNOWN;
	return half->sequence.heard && !half->roce.is_crowded;
}

static bool may_have_missed_answer(const struct judge *judge, const struct sequence *sequence,
				   uint64_t silence_ns)
{
	return judge->rdma->lossy ||
	       (judge->hides_loss && (judge->missed >= MISSED_MANY || silence_ns > RETRY_DUE_NS)) ||
	       stated_loss_spend(&judge->rdma->losses, 1, sequence->waiting_ns,
				 sequence->waiting_ns + SILENCE_NS);
}

/* Retries prove it. Silence alone counts only where the capture would have shown an answer. */
static bool is_unanswered(const struct judge *judge, const struct rdma_half *half)
{
	const struct rdma *rdma = judge->rdma;
	const struct rdma_half *peer = half_at(rdma, half->peer);
	const struct sequence *sequence = &half->sequence;
	bool is_over = half->state >= STATE_CLOSING || sent_fatal_nak(rdma, half) ||
		       sent_fatal_nak(rdma, peer);
	uint64_t end_ns = is_over ? half->last_ns : rdma->end_ns;
	uint64_t silence_ns = end_ns - MIN(end_ns, sequence->waiting_ns);
	bool has_retried = sequence->rewinds && sequence->timed_out;

	if (half->key.protocol != RDMA_IWARP && half->state == STATE_CONNECTING)
		return half->roce.cm_requests > RETRIES_UNANSWERED && peer && !peer->packets;
	if (!sequence->waiting)
		return false;
	if (sequence->rewinds >= RETRIES_UNANSWERED)
		return true;
	if (silence_ns < SILENCE_NS)
		return false;
	if (hears_answers(half, peer))
		return has_retried || !may_have_missed_answer(judge, sequence, silence_ns);
	/* In a capture of one direction, it must have made no progress at all. */
	return has_retried && (rdma->sees_answers || sequence->rewound_to == sequence->first);
}

void loose_ends_judge(struct rdma *rdma)
{
	struct judge judge = { .rdma = rdma, .missed = rdma->sequences.missed };

	for (uint32_t i = 1; i <= rdma->half_count; i++) {
		struct rdma_half *half = &rdma->halves[i];
		struct responses *responses = reads_responses(rdma, half);

		judge_evident(&judge, half, &half->sequence, &half->loose_ends);
		judge_tail(&judge, half);
		if (responses)
			judge_evident(&judge, half, &responses->sequence, &responses->loose_ends);
	}
	judge.hides_loss = !stated_loss_begin(&rdma->losses, judge.missed);
	for (uint32_t i = 1; i <= rdma->half_count; i++) {
		judge_unknown(&judge, &rdma->halves[i]);
		rdma->halves[i].is_unanswered = is_unanswered(&judge, &rdma->halves[i]);
	}
}
