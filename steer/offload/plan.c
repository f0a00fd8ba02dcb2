#include "steer/offload/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/analysis/fragment.h"
#include "steer/offload/socket_filter.h"
#include "steer/offload/trap.h"
#include "steer/offload/tunnels.h"

/*
 * Which received frames the flow rules may miss, so that the socket must pass them. A rule that
 * matches everything misses none, and a rule with ports misses fragments.
 */
static enum received missed_by(const struct plan *plan, const struct plan_needs *needs)
{
	static const struct match everything;
	enum received missed = needs->fragments->count ? RECEIVED_FRAGMENTS : RECEIVED_ODD;

	for (size_t i = 0; i < plan->rule_count; i++) {
		if (match_contains(&plan->rules[i], &everything))
			return RECEIVED_NONE;
		if (match_has_ports(&plan->rules[i]))
			missed = RECEIVED_FRAGMENTS;
	}
	return missed;
}

static struct flow_budget budget_of(const struct plan_needs *needs,
				    const struct plan_options *options)
{
	size_t trap_masks = flow_rules_count_masks(needs->traps, needs->trap_count);
	size_t masks = MAX(trap_masks + PLAN_COPY_MASKS_MIN, PLAN_MASKS_MAX);

	return (struct flow_budget){
		.rules = options->rules_max ?: PLAN_RULES_MAX,
		.masks = options->masks_max ?: masks,
	};
}

/* A rule inside an earlier one would do nothing, or deliver its frames a second time. */
static void add_rule(struct plan *plan, struct match rule)
{
	for (size_t i = 0; i < plan->rule_count; i++)
		if (match_contains(&plan->rules[i], &rule))
			return;
	plan->rules[plan->rule_count++] = rule;
}

/* Copies those with this action that are for the common queues, or for others. */
static size_t select_table(struct match *selected, const struct match *rules, size_t count,
			   enum match_action action, bool own)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++)
		if (rules[i].action == action && !!rules[i].group == own)
			selected[kept++] = rules[i];
	return kept;
}

/* Each table may use half of the rules that are to spare, so the copies keep some. */
static int refine_traps(struct plan *plan, size_t rules_max)
{
	size_t count = plan->rule_count, spare = rules_max - count;
	struct match *traps = calloc(count + 1, sizeof(*traps));
	int result = 0;

	if (!traps)
		return -ENOMEM;
	memcpy(traps, plan->rules, count * sizeof(*traps));
	plan->rule_count = 0;
	for (unsigned action = MATCH_TAKE; action <= MATCH_DROP; action++) {
		for (int own = 0; own <= 1 && result >= 0; own++) {
			struct match *room = plan->rules + plan->rule_count;
			size_t before = select_table(room, traps, count, action, own);

			result = flow_groups_refine(&(struct adapter_table){ .has_anchor = !own },
						    room, before, before + spare / 2);
			plan->rule_count += MAX(result, 0);
			spare = spare + before - MAX(result, 0);
		}
	}
	free(traps);
	return MIN(result, 0);
}

/* Returns 0, -E2BIG or -ENOMEM. */
static int add_traps(struct plan *plan, const struct plan_needs *needs, struct flow_budget budget)
{
	if (needs->trap_count > budget.rules ||
	    flow_rules_count_masks(needs->traps, needs->trap_count) > budget.masks)
		return -E2BIG;
	for (unsigned action = MATCH_TAKE; action <= MATCH_DROP; action++)
		for (size_t i = 0; i < needs->trap_count; i++)
			if (needs->traps[i].action == action)
				add_rule(plan, needs->traps[i]);
	/* Each group of workers needs one rule at least. */
	return refine_traps(plan, MAX(budget.rules, plan->rule_count + needs->group_count) -
					  needs->group_count);
}

/*
 * The common copies have a table to themselves. The others share one. Its
 * flow groups go to whoever asks first, but each may add a few: a rule that is widened much would
 * fill its queues with the traffic of others.
 */
static int share_table(struct flow_budget *share, const struct plan *plan, unsigned group)
{
	size_t first = plan->rule_count;
	int used;

	share->table.has_anchor = !group;
	share->groups = FLOW_GROUPS_BUDGET;
	if (!group)
		return 0;
	while (first && plan->rules[first - 1].action == MATCH_COPY)
		first--;
	share->table.rules = plan->rules + first;
	share->table.count = plan->rule_count - first;
	used = flow_groups_count(&share->table, NULL, 0);
	if (used < 0)
		return used;
	share->groups = MAX(FLOW_GROUPS_BUDGET, used + FLOW_GROUPS_LARGE);
	return 0;
}

/* Adds the rules of one group of workers, which gets one of `shares` equal parts of the rest. */
static int add_copies(struct plan *plan, const struct cover *cover, unsigned group,
		      struct flow_budget budget, unsigned shares)
{
	struct match *room = plan->rules + plan->rule_count;
	struct flow_budget share = {
		.rules = (budget.rules - plan->rule_count) / shares,
		.masks = (budget.masks - flow_rules_count_masks(plan->rules, plan->rule_count)) /
			 shares,
		.table = budget.table,
	};
	int count;

