#include "decode/rdma/sequence.h"

#include "base/macros.h"

/* How far back positions are kept, so that any two of them still compare. */
#define MEMORY_POSITIONS (UINT32_C(1) << 30)

enum { REWINDS_COUNTED = 3 };

static struct sequence_hole *oldest_hole(const struct sequence *sequence,
					 struct sequence_context *context)
{
	return hole_find(&context->pool, &sequence->holes, sequence->first);
}

/* For a hole that there is no room to keep. A sender that goes back would have filled it. */
static void give_up(struct sequence *sequence, const struct sequence_hole *hole)
{
	if (hole->kind == HOLE_OPEN)
		++*(sequence->goes_back ? &sequence->capture_gaps : &sequence->gaps);
}

static void forget(struct sequence *sequence, struct sequence_context *context,
		   struct sequence_hole *hole)
{
	give_up(sequence, hole);
	hole_remove(&context->pool, &sequence->holes, hole);
}

static void open_hole(struct sequence *sequence, struct sequence_context *context,
		      struct sequence_hole hole)
{
	while (!hole_add(&context->pool, &sequence->holes, &hole)) {
		if (!sequence->holes.count) {
			give_up(sequence, &hole);
			return;
		}
		forget(sequence, context, oldest_hole(sequence, context));
	}
}

/* Takes a range out of the holes, which may split one. */
static void fill(struct sequence *sequence, struct sequence_context *context,
		 struct sequence_hole *hole, uint32_t start, uint32_t end)
{
	while (hole && position_before(hole->start, end)) {
		struct sequence_hole rest = *hole;
		bool keeps_head = position_before(hole->start, start);

		if (keeps_head)
			hole->end = start;
		if (position_before(end, rest.end)) {
			rest.start = end;
			if (keeps_head)
				open_hole(sequence, context, rest);
			else
				hole->start = end;
			return;
		}
		if (!keeps_head)
			hole_remove(&context->pool, &sequence->holes, hole);
		hole = rest.end == end ? NULL : hole_find(&context->pool, &sequence->holes, start);
	}
}

static void skip_to(struct sequence *sequence, struct sequence_context *context, uint32_t start,
		    uint64_t time_ns)
{
	struct sequence_hole hole = {
		.start = sequence->next,
		.end = start,
		.before_ns = sequence->last_ns,
		.after_ns = time_ns,
		.is_in_first_flight = sequence->acked == sequence->first,
	};

	open_hole(sequence, context, hole);
}

static void advance(struct sequence *sequence, struct sequence_context *context, uint32_t end)
{
	uint32_t first = end - MEMORY_POSITIONS;
	struct sequence_hole *hole;

	sequence->next = end;
	if (LIKELY(end - sequence->first <= MEMORY_POSITIONS))
		return;
	while ((hole = oldest_hole(sequence, context)) && position_before(hole->start, first))
		forget(sequence, context, hole);
	sequence->first = first;
	if (position_before(sequence->acked, first))
		sequence->acked = first;
	if (position_before(sequence->rewound_from, first))
		sequence->rewound_from = first;
}

static bool is_idle(const struct sequence *sequence, uint64_t time_ns)
{
	return time_ns >= sequence->last_ns + IDLE_NS;
}

/* Resent packets may be reordered too, so a try is known by its lowest position. */
static void note_resend(struct sequence *sequence, uint32_t start, uint64_t time_ns)
{
	bool after_pause = is_idle(sequence, time_ns) && !position_before(sequence->last, start);
	bool is_lowest = sequence->rewinds && start == sequence->rewound_to;

	if (after_pause || !sequence->resending || (is_lowest && !sequence->timed_out)) {
		sequence->timeouts += !sequence->is_refused && (after_pause || sequence->answered);
		sequence->timed_out = after_pause && !sequence->is_refused;
		sequence->rewound_from = sequence->next;
		sequence->is_refused = false;
		sequence->resending = true;
	}
	if (!sequence->rewinds || position_before(start, sequence->rewound_to))
		sequence->rewound_to = start;
	if (!sequence->rewinds || is_lowest)
		sequence->rewinds += sequence->rewinds < REWINDS_COUNTED;
	sequence->timing = false; /* an answer could now be to either copy */
}

/* Whether the packet that fills a hole is a second copy, whose first was lost. */
static bool is_resent(const struct sequence *sequence, const struct sequence_hole *hole,
		      uint32_t start, uint64_t time_ns)
{
	return !sequence->goes_back || hole->kind == HOLE_LOST ||
	       position_before(start, sequence->rewound_from) ||
	       (sequence->is_refused && start == sequence->refused) ||
	       time_ns > hole->after_ns + OVERTAKEN_MAX_NS;
}

