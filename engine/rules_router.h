/*
 * The router for one version of the rules, with the hit counts of those rules. A reload builds
 * another, and frees this one when the workers have changed over. Workers call only router.route();
 * everything here is for the control thread.
 */
#ifndef RCAP_ENGINE_RULES_ROUTER_H
#define RCAP_ENGINE_RULES_ROUTER_H

#include "engine/input/live.h"
#include "engine/link_rules.h"
#include "engine/output/output.h"
#include "engine/stats/rule_counts.h"

struct rules_router {
	struct router router;
	struct rules *rules;
	struct output **outputs; /* as the rules number them; borrowed */

	struct link_rules compiled;
	/* What is left of -c in a replay, which has one worker; or 0. Set it before the start. */
	uint64_t packets_left;

	/* By rule: an output's index, a counter's plus the outputs, or a constant. */
	uint32_t *targets;
	struct balance **balances;  /* by output; NULL but for the first of several targets */
	struct route_state *states; /* by worker */
	unsigned worker_count;

	struct rule_counts counts;
	uint64_t earlier_discarded[SOURCES_MAX]; /* before the last reload */
};

/* Takes over the rules, even on failure. NULL if `diagnostics` has errors, or else with err set. */
struct rules_router *rules_router_new(struct rules *rules, const struct link_rules_config *config,
				      struct diagnostics *diagnostics, struct error *err);
void rules_router_free(struct rules_router *router);

/* Once `outputs` is filled in. Fails if one of them cannot hold the links' packets. */
int rules_router_connect(struct rules_router *router, unsigned workers, struct error *err);

/* After that. It shares those of the router in force, if there is one, that have not changed. */
int rules_router_open_stages(struct rules_router *router, const struct rules_router *in_force,
			     int numa_node, struct error *err);

/* Before the workers change over, so that later fragments still follow their datagram. */
void rules_router_inherit_fragments(struct rules_router *router, struct rules_router *earlier);

/* Plans by this router alone, for as long as it lives. */
struct planner rules_router_planner(struct rules_router *router);
/* That planner's build(). The context is the router. */
int rules_router_plan(void *context, const struct live_config *config, struct plan_options *options,
		      struct plan *plan, struct error *err);

/* The packets that an adapter took from the host for a drop rule to discard in software. */
uint64_t rules_router_discarded(const struct rules_router *router, unsigned interface);
/* Carries the counts across a reload. It spoils `earlier`, which can then only be freed. */
void rules_router_inherit(struct rules_router *router, struct rules_router *earlier);

#endif