	if (!group && share.rules > 2 * budget.table.count)
		share.rules -= budget.table.count;
	if (!share.rules || !share.masks)
		return -E2BIG;
	count = share_table(&share, plan, group)
			?: flow_rules_build(room, cover, share, &plan->widened);
	for (int i = 0; i < count; i++) {
		room[i].group = group;
		add_rule(plan, room[i]);
	}
	return MIN(count, 0);
}

/* Each joins the rule that delivers its tunnel, if that is for the common queues. */
static void add_inner_rules(struct plan *plan, struct flow_budget budget)
{
	const struct match *end = plan->rules + plan->rule_count;

	for (size_t i = 0; i < budget.table.count && plan->rule_count < budget.rules; i++) {
		struct match rule = budget.table.rules[i];
		const struct match *outer = plan->rules;

		while (outer < end && !match_contains(outer, &rule))
			outer++;
		if (outer == end || outer->group || outer->action == MATCH_DROP)
			continue;
		rule.action = outer->action;
		plan->rules[plan->rule_count++] = rule;
	}
}

static int plan_rules(struct plan *plan, const struct plan_needs *needs,
		      const struct plan_options *options)
{
	struct flow_budget budget = budget_of(needs, options);
	struct match inner[INNER_RULES_MAX];
	unsigned shares = 0;
	int result;

	/* The common copies leave room for these. */
	budget.table.rules = inner;
	budget.table.count = inner_rules_list(inner, &options->decap);
	plan->rules = calloc(budget.rules, sizeof(*plan->rules));
	result = plan->rules ? add_traps(plan, needs, budget) : -ENOMEM;
	for (unsigned group = 0; group < needs->group_count; group++)
		shares += needs->copies[group].count > 0;
	/* Group 0 goes last, so that its rules cannot displace those of the other groups. */
	for (unsigned turn = 1; turn <= needs->group_count && !result; turn++) {
		unsigned group = turn % needs->group_count;

		if (needs->copies[group].count)
			result = add_copies(plan, &needs->copies[group], group, budget, shares--);
	}
	if (!result)
		add_inner_rules(plan, budget);
	return result;
}

/* One cover serves both directions, but the kernel drops a direction that has no packets. */
static int build_for_directions(struct plan *plan, const struct plan_needs *needs,
				struct socket_filter_options *socket)
{
	struct cover both = { 0 };
	int result = cover_union(&both, needs->wanted) ?: cover_union(&both, needs->sent);

	if (!needs->wanted->count)
		socket->received = RECEIVED_NONE;
	socket->sent &= needs->sent->count > 0;
	if (!result)
		result = socket_filter_build(&plan->socket_filter, &both, socket);
	cover_free(&both);
	return result;
}

static int plan_fill(struct plan *plan, const struct plan_needs *needs,
		     const struct plan_options *options)
{
	uint32_t snaplen = options->snaplen ?: SNAPLEN_MAX;
	struct socket_filter_options socket = {
		.layout = layout_of(needs->linktype),
		.received = options->direction == DIRECTION_OUT ? RECEIVED_NONE : RECEIVED_ALL,
		.sent = options->direction != DIRECTION_IN,
		.sent_on_loopback = !options->loopback_once,
		.fragments = needs->fragments,
		/* A tag from the metadata can only be put back into a whole Ethernet header. */
		.keep_bytes = MAX(MAX(snaplen, ETH_HLEN), needs->reach),
		.memory_bytes = options->socket_memory_bytes ?: PLAN_SOCKET_MEMORY_BYTES,
	};

	if (options->mirror && options->direction != DIRECTION_OUT) {
		int result = plan_rules(plan, needs, options);

		if (result)
			return result;
		socket.received = missed_by(plan, needs);
	}
	if (needs->sent)
		return build_for_directions(plan, needs, &socket);
	return socket_filter_build(&plan->socket_filter, needs->wanted, &socket);
}

/* A cube that names a class counts double, and one that merely includes it counts once. */
static enum rss_class find_main_class(const struct cover *cover)
{
	enum rss_class best = 0;
	size_t votes[RSS_CLASSES] = { 0 };

	for (enum rss_class i = 0; i < RSS_CLASSES; i++) {
		for (size_t j = 0; j < cover->count; j++) {
			const struct cube *cube = &cover->cubes[j];
			struct range protocol = cube->ranges[FIELD_PROTOCOL];

			if (cube->family == family_of_ethertype(rss_classes[i].ethertype) &&
			    range_holds(protocol, rss_classes[i].protocol))
				votes[i] += 1 + (protocol.low == protocol.high);
		}
		if (votes[i] > votes[best])
			best = i;
	}
	return best;
}

