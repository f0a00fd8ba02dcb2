/*
 * The stretches of time that a trigger output has yet to write, in order and none overlapping. All
 * times are in the clock that stamps the packets. The caller does any locking.
 */
#ifndef RCAP_WRITER_WINDOWS_H
#define RCAP_WRITER_WINDOWS_H

#include <stdbool.h>
#include <stdint.h>

enum { WINDOWS_MAX = 256, FIRING_FILTER_MAX = 128 };

/* One or more firings that belong in one window. */
struct firings {
	uint64_t first_ns, last_ns;
	uint64_t times, commands; /* the second is a part of the first */
	/*
	 * The first one's rule, or line 0 for `rcap trigger`. A copy, since a reload frees rules.
	 */
	unsigned line;
	char filter[FIRING_FILTER_MAX];
};

struct window {
	struct firings fired;
	uint64_t from_ns, to_ns; /* what was asked for, both included */
	uint64_t reached_ns;	 /* from here on, no packet had left the memory */
	bool memory_was_short;	 /* and that is why it is later than from_ns */
	uint64_t start_ns;	 /* of what is written */
};

/* All zeroes is empty. */
struct windows {
	unsigned count;
	bool has_begun; /* to write the first, which can no longer start earlier */
	struct window all[WINDOWS_MAX];
};

/* Joins it to those that it overlaps. In a full list it is joined to a neighbour in any case. */
void windows_add(struct windows *windows, struct window window);
void windows_remove_first(struct windows *windows);
/* Whether any of them has a part of this time. */
bool windows_overlap(const struct windows *windows, uint64_t from_ns, uint64_t to_ns);

#endif
