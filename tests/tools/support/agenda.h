/* The events of a simulation, earliest first; those of one instant come in the order of adding. */
#ifndef TESTS_TOOLS_SUPPORT_AGENDA_H
#define TESTS_TOOLS_SUPPORT_AGENDA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct appointment {
	uint64_t time_ns, order;
	void (*happen)(void *subject);
	void *subject;
};

/* Zeros are an empty agenda at time 0. */
struct agenda {
	uint64_t now_ns, added;
	struct appointment *heap;
	size_t count, room;
};

/* Exits 2 if memory runs out. */
void agenda_add(struct agenda *agenda, uint64_t time_ns, void (*happen)(void *), void *subject);

/* Makes the next event happen. Returns false if none is due before end_ns. */
bool agenda_step(struct agenda *agenda, uint64_t end_ns);

#endif