static int compose(struct plan *plan, const struct plan_needs *needs,
		   const struct plan_options *options, struct error *err)
{
	struct flow_budget budget = budget_of(needs, options);
	int result;

	*plan = (struct plan){ .main_class = find_main_class(needs->wanted),
			       .needs_direction = needs->sent };
	plan->may_match_roce = cover_may_hold_roce(needs->wanted) ||
			       (needs->sent && cover_may_hold_roce(needs->sent));
	if (options->mirror && needs->linktype != LINK_ETHERNET)
		return fail(err, 0, "use --backend kernel", "flow rules need an Ethernet link");
	result = plan_fill(plan, needs, options);
	if (!result)
		return 0;
	plan_free(plan);
	if (result == -E2BIG)
		return fail(
			err, 0, "take or drop less, or give fewer rules queues of their own",
			"the steering needs more than the adapter's %zu flow rules or %zu masks",
			budget.rules, budget.masks);
	if (result == -ENOSPC)
		return fail(err, 0, "raise net.core.optmem_max",
			    "no socket filter fits in %zu bytes", options->socket_memory_bytes);
	return fail(err, -result, NULL, "cannot plan the steering");
}

int plan_compose(struct plan *plan, const struct plan_needs *needs,
		 const struct plan_options *options, struct error *err)
{
	struct wide_needs wide;
	int result;

	if (!options->decap.kinds && !options->dedup)
		return compose(plan, needs, options, err);
	*plan = (struct plan){ 0 };
	if (options->take && options->decap.kinds &&
	    !traps_suit_decap(needs->traps, needs->trap_count))
		return refuse_trap_under_decap("cannot take only some packets", err);
	if (wide_needs_init(&wide, needs, &options->decap, options->dedup))
		result = fail(err, ENOMEM, NULL, "cannot plan the steering");
	else
		result = compose(plan, &wide.needs, options, err);
	wide_needs_free(&wide);
	return result;
}

static int plan_take(struct plan *plan, struct plan_needs needs, const struct plan_options *options,
		     struct error *err)
{
	struct trap trap;
	struct error cause;
	int result;

	if (!options->mirror)
		return fail(err, 0, "use --tap mirror", "only an adapter can take packets");
	if (trap_build(&trap, needs.wanted, MATCH_TAKE, &cause))
		return fail(err, cause.code, cause.remedy, "cannot take this filter's packets: %s",
			    cause.what);
	needs.traps = trap.rules;
	needs.trap_count = trap.count;
	needs.copies = &trap.leftover;
	result = plan_compose(plan, &needs, options, err);
	trap_free(&trap);
	return result;
}

static int add_fragments(struct cover *fragments, const struct filter *filter)
{
	for (; filter && filter_follows_fragments(filter); filter = filter_for_sent(filter))
		if (fragment_cover_add(fragments, filter_cover(filter)))
			return -ENOMEM;
	return 0;
}

int plan_build(struct plan *plan, const struct filter *filter, const struct plan_options *options,
	       struct error *err)
{
	struct cover fragments = { 0 };
	struct plan_needs needs = {
		.linktype = filter_linktype(filter),
		.reach = filter_reach(filter),
		.wanted = filter_cover(filter),
		.sent = filter_for_sent(filter) ? filter_cover(filter_for_sent(filter)) : NULL,
		.fragments = &fragments,
		.copies = filter_cover(filter),
		.group_count = 1,
	};
	int result;

	*plan = (struct plan){ 0 };
	if (add_fragments(&fragments, filter))
		result = fail(err, ENOMEM, NULL, "cannot plan the steering");
	else if (options->take)
		result = plan_take(plan, needs, options, err);
	else
		result = plan_compose(plan, &needs, options, err);
	cover_free(&fragments);
	return result;
}

static int count_table(const struct plan *plan, enum match_action action, bool own, bool has_anchor)
{
	struct match *rules = calloc(plan->rule_count + 1, sizeof(*rules));
	size_t count;
	int groups;

	if (!rules)
		return -ENOMEM;
	count = select_table(rules, plan->rules, plan->rule_count, action, own);
	/* Drops have a counter of their own, which is made for the first of them. */
	has_anchor |= action == MATCH_DROP && count;
	groups = flow_groups_count(&(struct adapter_table){ .has_anchor = has_anchor }, rules,
				   count);
	free(rules);
	return groups;
}

int plan_count_groups(struct plan_groups *groups, const struct plan *plan, bool take)
{
	int common_takes = count_table(plan, MATCH_TAKE, false, take);
	int own_takes = count_table(plan, MATCH_TAKE, true, false);
	int drops = count_table(plan, MATCH_DROP, false, false);

	groups->copies = count_table(plan, MATCH_COPY, false, !take);
	groups->own_copies = count_table(plan, MATCH_COPY, true, false);
	groups->traps = common_takes + own_takes + drops;
	return (common_takes | own_takes | drops | groups->copies | groups->own_copies) < 0
		       ? -ENOMEM
		       : 0;
}

void plan_free(struct plan *plan)
{
	free(plan->rules);
	free(plan->socket_filter.filter);
	*plan = (struct plan){ 0 };
}
