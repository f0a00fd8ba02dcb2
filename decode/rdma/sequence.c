#include "decode/rdma/sequence.h"

#include "base/macros.h"

/* How far back positions are kept, so that any two of them still compare. */
#define MEMORY_POSITIONS (UINT32_C(1) << 30)

static void hole_remove(struct sequence *sequence, struct hole_pool *pool, uint32_t *link)
{
	uint32_t index = *link;

	*link = pool->holes[index].next;
	pool->holes[index].next = pool->free;
	pool->free = index;
	sequence->hole_count--;
}

/* Makes room for one more hole, if it can. */
static bool hole_reserve(struct sequence *sequence, struct hole_pool *pool)
{
	if (sequence->hole_count < HOLES_PER_SEQUENCE && (pool->free || pool->used < HOLES_MAX))
		return true;
	if (!sequence->holes)
		return false;
	hole_remove(sequence, pool, &sequence->holes);
	return true;
}

/* The link to the first hole that ends after the position. */
static uint32_t *hole_find(struct sequence *sequence, struct hole_pool *pool, uint32_t position)
{
	uint32_t *link = &sequence->holes;

	while (*link && !position_before(position, pool->holes[*link].end))
		link = &pool->holes[*link].next;
	return link;
}

static void hole_add(struct sequence *sequence, struct hole_pool *pool, struct sequence_hole hole)
{
	uint32_t *link, index;

	if (hole.start == hole.end || !hole_reserve(sequence, pool))
		return;
	index = pool->free ? pool->free : ++pool->used;
	if (pool->free)
		pool->free = pool->holes[index].next;
	link = hole_find(sequence, pool, hole.start);
	hole.next = *link;
	pool->holes[index] = hole;
	*link = index;
	sequence->hole_count++;
}

/* Takes a range out of the holes, which may split one. Returns whether `start` was in a hole. */
static bool fill(struct sequence *sequence, struct hole_pool *pool, uint32_t start, uint32_t end)
{
	bool was_missing = false;

	for (uint32_t *link; *(link = hole_find(sequence, pool, start));) {
		struct sequence_hole hole = pool->holes[*link];

		if (!position_before(hole.start, end))
			break;
		was_missing |= !position_before(start, hole.start);
		hole_remove(sequence, pool, link);
		if (position_before(hole.start, start))
			hole_add(sequence, pool,
				 (struct sequence_hole){ .start = hole.start, .end = start });
		if (position_before(end, hole.end))
			hole_add(sequence, pool,
				 (struct sequence_hole){ .start = end, .end = hole.end });
	}
	return was_missing;
}

/* Counts the gap before `start`. Any part of it that is already acknowledged is the capture's. */
static void skip_to(struct sequence *sequence, struct hole_pool *pool, uint32_t start)
{
	uint32_t from = sequence->next;

	if (sequence->answered && position_before(from, sequence->acked)) {
		sequence->capture_gaps++;
		from = sequence->acked;
	}
	if (!position_before(from, start))
		return;
	sequence->gaps++;
	hole_add(sequence, pool,
		 (struct sequence_hole){ .start = from, .end = start, .is_gap = true });
}

static void advance(struct sequence *sequence, struct hole_pool *pool, uint32_t end)
{
	sequence->next = end;
	if (LIKELY(end - sequence->first <= MEMORY_POSITIONS))
		return;
	sequence->first = end - MEMORY_POSITIONS;
	if (position_before(sequence->acked, sequence->first))
		sequence->acked = sequence->first;
	while (sequence->holes &&
	       position_before(pool->holes[sequence->holes].start, sequence->first))
		hole_remove(sequence, pool, &sequence->holes);
}

static void note_rewind(struct sequence *sequence, uint32_t start)
{
	if (start != sequence->rewound_to)
		sequence->rewinds = 0;
	sequence->rewound_to = start;
	sequence->rewinds += sequence->rewinds < UINT8_MAX;
	sequence->timing = false; /* an answer could now be to either copy */
}

