#include "decode/rdma/points/repeats.h"

#include <stdlib.h>

/* Past this, the window's own grouping stands. */
enum { EQUAL_COPIES_MAX = 256 };

/* In the order of the queue. */
struct equal_copies {
	unsigned count;
	struct window_copy *items[EQUAL_COPIES_MAX];
};

/* When it was sent, by a clock that all of the flow's points agree on. */
static uint64_t sent_ns(const struct window_copy *copy)
{
	return copy->at.packet.time_ns - copy->track->lag_ns;
}

static uint64_t apart_ns(const struct window_copy *a, const struct window_copy *b)
{
	uint64_t difference_ns = sent_ns(a) - sent_ns(b);

	return MIN(difference_ns, -difference_ns);
}

static int copies_by_position(const void *left, const void *right)
{
	return COMPARE((*(struct window_copy *const *)left)->position,
		       (*(struct window_copy *const *)right)->position);
}

/* Adds a list whole, or not at all. */
static bool gather_list(struct equal_copies *equal, struct copy_window *window,
			struct window_copy *first)
{
	unsigned count = equal->count;

	FOR_EACH_COPY(copy, window, first) {
		if (count == EQUAL_COPIES_MAX)
			return false;
		equal->items[count++] = copy;
	}
	equal->count = count;
	return true;
}

static bool gather(struct equal_copies *equal, struct copy_window *window,
		   struct window_copy *first)
{
	equal->count = 0;
	gather_list(equal, window, first);
	for (unsigned i = 0; i < equal->count; i++) {
		struct window_copy *next = window_at(window, equal->items[i]->next_equal);

		equal->items[i]->next_equal = 0;
		if (next && next->is_first && !next->fate)
			gather_list(equal, window, next);
	}
	qsort(equal->items, equal->count, sizeof(struct window_copy *), copies_by_position);
	return equal->count;
}

/* Counts a point's sendings, and finds its first two. */
static unsigned list_sendings(const struct equal_copies *equal, const struct track *track,
			      const struct window_copy *sendings[2])
{
	unsigned count = 0;

	for (unsigned i = 0; i < equal->count; i++)
		if (equal->items[i]->track == track && !equal->items[i]->is_echo && count++ < 2)
			sendings[count - 1] = equal->items[i];
	return count;
}

/* A point that saw fewer sendings may have missed the earliest, and then the times decide. */
static bool is_of_earliest(const struct equal_copies *equal, const struct window_copy *copy,
			   const struct window_copy *earliest)
{
	const struct window_copy *own[2] = { 0 }, *others[2] = { 0 };
	unsigned count = list_sendings(equal, copy->track, own);

	if (!own[0] || (own[1] && copy->position >= own[1]->position))
		return !own[0];
	return list_sendings(equal, earliest->track, others) <= count ||
	       apart_ns(own[0], earliest) < apart_ns(own[0], others[1]);
}

struct window_copy *repeats_take_earliest(struct copy_window *window, struct window_copy *first)
{
	struct window_copy *earliest = first, *heads[2] = { 0 }, *tails[2] = { 0 };
	struct equal_copies equal;

	/* All CNPs of a flow are equal, and it does not matter which is which. */
	if (!first->is_repeated || first->at.identity.role < ROLE_REQUEST ||
	    !gather(&equal, window, first))
		return first;
	for (unsigned i = 0; i < equal.count; i++)
		if ((int64_t)(sent_ns(equal.items[i]) - sent_ns(earliest)) < 0)
			earliest = equal.items[i];
	for (unsigned i = 0; i < equal.count; i++) {
		struct window_copy *copy = equal.items[i];
		bool is_later = !is_of_earliest(&equal, copy, earliest);

		copy->is_first = !heads[is_later];
		copy->is_repeated = true;
		copy->next_copy = 0;
		if (copy->is_first)
			heads[is_later] = copy;
		else
			tails[is_later]->next_copy = copy->position;
		tails[is_later] = copy;
	}
	return heads[0] ?: first;
}

void repeats_note_lags(struct copy_window *window, struct window_copy *first)
{
	uint64_t time_ns = sent_ns(first);

	if (first->at.identity.role == ROLE_CNP)
		return;
	FOR_EACH_COPY(copy, window, first)
		if (!copy->is_echo)
			copy->track->lag_ns = copy->at.packet.time_ns - time_ns;
}
