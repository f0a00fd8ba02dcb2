/*
 * A stage changes or removes packets between a source and the router, for all outputs. The control
 * thread opens and frees it. Workers call it concurrently, each with its own passage, and it keeps
 * what it must remember by the passage's `worker`. It never allocates, locks or blocks for them.
 */
#ifndef RCAP_ENGINE_STAGE_STAGE_H
#define RCAP_ENGINE_STAGE_STAGE_H

#include "base/counter.h"
#include "base/flow/ids.h"
#include "base/net/link.h"
#include "base/net/tunnel_set.h"
#include "engine/router.h"
#include "engine/stage/counts.h"

enum { STAGE_INTERFACES_MAX = 32 };

struct index_query;
struct mirror_gaps;

/* What the rules and the flags ask of the stages. */
struct stage_config {
	unsigned workers;
	int numa_node;
	bool replay; /* it has one worker, no watermarks, and a writer that does not sort */
	struct tunnel_set decap[STAGE_INTERFACES_MAX]; /* by interface; in a replay, the first */
	uint64_t dedup_ns;			       /* 0 for none */
	const struct flow_ids *flows;		       /* or NULL */
	struct mirror_gaps *mirror_gaps;	       /* or NULL */
	struct index_query *query; /* of a replay: for the files that it has yet to open */
	/* NULL unless the packets are of several recorders, between which nothing is matched. */
	const struct link_table *recorders;
};

/* Which of those recorders captured the packet, or 0. */
static inline unsigned recorder_of(const struct link_table *recorders, const struct packet *packet)
{
	return recorders ? recorders->links[packet->link].recording : 0;
}

/* One worker's way through the stages to the router. */
struct passage {
	unsigned worker;
	struct router *router;
	struct counter *matched, *unmatched;
	struct counter *counts; /* by enum stage_count */
	struct stage *const *next;
	enum route_result result;     /* once it is not ROUTE_MORE, nothing more is routed */
	unsigned stripped_past_limit; /* of the packets that -c cut off the last batch */
	struct error *err;
};

struct stage {
	const struct stage_kind *kind;
	unsigned lists; /* how many lists hold it: two during a reload */
};

struct stage_kind {
	/*
	 * Sets *stage, or leaves it NULL if the configuration does not ask for this kind. At a
	 * reload `earlier` is the stage in force, or NULL; to keep its state, set *stage to it. The
	 * reload can still be refused.
	 */
	int (*open)(struct stage **stage, const struct stage_config *config, struct stage *earlier,
		    struct error *err);
	void (*free)(struct stage *stage);
	/*
	 * Each packet of the batch, which is never empty, must be forwarded or removed, now or in a
	 * later call. The stage may change the batch.
	 */
	void (*run)(struct stage *stage, struct passage *passage, struct batch *batch);
	/*
	 * For a stage that holds packets back; or NULL. Forwards those that are overdue at this
	 * watermark, which for TIME_NEVER is all. Returns the time of the oldest that it still
	 * holds, or TIME_NEVER. It is called in each round of the worker.
	 */
	uint64_t (*tick)(struct stage *stage, struct passage *passage, uint64_t watermark_ns);
};

/* Hands a batch, which may be empty, to the next stage or the router. That may change it. */
void passage_forward(struct passage *passage, struct batch *batch);
/* Forwards the packets that the mask picks, and removes the others, for this reason. */
void passage_forward_only(struct passage *passage, struct batch *batch, uint64_t mask,
			  enum stage_count reason);

/* Once -c is reached, what the stages still hold or drop is no part of the capture. */
static inline void passage_count(struct passage *passage, enum stage_count count, uint64_t packets)
{
	if (passage->result == ROUTE_MORE)
		counter_add(&passage->counts[count], packets);
}

/* Packets that go no further are a part of `unmatched`. */
static inline void passage_remove(struct passage *passage, enum stage_count reason,
				  uint64_t packets)
{
	passage_count(passage, reason, packets);
	if (passage->result == ROUTE_MORE)
		counter_add(passage->unmatched, packets);
}

#endif
