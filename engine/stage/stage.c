#include "engine/stage/stage.h"

#include "base/net/tunnel.h"

static void route_batch(struct passage *passage, struct batch *batch)
{
	unsigned offered = batch->count;
	uint64_t matched = 0;

	passage->result = passage->router->route(passage->router, passage->worker, batch, &matched,
						 passage->err);
	if (passage->result == ROUTE_FAILED)
		return;
	counter_add(passage->matched, mask_count(matched));
	counter_add(passage->unmatched, batch->count - mask_count(matched));
	for (unsigned i = batch->count; batch->stripped && i < offered; i++)
		passage->stripped_past_limit += batch->stripped[i].depth > 0;
}

void passage_forward(struct passage *passage, struct batch *batch)
{
	struct stage *stage = *passage->next;

	if (!batch->count || passage->result != ROUTE_MORE)
		return;
	if (!stage) {
		route_batch(passage, batch);
		return;
	}
	passage->next++;
	stage->kind->run(stage, passage, batch);
	passage->next--;
}

void passage_forward_only(struct passage *passage, struct batch *batch, uint64_t mask,
			  enum stage_count reason)
{
	unsigned kept = 0;

	if (mask != batch_mask(batch->count)) {
		for (; mask; mask &= mask - 1, kept++) {
			batch->packets[kept] = batch->packets[__builtin_ctzll(mask)];
			if (batch->stripped)
				batch->stripped[kept] = batch->stripped[__builtin_ctzll(mask)];
		}
		passage_remove(passage, reason, batch->count - kept);
		batch->count = kept;
	}
	passage_forward(passage, batch);
}
