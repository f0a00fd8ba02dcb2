#include "writer/windows.h"

#include <string.h>

#include "base/macros.h"

static struct firings join_firings(const struct firings *a, const struct firings *b)
{
	struct firings both = b->first_ns < a->first_ns ? *b : *a;

	both.last_ns = MAX(a->last_ns, b->last_ns);
	both.times = a->times + b->times;
	both.commands = a->commands + b->commands;
	return both;
}

static struct window join(const struct window *a, const struct window *b)
{
	const struct window *earlier = b->start_ns < a->start_ns ? b : a;
	const struct window *later = earlier == a ? b : a;
	struct window both = *earlier;

	both.fired = join_firings(&a->fired, &b->fired);
	both.from_ns = MIN(a->from_ns, b->from_ns);
	both.to_ns = MAX(a->to_ns, b->to_ns);
	/* Packets between the two may be gone. */
	if (later->reached_ns > earlier->to_ns + 1) {
		both.reached_ns = later->reached_ns;
		both.memory_was_short |= later->memory_was_short;
	}
	return both;
}

void windows_add(struct windows *windows, struct window window)
{
	struct window *all = windows->all;
	unsigned end = windows->count, first;

	if (windows->has_begun) {
		window.start_ns = MAX(window.start_ns, all[0].start_ns);
		window.to_ns = MAX(window.to_ns, window.start_ns);
	}
	while (end && all[end - 1].start_ns > window.to_ns)
		end--;
	for (first = end; first && all[first - 1].to_ns >= window.start_ns;)
		first--;
	if (first == end && windows->count == WINDOWS_MAX) {
		end = MAX(end, 1);
		first = end - 1;
	}
	for (unsigned i = first; i < end; i++)
		window = join(&all[i], &window);
	memmove(&all[first + 1], &all[end], (windows->count - end) * sizeof(*all));
	all[first] = window;
	windows->count = windows->count + 1 - (end - first);
}

void windows_remove_first(struct windows *windows)
{
	memmove(windows->all, windows->all + 1, --windows->count * sizeof(*windows->all));
	windows->has_begun = false;
}

bool windows_overlap(const struct windows *windows, uint64_t from_ns, uint64_t to_ns)
{
	for (unsigned i = windows->count; i-- && windows->all[i].to_ns >= from_ns;)
		if (windows->all[i].start_ns <= to_ns)
			return true;
	return false;
}
