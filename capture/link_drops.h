/*
 * The packets that an interface itself had no room for. They are the whole interface's, matching
 * or not, so they stand outside rcap's sums. For one thread.
 */
#ifndef RCAP_CAPTURE_LINK_DROPS_H
#define RCAP_CAPTURE_LINK_DROPS_H

#include <stdbool.h>
#include <stdint.h>

struct link_drops {
	bool known;
	uint64_t total; /* since the first reading */
	uint64_t last_reading;
};

/* A reading below the last one means that the counter was reset, and has counted up from zero. */
void link_drops_note(struct link_drops *drops, uint64_t reading);
/* Notes a reading from the kernel, if there is one to be had. */
void link_drops_update(struct link_drops *drops, unsigned interface_index);

#endif