static void count_gap(struct sequence *sequence, struct sequence_hole *hole)
{
	if (hole->kind != HOLE_OPEN)
		return;
	hole->kind = HOLE_LOST;
	sequence->gaps++;
}

static void count_reordered(struct sequence *sequence, struct sequence_context *context,
			    const struct sequence_hole *hole, uint64_t time_ns)
{
	uint64_t late_ns = time_ns - MIN(time_ns, hole->after_ns);

	sequence->reordered++;
	context->reordered++;
	context->overtaken_ns = MAX(context->overtaken_ns, late_ns);
}

/*
 * Where the NAK is not seen, a resend starts by filling a hole as a late packet would. It shows
 * itself by going on to repeat what came after the hole.
 */
static void reconsider_late_run(struct sequence *sequence, struct sequence_context *context,
				uint32_t repeated)
{
	if (!sequence->late_run || sequence->is_refused ||
	    !position_before(sequence->last, repeated) ||
	    position_before(sequence->last, sequence->acked))
		return;
	sequence->reordered -= sequence->late_run;
	context->reordered -= sequence->late_run;
	sequence->gaps++;
}

/* For a packet from before the first that was seen. */
static void extend_back(struct sequence *sequence, struct sequence_context *context, uint32_t start,
			uint32_t end, uint64_t time_ns)
{
	struct sequence_hole hole = {
		.start = end, .end = sequence->first, .after_ns = time_ns, .kind = HOLE_EARLY
	};

	if (sequence->acked == sequence->first)
		sequence->acked = start;
	sequence->first = start;
	if (position_before(hole.start, hole.end))
		open_hole(sequence, context, hole);
}

/* For a packet before the next position. It is late if it is new, and otherwise a repeat. */
static enum carried go_back(struct sequence *sequence, struct sequence_context *context,
			    uint32_t start, uint32_t span, uint64_t time_ns)
{
	struct sequence_hole *hole = hole_find(&context->pool, &sequence->holes, start);
	bool is_early = position_before(start, sequence->first);
	bool is_missing = hole && !position_before(start, hole->start);
	uint16_t late_run = 0;

	if (is_early || (is_missing && hole->kind == HOLE_EARLY)) {
		if (!sequence->goes_back || is_idle(sequence, time_ns))
			note_resend(sequence, start, time_ns);
	} else if (!is_missing) {
		reconsider_late_run(sequence, context, start);
		note_resend(sequence, start, time_ns);
		sequence->repeats++;
	} else if (is_resent(sequence, hole, start, time_ns)) {
		count_gap(sequence, hole);
		note_resend(sequence, start, time_ns);
	} else {
		count_reordered(sequence, context, hole, time_ns);
		late_run = start == sequence->last + 1 ? sequence->late_run + 1 : 1;
	}
	sequence->late_run = late_run;
	fill(sequence, context, hole, start, start + span);
	if (is_early)
		extend_back(sequence, context, start, start + span, time_ns);
	return is_early || is_missing ? CARRIED_LATE : CARRIED_AGAIN;
}

enum carried sequence_carry(struct sequence *sequence, struct sequence_context *context,
			    uint32_t start, uint32_t span, uint64_t time_ns)
{
	enum carried carried = CARRIED_NEW;

	if (!sequence->started) {
		sequence->started = true;
		sequence->first = sequence->next = start;
		sequence->acked = sequence->rewound_from = start;
		context->first_ns = context->first_ns ?: time_ns;
	}
	sequence->has_spans |= span > 1;
	if (position_before(start, sequence->next)) {
		if (sequence->answered)
			sequence_settle(sequence, context, sequence->acked, time_ns);
		carried = go_back(sequence, context, start, span, time_ns);
	} else {
		if (start != sequence->next)
			skip_to(sequence, context, start, time_ns);
		/* Where answers are not seen, progress is the only sign of them. */
		if (!sequence->answered && !sequence->resending)
			sequence->rewinds = 0;
		sequence->resending = false;
		sequence->late_run = 0;
	}
	if (position_before(sequence->next, start + span))
		advance(sequence, context, start + span);
	sequence->last = start;
	sequence->last_ns = time_ns;
	return carried;
}

void sequence_await(struct sequence *sequence, uint32_t position, enum carried carried)
{
	/* After a timeout the requester waits, even for an answer that the capture has seen. */
	if (position_before(position, sequence->acked) && !sequence->timed_out)
		return;
	/* A retry shows that the answer that it overheard was not its own. */
	if (!sequence->waiting && !(sequence->timed_out && sequence->heard && !sequence->answered))
		sequence->waiting_ns = sequence->last_ns;
	if (!sequence->waiting || position_before(sequence->wanted, position))
		sequence->wanted = position;
	sequence->waiting = true;
	if (!sequence->timing && carried != CARRIED_AGAIN && sequence->delays < UINT32_MAX) {
		sequence->timing = true;
		sequence->timed = position;
		sequence->timed_ns = sequence->last_ns;
	}
}

