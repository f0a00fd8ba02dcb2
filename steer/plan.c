#include "steer/plan.h"

#include <errno.h>
#include <stdlib.h>

#include "steer/flow_rules.h"
#include "steer/socket_filter.h"

/* The most that the rules can miss of what the card receives. */
static enum received missed_by(const struct plan *plan)
{
	static const struct match everything;
	enum received missed = RECEIVED_ODD;

	for (size_t i = 0; i < plan->rule_count; i++) {
		if (match_contains(&plan->rules[i], &everything))
			return RECEIVED_NONE;
		if (plan->rules[i].mask.src_port || plan->rules[i].mask.dst_port)
			missed = RECEIVED_FRAGMENTS;
	}
	return missed;
}

static int plan_rules(struct plan *plan, const struct cover *cover,
		      const struct plan_options *options)
{
	struct flow_budget budget = {
		.rules = options->rules_max ? options->rules_max : PLAN_RULES_MAX,
		.masks = options->masks_max ? options->masks_max : PLAN_MASKS_MAX,
	};
	int count;

	plan->rules = calloc(budget.rules, sizeof(*plan->rules));
	count = plan->rules ? flow_rules_build(plan->rules, cover, budget) : -ENOMEM;
	if (count < 0)
		return count;
	plan->rule_count = count;
	return 0;
}

static int plan_fill(struct plan *plan, const struct filter *filter,
		     const struct plan_options *options)
{
	const struct cover *cover = filter_cover(filter);
	uint32_t snaplen = options->snaplen ? options->snaplen : SNAPLEN_MAX;
	struct socket_filter_options socket = {
		.layout = layout_of(filter_linktype(filter)),
		.received = options->direction == DIRECTION_OUT ? RECEIVED_NONE : RECEIVED_ALL,
		.sent = options->direction != DIRECTION_IN,
		.sent_on_loopback = !options->loopback_once,
		/* A tag from the metadata can only be put back into a whole Ethernet header. */
		.keep_bytes = MAX(MAX(snaplen, ETH_HLEN), filter_reach(filter)),
		.memory_bytes = options->socket_memory_bytes ? options->socket_memory_bytes
							     : PLAN_SOCKET_MEMORY_BYTES,
	};

	if (options->mirror && options->direction != DIRECTION_OUT) {
		if (plan_rules(plan, cover, options))
			return -ENOMEM;
		socket.received = missed_by(plan);
	}
	return socket_filter_build(&plan->socket_filter, cover, &socket);
}

int plan_build(struct plan *plan, const struct filter *filter, const struct plan_options *options,
	       struct error *err)
{
	int result;

	*plan = (struct plan){ 0 };
	if (options->mirror && filter_linktype(filter) != LINK_ETHERNET)
		return fail(err, 0, "use --backend kernel", "flow rules need an Ethernet link");
	result = plan_fill(plan, filter, options);
	if (!result)
		return 0;
	plan_free(plan);
	if (result == -ENOSPC)
		return fail(err, 0, "raise net.core.optmem_max",
			    "no socket filter fits in %zu bytes", options->socket_memory_bytes);
	return fail(err, -result, NULL, "cannot plan the steering");
}

void plan_free(struct plan *plan)
{
	free(plan->rules);
	free(plan->socket_filter.filter);
	*plan = (struct plan){ 0 };
}
