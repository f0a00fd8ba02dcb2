/*
 * The adapter cannot swap its rules atomically, so a change makes before it breaks:
 *
 *	1. Tell the workers of the new rules (overlap.h).
 *	2. Add them beside the old ones, and let the sockets pass what either steering wants.
 *	3. Name the cut, and wait until it is well past.
 *	4. Remove the old rules, and narrow the socket filter.
 *	5. Move new rules into the large flow groups that the old ones have left.
 *
 * If the adapter has no room for both sets, the change goes by way of a smaller set: the bridge.
 */
#include "capture/mlx5/steering/steerer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "capture/packet/socket_program.h"

/* No frame is stamped this long after its rule has gone. */
enum { STRAY_NS = OVERLAP_DOUBT_NS / 8 };

static int filter_sockets(struct steerer *steerer, const struct sock_fprog *program,
			  struct error *err)
{
	return steerer->sockets->ops->steer(steerer->sockets,
					    &(struct steering){ .socket_filter = *program }, err);
}

/* While frames change their way, the sockets bring what either steering expects of them. */
static int filter_sockets_for_both(struct steerer *steerer, const struct sock_fprog *program,
				   struct error *err)
{
	struct sock_fprog both;
	int result;

	if (!steerer->program.len)
		return filter_sockets(steerer, program, err);
	if (socket_program_join(&both, program, &steerer->program, err))
		return -1;
	result = filter_sockets(steerer, &both, err);
	free(both.filter);
	return result;
}

/* Steps 1 to 4, but for narrowing the socket filter. Takes over the rules. */
static int hand_over(struct steerer *steerer, struct rule_set *rules,
		     const struct sock_fprog *program, struct error *err)
{
	struct overlap *overlap = steerer->overlap;
	const struct rule_set *old = overlap_rules(overlap);
	bool first = !steerer->program.len;

	if (overlap_begin(overlap, rules, err))
		return -1;
	if (flow_rules_add(steerer->flow_rules, rules, err) ||
	    filter_sockets_for_both(steerer, program, err)) {
		flow_rules_keep(steerer->flow_rules, old);
		overlap_end(overlap, card_clock_now_ns(steerer->clock) + STRAY_NS);
		return -1;
	}
	/* Nothing was being delivered, so the new rules hold from the beginning of time. */
	if (first) {
		overlap_cut(overlap, 0);
		overlap_end(overlap, 0);
		return 0;
	}
	overlap_cut(overlap, card_clock_now_ns(steerer->clock) + OVERLAP_DOUBT_NS);
	clock_sleep(2 * (uint64_t)OVERLAP_DOUBT_NS);
	flow_rules_keep(steerer->flow_rules, rules);
	overlap_end(overlap, card_clock_now_ns(steerer->clock) + STRAY_NS);
	return 0;
}

static bool sets_are_equal(const struct rule_set *a, const struct rule_set *b)
{
	return a->count == b->count && !memcmp(a->rules, b->rules, a->count * sizeof(*a->rules));
}

/* One whole change. Nothing has changed if it fails. */
static int step_to(struct steerer *steerer, const struct match *rules, size_t count,
		   const struct sock_fprog *program, struct error *err)
{
	struct rule_set *set = rule_set_new(rules, count, err);
	struct sock_fprog copy = { 0 };
	struct error ignored;
	int result;

	if (!set || socket_program_copy(&copy, program, err)) {
		rule_set_free(set);
		return -1;
	}
	if (sets_are_equal(set, overlap_rules(steerer->overlap))) {
		rule_set_free(set);
		result = filter_sockets(steerer, &copy, err);
	} else {
		result = hand_over(steerer, set, &copy, err);
		/* Should this fail, the filter that stays passes more, which is harmless. */
		if (!result)
			filter_sockets(steerer, &copy, &ignored);
	}
	free(result ? copy.filter : steerer->program.filter);
	if (!result)
		steerer->program = copy;
	return result;
}

/*
 * Makes room when both sets do not fit: one rule that copies everything stands in for the copying
 * rules that are to go. Traps are never widened, so the old ones stay. Returns the length of the
 * bridge, which has room for all the old rules, or 0 if it would free nothing.
 */
static size_t build_bridge(struct match *bridge, const struct rule_set *old,
			   const struct rule_set *wanted)
{
	size_t count = 0;

	for (size_t i = 0; i < old->count; i++)
		if (old->rules[i].action != MATCH_COPY || rule_set_find(wanted, &old->rules[i]))
			bridge[count++] = old->rules[i];
	if (count + 1 >= old->count)
		return 0;
	bridge[count] = (struct match){ 0 };
	return count + 1;
}

/* `err` holds the failure of the direct change, which stands unless this gets further. */
static int cross_bridge(struct steerer *steerer, const struct match *rules, size_t count,
			const struct sock_fprog *program, struct error *err)
{
	const struct rule_set *in_force = overlap_rules(steerer->overlap);
	struct error ignored;
	struct rule_set *old = rule_set_new(in_force->rules, in_force->count, &ignored);
	struct rule_set *wanted = rule_set_new(rules, count, &ignored);
	struct match *bridge = calloc(in_force->count + 1, sizeof(*bridge));
	size_t length = old && wanted && bridge ? build_bridge(bridge, old, wanted) : 0;
	int result = -1;

	if (length && !step_to(steerer, bridge, length, &steerer->program, &ignored)) {
		result = step_to(steerer, rules, count, program, err);
		/* If even the old rules no longer fit, the bridge delivers all that they did. */
		if (result)
			step_to(steerer, old->rules, old->count, &steerer->program, &ignored);
	}
	free(bridge);
	rule_set_free(wanted);
	rule_set_free(old);
	return result;
}

/*
 * Copies the rules, giving each a group of workers that it can have now. The adapter delivers to
 * both QPs if two rules differ only in those (Linux fs_core.c:add_rule_fg). So a rule that moves
 * between groups goes to the common one for a step. Returns whether any does.
 */
static bool assign_groups(const struct steerer *steerer, const struct steering *steering,
			  struct match *rules)
{
	bool deferred = false;

	for (size_t i = 0; i < steering->rule_count; i++) {
		const struct match *installed;

		rules[i] = steering->rules[i];
		if (rules[i].action == MATCH_DROP ||
		    !mlx5_rss_has_group(steerer->rss, rules[i].group))
			rules[i].group = 0;
		installed = rule_set_find(overlap_rules(steerer->overlap), &rules[i]);
		if (installed && installed->group != rules[i].group) {
			rules[i].group = 0;
			deferred = true;
		}
	}
	return deferred;
}

int steerer_steer(struct steerer *steerer, const struct steering *steering, struct error *err)
{
	const struct sock_fprog *program = &steering->socket_filter;
	size_t count = steering->rule_count;
	struct match *rules = calloc(count + 1, sizeof(*rules));
	struct error ignored;
	bool deferred;
	int result;

	if (!rules)
		return fail(err, errno, NULL, "cannot allocate %zu flow rules", count);
	deferred = assign_groups(steerer, steering, rules);
	result = step_to(steerer, rules, count, program, err);
	if (result && (err->code == ENOSPC || err->code == ENOMEM))
		result = cross_bridge(steerer, rules, count, program, err);
	/*
	 * The new steering is in force already. This only decides which workers get some packets.
	 */
	if (!result && deferred) {
		assign_groups(steerer, steering, rules);
		step_to(steerer, rules, count, program, &ignored);
	}
	flow_rules_regroup(steerer->flow_rules);
	free(rules);
	overlap_collect(steerer->overlap);
	return result;
}

void steerer_destroy(struct steerer *steerer)
{
	free(steerer->program.filter);
}
