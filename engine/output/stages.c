#include "engine/output/stages.h"

#include <errno.h>

#include "base/hash.h"
#include "decode/payload.h"

bool output_has_stages(const struct output_config *config)
{
	return config->cutoff_bytes || config->headers_only || config->format.flows;
}

int output_stages_init(struct output_stages *stages, const struct output_config *config,
		       struct workers *workers, unsigned worker, struct error *err)
{
	struct worker_flows *shared = &workers->flows[worker];

	stages->shared = shared;
	stages->limit = (struct cutoff_limit){
		hash_bytes(0, (const uint8_t *)config->name, strlen(config->name)),
		config->cutoff_bytes,
	};
	if (config->format.links && config->format.links->links[0].recording)
		stages->recordings = config->format.links;
	stages->headers_only = config->headers_only;
	stages->summarises = config->format.flows;
	stages->counted = config->kind->counts_ip_bytes ? COUNT_IP_BYTES : COUNT_FRAME_BYTES;
	if (config->cutoff_bytes &&
	    ((!shared->batch && !(shared->batch = batch_flows_new())) ||
	     (!shared->cutoff && !(shared->cutoff = cutoff_new(workers->count)))))
		return fail(err, errno, NULL, "cannot allocate a table of flows for %s",
			    config->name);
	return 0;
}

/* Each recording keeps the start of a flow that several have seen. */
static struct cutoff_verdict judge_apart(struct output_stages *stages, const struct batch *batch,
					 uint64_t mask)
{
	struct cutoff_verdict all = { 0 };

	for (; mask; mask &= mask - 1) {
		unsigned link = batch->packets[__builtin_ctzll(mask)].link;
		struct cutoff_limit limit = stages->limit;
		struct cutoff_verdict one;

		limit.name_hash =
			hash_mix(limit.name_hash, stages->recordings->links[link].recording);
		one = cutoff_judge(stages->shared->cutoff, limit, stages->shared->batch, batch,
				   mask & -mask);
		all.cut |= one.cut;
		all.untracked |= one.untracked;
	}
	return all;
}

struct cutoff_verdict output_stages_judge(struct output_stages *stages, const struct batch *batch,
					  uint64_t mask)
{
	if (!stages->limit.bytes)
		return (struct cutoff_verdict){ 0 };
	if (UNLIKELY(stages->recordings))
		return judge_apart(stages, batch, mask);
	return cutoff_judge(stages->shared->cutoff, stages->limit, stages->shared->batch, batch,
			    mask);
}

/* Other outputs still want the batch whole. A pcapng comment may quote the payload, so it goes. */
static void cut_at_headers(struct batch *cut, const struct batch *batch, uint64_t mask)
{
	*cut = *batch;
	for (; mask; mask &= mask - 1) {
		struct packet *packet = &cut->packets[__builtin_ctzll(mask)];

		packet->caplen = payload_offset(batch->linktype, packet);
		packet->option_words = 0;
	}
}

void output_stages_append(struct output_stages *stages, const struct batch *batch, uint64_t mask,
			  struct cutoff_verdict verdict)
{
	struct summary_batch summaries;
	struct batch cut;

	counter_add(&stages->cut_off, mask_count(verdict.cut & mask));
	counter_add(&stages->untracked, mask_count(verdict.untracked & mask));
	if (!(mask &= ~verdict.cut))
		return;
	if (stages->headers_only) {
		cut_at_headers(&cut, batch, mask);
		batch = &cut;
	} else if (stages->summarises) {
		summary_batch_fill(&summaries, batch, mask, stages->counted);
		batch = &summaries.batch;
	}
	lane_append(stages->lane, batch, mask);
}
