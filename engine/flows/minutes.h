/*
 * A set of whole minutes of the clock. No flow record crosses from one into another, so they are
 * the unit in which a search chooses its sources. The caller owns the set, which starts as zeroes.
 */
#ifndef RCAP_ENGINE_FLOWS_MINUTES_H
#define RCAP_ENGINE_FLOWS_MINUTES_H

#include "base/flow/record.h"
#include "base/macros.h"

/* Both ends are included. It is empty if they are the wrong way round. */
struct time_span {
	uint64_t first_ns, last_ns;
};

struct minutes {
	struct time_span *spans; /* in order, and apart */
	size_t count, capacity;
};

static inline bool time_span_is_empty(struct time_span span)
{
	return span.first_ns > span.last_ns;
}

static inline struct time_span time_span_within(struct time_span span, struct time_span bounds)
{
	return (struct time_span){ MAX(span.first_ns, bounds.first_ns),
				   MIN(span.last_ns, bounds.last_ns) };
}

static inline struct time_span time_span_of(struct time_window window)
{
	return (struct time_span){ window.from_ns, window.to_ns - 1 };
}

/* Widens it to whole minutes. */
struct time_span time_span_rounded(struct time_span span);

/* Adds the minutes that the span touches. False for want of memory. */
bool minutes_add(struct minutes *minutes, struct time_span span);
/* The first of its spans that overlaps this one, or NULL. */
const struct time_span *minutes_find(const struct minutes *minutes, struct time_span span);

static inline bool minutes_have(const struct minutes *minutes, uint64_t time_ns)
{
	return minutes_find(minutes, (struct time_span){ time_ns, time_ns });
}

#endif
