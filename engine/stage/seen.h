/*
 * The packets that were seen lately, by fingerprint, in a table of fixed size that all workers
 * share without a lock. It errs only by taking a copy for a new packet.
 *
 * It goes by packet time, and expects no order: an entry is kept for SEEN_LAG_NS beyond its window,
 * for a worker that is behind the others. That margin shrinks as the table fills, and for a packet
 * that recurs more than four times within it.
 */
#ifndef RCAP_ENGINE_STAGE_SEEN_H
#define RCAP_ENGINE_STAGE_SEEN_H

#include <stddef.h>

#include "base/clock.h"
#include "engine/stage/fingerprint.h"

#define SEEN_LAG_NS (128 * NS_PER_MS)

enum { SEEN_ENTRY_BYTES = 16 };

struct seen_table;

/* Masks of a batch. */
struct seen_verdicts {
	uint64_t copies;
	uint64_t no_room; /* not known to be copies, and not remembered */
};

/* The size is a power of two, and at least 512. NULL with errno on failure. */
struct seen_table *seen_new(size_t bytes, int numa_node);
/* Accepts NULL. */
void seen_free(struct seen_table *seen);
struct fingerprint_lines seen_lines(const struct seen_table *seen);

/*
 * Looks up the packets of the mask in turn, and remembers those that are new. A copy lies at most
 * the window before or after a packet that is remembered, and does not renew that. A trapped packet
 * must be recorded, so it is a copy only of another trapped one.
 */
struct seen_verdicts seen_add(struct seen_table *seen, const struct batch *batch,
			      const struct fingerprint prints[BATCH_MAX], uint64_t mask,
			      uint64_t window_ns);

#endif
