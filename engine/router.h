/* What a worker does with each batch: decides where its packets go, and puts them in the lanes. */
#ifndef RCAP_ENGINE_ROUTER_H
#define RCAP_ENGINE_ROUTER_H

#include "base/error.h"
#include "base/net/packet.h"

enum route_result {
	ROUTE_FAILED = -1,
	ROUTE_MORE,
	ROUTE_COMPLETE, /* it has had all it wants, and may have cut the batch short */
};

struct router {
	/* Called by each worker with its own number. Sets the bits of the packets that went to at
	 * least one output. The batch is not empty. */
	enum route_result (*route)(struct router *router, unsigned worker, struct batch *batch,
				   uint64_t *matched, struct error *err);
};

#endif
