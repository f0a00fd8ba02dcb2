#include "engine/flows/minutes.h"

#include "base/array.h"

struct time_span time_span_rounded(struct time_span span)
{
	uint64_t left_ns = FLOW_MINUTE_NS - 1 - span.last_ns % FLOW_MINUTE_NS;

	return (struct time_span){ span.first_ns - span.first_ns % FLOW_MINUTE_NS,
				   span.last_ns + MIN(left_ns, TIME_NEVER - span.last_ns) };
}

static size_t count_ended_before(const struct minutes *minutes, uint64_t time_ns)
{
	size_t low = 0, high = minutes->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (minutes->spans[middle].last_ns < time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool minutes_add(struct minutes *minutes, struct time_span span)
{
	size_t at, past;

	if (time_span_is_empty(span))
		return true;
	if (!ARRAY_RESERVE(minutes->spans, minutes->capacity, minutes->count + 1))
		return false;
	span = time_span_rounded(span);
	past = at = count_ended_before(minutes, span.first_ns);
	for (; past < minutes->count && minutes->spans[past].first_ns <= span.last_ns; past++) {
		span.first_ns = MIN(span.first_ns, minutes->spans[past].first_ns);
		span.last_ns = MAX(span.last_ns, minutes->spans[past].last_ns);
	}
	memmove(minutes->spans + at + 1, minutes->spans + past,
		(minutes->count - past) * sizeof(span));
	minutes->spans[at] = span;
	minutes->count += at + 1 - past;
	return true;
}

const struct time_span *minutes_find(const struct minutes *minutes, struct time_span span)
{
	size_t at = count_ended_before(minutes, span.first_ns);

	if (time_span_is_empty(span) || at == minutes->count ||
	    minutes->spans[at].first_ns > span.last_ns)
		return NULL;
	return &minutes->spans[at];
}
