#include "tests/tools/support/agenda.h"

#include <err.h>
#include <stdlib.h>

static bool is_before(const struct appointment *one, const struct appointment *other)
{
	return one->time_ns != other->time_ns ? one->time_ns < other->time_ns
					      : one->order < other->order;
}

void agenda_add(struct agenda *agenda, uint64_t time_ns, void (*happen)(void *), void *subject)
{
	struct appointment added = { time_ns, agenda->added++, happen, subject };
	size_t at = agenda->count++;

	if (at == agenda->room) {
		agenda->room = 2 * at + 1024;
		agenda->heap = reallocarray(agenda->heap, agenda->room, sizeof(added));
		if (!agenda->heap)
			err(2, "cannot hold the events");
	}
	for (; at && is_before(&added, &agenda->heap[(at - 1) / 2]); at = (at - 1) / 2)
		agenda->heap[at] = agenda->heap[(at - 1) / 2];
	agenda->heap[at] = added;
}

bool agenda_step(struct agenda *agenda, uint64_t end_ns)
{
	struct appointment *heap = agenda->heap, next, last;
	size_t at = 0;

	if (!agenda->count || heap[0].time_ns >= end_ns)
		return false;
	next = heap[0];
	last = heap[--agenda->count];
	for (size_t child = 1; child < agenda->count; at = child, child = 2 * at + 1) {
		child += child + 1 < agenda->count && is_before(&heap[child + 1], &heap[child]);
		if (!is_before(&heap[child], &last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	agenda->now_ns = next.time_ns;
	next.happen(next.subject);
	return true;
}
