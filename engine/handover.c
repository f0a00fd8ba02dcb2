#include "engine/handover.h"

#include <errno.h>
#include <string.h>

static bool plan_has(const struct plan *plan, const struct match *rule)
{
	for (size_t i = 0; i < plan->rule_count; i++)
		if (!memcmp(&plan->rules[i], rule, sizeof(*rule)))
			return true;
	return false;
}

/* The new plan, in which a rule takes or drops only if the old plan has the very same rule. */
static int plan_handover(void *context, const struct live_config *config,
			 struct plan_options *options, struct plan *plan, struct error *err)
{
	struct handover *handover = context;
	struct plan old = { 0 };
	bool have_old = false;
	size_t kept = 0;

	if (rules_router_plan(handover->to, config, options, plan, err))
		return -1;
	/* The sniff tap must refuse take and drop rules now, while the reload can be undone. */
	if (config->tap == TAP_SNIFF)
		return 0;
	for (size_t i = 0; i < plan->rule_count; i++) {
		struct match rule = plan->rules[i];
		bool traps = rule.action != MATCH_COPY;

		if (traps && !have_old &&
		    rules_router_plan(handover->from, config, options, &old, err)) {
			plan_free(plan);
			return -1;
		}
		have_old |= traps;
		if (traps && !plan_has(&old, &rule)) {
			handover->deferred = true;
			if (handover->no_copies)
				continue;
			rule.action = MATCH_COPY;
		}
		plan->rules[kept++] = rule;
	}
	plan->rule_count = kept;
	plan_free(&old);
	return 0;
}

int handover_steer(struct handover *handover, struct sources *sources, struct error *err)
{
	struct planner planner = { plan_handover, handover };

	if (!sources_steer(sources, planner, err))
		return 0;
	/* Some firmware has no flow rules that copy. */
	handover->no_copies = handover->deferred && err->code == EOPNOTSUPP;
	return handover->no_copies ? sources_steer(sources, planner, err) : -1;
}

int handover_finish(struct handover *handover, struct sources *sources, struct error *err)
{
	struct planner in_force = rules_router_planner(handover->to);
	struct error ignored;

	if (!handover->deferred || !sources_steer(sources, in_force, err))
		return 0;
	if (err->code != ENOSPC)
		return sources_steer(sources, in_force, err); /* a busy card may refuse once */
	/* A full table has room for the new rules once the copies that stood in for them go. */
	handover->no_copies = true;
	if (!handover_steer(handover, sources, &ignored) && !sources_steer(sources, in_force, err))
		return 0;
	/* That failed too, so put the copies back: the packets are then at least recorded. */
	handover->no_copies = false;
	handover_steer(handover, sources, &ignored);
	return -1;
}
