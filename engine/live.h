/* One interface being captured: picks its back end, steers it and follows its losses. For the
 * control thread. */
#ifndef RCAP_ENGINE_LIVE_H
#define RCAP_ENGINE_LIVE_H

#include "base/link.h"
#include "capture/link_drops.h"
#include "capture/source.h"
#include "steer/plan.h"

enum backend { BACKEND_AUTO, BACKEND_MLX5, BACKEND_KERNEL };

/* Says what a source should deliver. */
struct planner {
	int (*build)(void *context, const struct live_config *config, struct plan_options *options,
		     struct plan *plan, struct error *err);
	void *context;
};

struct live {
	/* Set before live_open(). */
	struct live_config config;
	enum backend backend;
	struct link *link; /* its entry in the link table, which it keeps current */

	struct source *source;
	bool on_adapter;
	struct losses losses;
	struct link_drops drops;
	uint64_t drops_read_ns;
};

/* Whether live_open() will try an adapter, and so may want to lock memory. */
bool live_may_use_adapter(const struct live *live);

/* Opens a source and starts its traffic. With BACKEND_AUTO it falls back, and says why. */
int live_open(struct live *live, struct planner planner, struct error *err);
void live_close(struct live *live);

/* Brings the losses up to date. `final`: the queues have ended. */
void live_read_losses(struct live *live, bool final);

#endif
