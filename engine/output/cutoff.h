/*
 * `cutoff SIZE`: keeps the start of each flow. Where it cannot be sure, it keeps the packet.
 *
 * One worker's state serves all outputs, so its size does not grow with their number. It knows an
 * output by name, and so is none the worse for a reload. The control thread makes and frees it.
 */
#ifndef RCAP_ENGINE_OUTPUT_CUTOFF_H
#define RCAP_ENGINE_OUTPUT_CUTOFF_H

#include "base/net/flow_key.h"

struct cutoff;

/* One output's setting. */
struct cutoff_limit {
	uint64_t name_hash;
	uint32_t bytes;
};

/* Masks over a batch. */
struct cutoff_verdict {
	uint64_t cut;
	uint64_t untracked; /* kept, because the table had no room for their flows */
};

/* For one of `workers`, which divide the memory between them. NULL with errno on failure. */
struct cutoff *cutoff_new(unsigned workers);
void cutoff_free(struct cutoff *cutoff);

struct cutoff_verdict cutoff_judge(struct cutoff *cutoff, struct cutoff_limit limit,
				   struct batch_flows *flows, const struct batch *batch,
				   uint64_t mask);

#endif
