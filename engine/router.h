/*
 * What a worker does with each batch: decide where its packets go, and copy them into the lanes of
 * those outputs. rules_router.h implements it; workers need to know nothing of rules or outputs.
 */
#ifndef RCAP_ENGINE_ROUTER_H
#define RCAP_ENGINE_ROUTER_H

#include "base/error.h"
#include "base/net/packet.h"

enum route_result {
	ROUTE_FAILED = -1,
	ROUTE_MORE,
	ROUTE_COMPLETE, /* -c is reached; it may have cut the batch short */
};

struct router {
	/*
	 * Workers call it concurrently, each with its own number, and never with an empty batch. It
	 * sets the bits in *matched of the packets that went to at least one output.
	 */
	enum route_result (*route)(struct router *router, unsigned worker, struct batch *batch,
				   uint64_t *matched, struct error *err);
	/* What a batch goes through first (engine/stage/stages.h), or NULL. */
	struct stage **stages;
};

#endif