/*
 * On a faster path, they can have passed before the slower packet that the capture began with. That
 * one may be acknowledged before the hole shows, and is then allowed no more delay than was seen.
 */
bool sequence_predates(const struct sequence_context *context, const struct sequence_hole *hole)
{
	uint64_t late_ns = hole->is_in_first_flight ? sequence_lateness_ns(context)
						    : context->overtaken_ns + NS_PER_US;

	return hole->kind == HOLE_EARLY || (hole->kind == HOLE_OPEN && context->reordered &&
					    hole->before_ns < context->first_ns + late_ns);
}

/* A young hole may yet be filled: a mirror of two ports can show an ACK before its request. */
void sequence_settle(struct sequence *sequence, struct sequence_context *context, uint32_t end,
		     uint64_t time_ns)
{
	struct sequence_hole *hole;

	while (sequence->holes.count && (hole = oldest_hole(sequence, context)) &&
	       !position_before(end, hole->end) &&
	       (!sequence->goes_back || time_ns >= hole->after_ns + IDLE_NS)) {
		if (!sequence_predates(context, hole)) {
			sequence->capture_gaps++;
			context->missed += sequence_packets(sequence, hole->end - hole->start);
		}
		hole_remove(&context->pool, &sequence->holes, hole);
	}
}

void sequence_time(struct sequence *sequence, uint32_t end, uint64_t time_ns)
{
	uint64_t delay_ns = time_ns - MIN(time_ns, sequence->timed_ns);

	if (!sequence->timing || !position_before(sequence->timed, end))
		return;
	sequence->timing = false;
	/* The answer to a later burst says only that the packet's own was lost. */
	if (sequence->goes_back && end != sequence->timed + 1 &&
	    sequence->last_ns > sequence->timed_ns + delay_ns / 2)
		return;
	sequence->delays++;
	sequence->delay_sum_ns += delay_ns;
	sequence->delay_max_ns = MAX(sequence->delay_max_ns, delay_ns);
}

static void acknowledge(struct sequence *sequence, uint32_t end, uint64_t time_ns)
{
	if (position_before(sequence->acked, end))
		sequence->acked = end;
	if (position_before(sequence->refused, end))
		sequence->is_refused = false;
	sequence->rewinds = 0;
	sequence->timed_out = false;
	sequence->waiting &= !position_before(sequence->wanted, sequence->acked);
	sequence->waiting_ns = time_ns;
}

void sequence_answer(struct sequence *sequence, struct sequence_context *context, uint32_t end,
		     uint64_t time_ns)
{
	if (!sequence->started)
		return;
	sequence->answered = true;
	sequence->resending &= position_before(end, sequence->rewound_from);
	acknowledge(sequence, end, time_ns);
	sequence_settle(sequence, context, end, time_ns);
	sequence_time(sequence, end, time_ns);
}

static struct sequence_hole *hole_at(const struct sequence *sequence,
				     struct sequence_context *context, uint32_t position)
{
	struct sequence_hole *hole = hole_find(&context->pool, &sequence->holes, position);

	return hole && !position_before(position, hole->start) ? hole : NULL;
}

void sequence_overhear(struct sequence *sequence, struct sequence_context *context, uint32_t end,
		       uint64_t time_ns)
{
	/* A NAK that named one of its holes was more likely its own than this answer is. */
	bool stays_refused = sequence->is_refused && hole_at(sequence, context, sequence->refused);

	sequence->heard = true;
	acknowledge(sequence, position_before(sequence->next, end) ? sequence->next : end, time_ns);
	sequence->is_refused |= stays_refused;
}

void sequence_refuse(struct sequence *sequence, uint32_t position)
{
	sequence->refused = position;
	sequence->is_refused = true;
	sequence->resending = false;
}

bool sequence_lose(struct sequence *sequence, struct sequence_context *context, uint32_t position)
{
	struct sequence_hole *hole = hole_at(sequence, context, position);

	if (hole)
		count_gap(sequence, hole);
	return hole;
}

void sequence_drop_holes(struct sequence *sequence, struct sequence_context *context,
			 uint64_t since_ns)
{
	for (struct sequence_hole *hole = oldest_hole(sequence, context); hole;) {
		uint32_t end = hole->end;

		if (hole->after_ns >= since_ns)
			hole_remove(&context->pool, &sequence->holes, hole);
		hole = hole_find(&context->pool, &sequence->holes, end);
	}
}