/* For a packet before the next position. It is late if it is new, and otherwise a repeat. */
static enum carried go_back(struct sequence *sequence, struct hole_pool *pool, uint32_t start,
			    uint32_t end)
{
	bool is_new = fill(sequence, pool, start, end);

	if (!position_before(sequence->last, start))
		note_rewind(sequence, start);
	if (position_before(start, sequence->first)) {
		if (position_before(end, sequence->first))
			hole_add(sequence, pool,
				 (struct sequence_hole){ .start = end, .end = sequence->first });
		sequence->first = start;
		is_new = true;
	}
	sequence->repeats += !is_new;
	return is_new ? CARRIED_LATE : CARRIED_AGAIN;
}

enum carried sequence_carry(struct sequence *sequence, struct hole_pool *pool, uint32_t start,
			    uint32_t span)
{
	enum carried carried = CARRIED_NEW;

	if (!sequence->started) {
		sequence->started = true;
		sequence->first = sequence->next = sequence->acked = start;
	}
	if (position_before(start, sequence->next))
		carried = go_back(sequence, pool, start, start + span);
	else if (start != sequence->next)
		skip_to(sequence, pool, start);
	/* Where answers are not seen, progress is the only sign of them. */
	if (carried == CARRIED_NEW && !sequence->answered)
		sequence->rewinds = 0;
	if (position_before(sequence->next, start + span))
		advance(sequence, pool, start + span);
	sequence->last = start;
	return carried;
}

void sequence_await(struct sequence *sequence, uint32_t position, uint64_t time_ns)
{
	if (position_before(position, sequence->acked))
		return;
	if (!sequence->waiting)
		sequence->waiting_ns = time_ns;
	if (!sequence->waiting || position_before(sequence->wanted, position))
		sequence->wanted = position;
	sequence->waiting = true;
	if (!sequence->timing) {
		sequence->timing = true;
		sequence->timed = position;
		sequence->timed_ns = time_ns;
	}
}

static void settle_holes(struct sequence *sequence, struct hole_pool *pool, uint32_t end,
			 bool refused)
{
	while (sequence->holes) {
		struct sequence_hole *hole = &pool->holes[sequence->holes];
		bool is_covered = !position_before(end, hole->end);

		if (position_before(end, hole->start))
			return;
		if (!is_covered) {
			hole->is_gap &= !refused;
			return;
		}
		/* It was acknowledged without being seen, so it was the capture that missed it. */
		sequence->gaps -= hole->is_gap;
		sequence->capture_gaps++;
		hole_remove(sequence, pool, &sequence->holes);
	}
}

static void measure_delay(struct sequence *sequence, uint64_t time_ns)
{
	uint64_t delay_ns = time_ns - MIN(time_ns, sequence->timed_ns);

	sequence->delays++;
	sequence->delay_sum_ns += delay_ns;
	sequence->delay_max_ns = MAX(sequence->delay_max_ns, delay_ns);
}

void sequence_answer(struct sequence *sequence, struct hole_pool *pool, uint32_t end, bool refused,
		     uint64_t time_ns)
{
	if (!sequence->started)
		return;
	sequence->answered = true;
	sequence->rewinds = 0;
	if (position_before(sequence->acked, end))
		sequence->acked = end;
	settle_holes(sequence, pool, end, refused);
	if (sequence->timing && position_before(sequence->timed, end)) {
		measure_delay(sequence, time_ns);
		sequence->timing = false;
	}
	sequence->waiting &= !position_before(sequence->wanted, sequence->acked);
	sequence->waiting_ns = time_ns;
}

void sequence_finish(struct sequence *sequence, const struct hole_pool *pool, bool lossy)
{
	if (sequence->answered && position_before(sequence->next, sequence->acked))
		sequence->capture_gaps++;
	for (uint32_t i = sequence->holes; lossy && i; i = pool->holes[i].next) {
		sequence->gaps -= pool->holes[i].is_gap;
		sequence->capture_gaps += pool->holes[i].is_gap;
	}
}
