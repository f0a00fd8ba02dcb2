/*
 * What happens to packets between the rules and one output's lane: cut-off, and then the cut at the
 * end of the headers; or, for flow records, their summaries. An output that asks for none of these
 * has no stages. One that does has a `struct output_stages` for each worker, which alone uses it;
 * any thread may read the counters.
 */
#ifndef RCAP_ENGINE_OUTPUT_STAGES_H
#define RCAP_ENGINE_OUTPUT_STAGES_H

#include "base/flow/summary.h"
#include "engine/output/config.h"
#include "engine/output/cutoff.h"
#include "engine/workers.h"

struct output_stages {
	_Alignas(CACHE_LINE) struct lane *lane;
	struct worker_flows *shared;	     /* with the worker's other outputs */
	struct cutoff_limit limit;	     /* of 0 bytes if there is none */
	const struct link_table *recordings; /* NULL unless its links are of several, kept apart */
	bool headers_only, summarises;
	enum counted_bytes counted;
	struct counter cut_off, untracked;
};

bool output_has_stages(const struct output_config *config);

/* For the control thread. It gives the worker what it still lacks for these stages. */
int output_stages_init(struct output_stages *stages, const struct output_config *config,
		       struct workers *workers, unsigned worker, struct error *err);

/* The first step: which of the packets to leave out. It counts nothing yet. */
struct cutoff_verdict output_stages_judge(struct output_stages *stages, const struct batch *batch,
					  uint64_t mask);
/* The second, for those packets or the first of them: counts, and appends the rest to the lane. */
void output_stages_append(struct output_stages *stages, const struct batch *batch, uint64_t mask,
			  struct cutoff_verdict verdict);

#endif
