/* The command line's router: one filter, one output. */
#ifndef RCAP_ENGINE_FILTER_ROUTER_H
#define RCAP_ENGINE_FILTER_ROUTER_H

#include "engine/live.h"
#include "engine/output.h"

struct filter_router {
	struct router router;

	/* Set before filter_router_init(). The pointers are borrowed. */
	const char *text;
	bool literal_vlan;
	bool takes; /* some packets may be trapped */
	const struct link_table *links;
	const struct notifier *notifier;
	uint64_t packets_left; /* for a replay, which can stop on the very packet; 0: no limit */

	/* A file can bring a new interface at any point; the replay's one worker then adds to
	 * these. */
	const struct filter *by_link[LINKS_MAX];
	struct filter *compiled[LINKS_MAX];
	unsigned link_count, compiled_count;

	const struct output *output;
	struct lane *lanes[WORKERS_MAX];
};

/* Compiles the filter for every link in the table. Destroy it even after a failure. */
int filter_router_init(struct filter_router *router, struct error *err);
void filter_router_destroy(struct filter_router *router);

/* Fails if the output's format cannot hold the links' packets. */
int filter_router_connect(struct filter_router *router, struct output *output, unsigned workers,
			  struct error *err);

struct planner filter_router_planner(struct filter_router *router);

#endif
