/*
 * Works out the flow rules of `take` and `drop` (steer/offload/trap.h), while the classifier is
 * built.
 *
 * Rules act in the file's order, but an adapter knows no order among flow rules. Given `ignore: tcp
 * dst port 22` and then `drop: tcp`, the flow rules of the second must not keep SSH from the host.
 * So the cover of each earlier rule that stops packets for the host is subtracted first. If that
 * cannot be done exactly, the rule is refused.
 *
 * There are two sets of traps: for the rules as written, and for `tap take`, under which every
 * capture rule takes too.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/classify/state.h"
#include "steer/offload/flow_rules.h"

enum { TAKE_TAP_FLAGS = FLAG_TRAPS | FLAG_CAPTURES };

/* The rule whose trap is being built. A step that refuses it fills in `err`. */
struct traps_attempt {
	const struct classifier *classifier;
	struct trap_set *set;
	size_t number;
	const struct rule *rule;
	struct trap *trap;
	enum match_action action;
	struct error *err;
	size_t ordinal; /* among the rules that trap, from 1 */
};

static const char *verb_of(const struct traps_attempt *attempt)
{
	if (attempt->rule->action == RULE_CAPTURE)
		return "capture under `tap take`";
	return rule_action_name(attempt->rule->action);
}

static const struct cover *cover_of(const struct traps_attempt *attempt, size_t rule)
{
	static const struct cover unknown;
	const struct cover *cover = attempt->classifier->compiled[rule].expr.cover;

	return cover ? cover : &unknown;
}

/*
 * Whether an earlier rule stops packets that must still reach the host. Those that a take or drop
 * stops have left the host anyway, and software sorts them out.
 */
static bool keeps_for_the_host(const struct traps_attempt *attempt, size_t rule)
{
	unsigned flags = attempt->classifier->flags[rule];

	return flags & FLAG_STOPS && !(flags & attempt->set->flags);
}

static int refuse_overlap(const struct traps_attempt *attempt, size_t earlier, const char *reason,
			  const char *detail)
{
	const struct location *location = &attempt->classifier->rules->rules[earlier].location;
	const char *remedy = "move this rule above that one, or make their filters disjoint";

	if (attempt->rule->action == RULE_CAPTURE)
		remedy = "use `tap mirror`, which needs no exact rules; or capture `ip or ip6` and "
			 "not `any`, and stop packets in one direction only, as by "
			 "`tcp dst port 22` or `ip src net`";
	error_set(attempt->err, 0, remedy,
		  "%s cannot leave out the packets that the rule at %s:%u stops: %s%s",
		  verb_of(attempt), location->file, location->line, reason, detail);
	return -EINVAL;
}

static int subtract_rule(const struct traps_attempt *attempt, struct cover *rest, size_t earlier)
{
	const struct obstacle *found[OBSTACLES_MAX];
	int result = trap_subtract(rest, cover_of(attempt, earlier));

	if (result == -E2BIG)
		return refuse_overlap(attempt, earlier, "that needs too many flow rules", "");
	if (result == -EDOM)
		return refuse_overlap(attempt, earlier,
				      "flow rules cannot express that rule exactly", "");
	if (result > 0 && trap_obstacles(rest, found))
		return refuse_overlap(attempt, earlier, "flow rules cannot test ", found[0]->what);
	return result;
}

static int rebuild(const struct traps_attempt *attempt, const struct cover *rest, size_t last_cut)
{
	struct error err;

	trap_free(attempt->trap);
	/* Nothing is left to trap, but what is left still has to arrive. */
	if (!trap_has_work(rest))
		return cover_union(&attempt->trap->leftover, rest);
	if (!trap_build(attempt->trap, rest, attempt->action, &err))
		return 0;
	return err.code ? -ENOMEM : refuse_overlap(attempt, last_cut, err.what, "");
}

static int leave_out_stopped(const struct traps_attempt *attempt)
{
	struct cover rest = { 0 };
	int result = cover_union(&rest, cover_of(attempt, attempt->number));
	size_t last_cut = attempt->number;

	for (size_t i = 0; i < attempt->number && result >= 0; i++) {
		result = keeps_for_the_host(attempt, i) ? subtract_rule(attempt, &rest, i) : 0;
		if (result > 0)
			last_cut = i;
	}
	if (result >= 0 && last_cut != attempt->number)
		result = rebuild(attempt, &rest, last_cut);
	cover_free(&rest);
	return MIN(result, 0);
}

static bool trap_may_catch_cube(const struct trap *trap, const struct cube *cube)
{
	for (size_t i = 0; i < trap->count; i++)
		if (trap_may_catch(&trap->rules[i], cube))
			return true;
	return false;
}

/* An earlier rule that singles out fragments or an extension header cannot be cut out. */
static int check_unjudged_packets(const struct traps_attempt *attempt)
{
	for (size_t i = 0; i < attempt->number; i++) {
		const struct cover *cover = cover_of(attempt, i);

		if (!keeps_for_the_host(attempt, i))
			continue;
		for (size_t j = 0; j < cover->count; j++) {
			const struct cube *cube = &cover->cubes[j];

			if (cube->exact && cube_holds_only_fragments_or_extensions(cube) &&
			    trap_may_catch_cube(attempt->trap, cube))
				return refuse_overlap(attempt, i, "flow rules cannot test ",
						      "fragments or IPv6 extension headers");
		}
	}
	return 0;
}

static bool is_wanted_earlier(const struct traps_attempt *attempt, const struct match *flow)
{
	for (size_t i = 0; i < attempt->number; i++) {
		enum rule_action action = attempt->classifier->rules->rules[i].action;
		const struct cover *cover = cover_of(attempt, i);

		if (action == RULE_IGNORE || action == RULE_DROP)
			continue;
		for (size_t j = 0; j < cover->count; j++)
			if (trap_may_catch(flow, &cover->cubes[j]))
				return true;
	}
	return false;
}

static int add_flows(const struct traps_attempt *attempt)
{
	struct trap_set *set = attempt->set;
	size_t count = set->count, masks;
	bool fits = count + attempt->trap->count <= PLAN_RULES_MAX;

	for (size_t i = 0; fits && i < attempt->trap->count; i++) {
		struct match *flow = &attempt->trap->rules[i];

		/* An earlier rule may want some of these, so take them and drop in software. */
		if (flow->action == MATCH_DROP && is_wanted_earlier(attempt, flow))
			flow->action = MATCH_TAKE;
		flow->group = attempt->rule->group;
		set->flows[count] = *flow;
		set->owners[count++] = attempt->number;
	}
	masks = set->mask_count + flow_rules_count_new_masks(set->flows, set->count, count);
	if (fits && masks <= PLAN_TRAP_MASKS_MAX) {
		set->count = count;
		set->mask_count = masks;
		return 0;
	}
	error_set(attempt->err, 0, "take or drop less: these rules are never widened",
		  "with this rule, keeping packets from the host needs more than the adapter's "
		  "%d flow rules or %d masks",
		  PLAN_RULES_MAX, PLAN_TRAP_MASKS_MAX);
	return -E2BIG;
}

/* Returns 0, -ENOMEM, -EINVAL for a refusal, or -E2BIG for one that later rules would share. */
static int attempt_trap(const struct traps_attempt *attempt)
{
	struct error cause;
	int result;

	/* Each is compared with every earlier rule, even one that needs no flow rule. */
	if (attempt->ordinal > PLAN_RULES_MAX) {
		error_set(attempt->err, 0, "take or drop less: these rules are never widened",
			  "more than the limit of %d rules that keep packets from the host",
			  PLAN_RULES_MAX);
		return -E2BIG;
	}
	if (attempt->classifier->compiled[attempt->number].expr.tests_tunnels) {
		error_set(attempt->err, 0, "use the mirror tap",
			  "%s needs a filter that the adapter can match exactly, but flow rules "
			  "cannot test `inner` or `tunnel id`",
			  verb_of(attempt));
		return -EINVAL;
	}
	if (trap_build(attempt->trap, cover_of(attempt, attempt->number), attempt->action,
		       &cause)) {
		error_set(attempt->err, 0, cause.remedy,
			  "%s needs a filter that the adapter can match exactly, but %s",
			  verb_of(attempt), cause.what);
		return cause.code ? -ENOMEM : -EINVAL;
	}
	result = leave_out_stopped(attempt);
	if (!result)
		result = check_unjudged_packets(attempt);
	return result ? result : add_flows(attempt);
}

void trap_set_free(struct trap_set *set, size_t rule_count)
{
	for (size_t i = 0; set->traps && i < rule_count; i++)
		trap_free(&set->traps[i]);
	free(set->traps);
	free(set->flows);
	free(set->owners);
	match_index_free(set->index);
	*set = (struct trap_set){ 0 };
}

/* With no diagnostics it stops at the first refusal, and keeps that for classifier_plan(). */
static int fill_set(struct classifier *classifier, struct trap_set *set, unsigned flags,
		    struct diagnostics *diagnostics)
{
	const struct rules *rules = classifier->rules;
	size_t attempts = 0;
	struct error err;
	int result = 0;

	*set = (struct trap_set){
		.flags = flags,
		.traps = calloc(rules->rule_count + 1, sizeof(*set->traps)),
		.flows = calloc(PLAN_RULES_MAX, sizeof(*set->flows)),
		.owners = calloc(PLAN_RULES_MAX, sizeof(*set->owners)),
	};
	if (!set->traps || !set->flows || !set->owners)
		return -ENOMEM;
	for (size_t i = 0; i < rules->rule_count && result != -E2BIG; i++) {
		const struct rule *rule = &rules->rules[i];
		enum match_action action = rule->action == RULE_DROP ? MATCH_DROP : MATCH_TAKE;
		struct traps_attempt attempt = { classifier,	 set,	 i,    rule,
						 &set->traps[i], action, &err, 0 };

		if (!(classifier->flags[i] & flags) || !classifier->compiled[i].expr.cover)
			continue;
		attempt.ordinal = ++attempts;
		result = attempt_trap(&attempt);
		if (result == -ENOMEM)
			return result;
		if (result && !diagnostics) {
			classifier->take_tap_refusal = err;
			if (!rules->from_flags)
				error_set(&classifier->take_tap_refusal, 0, err.remedy, "%s:%u: %s",
					  rule->location.file, rule->location.line, err.what);
			trap_set_free(set, rules->rule_count);
			break;
		}
		if (result)
			diagnose(diagnostics, SEVERITY_ERROR, &rule->location, err.remedy, "%s",
				 err.what);
	}
	if (set->count && !(set->index = match_index_new(set->flows, set->count)))
		return -ENOMEM;
	return 0;
}

/* Rules that copy can be widened, but each group needs room for one. */
static int check_room_for_copies(const struct classifier *classifier, const struct trap_set *set,
				 struct diagnostics *diagnostics)
{
	enum { GROUPS = RULE_GROUPS_MAX + 1 };
	_Static_assert((int)GROUPS <= (int)PLAN_COPY_MASKS_MIN, "there is always a mask for each");
	struct plan_options options = { .mirror = true, .take = set == &classifier->on_take_tap };
	struct plan plan;
	struct error err;

	if (set->count + GROUPS <= PLAN_RULES_MAX)
		return 0;
	if (!classifier_plan(&plan, classifier, &options, &err))
		plan_free(&plan);
	else if (err.code)
		return -ENOMEM;
	else
		diagnose(diagnostics, SEVERITY_ERROR,
			 &classifier->rules->rules[set->owners[set->count - 1]].location,
			 err.remedy, "%s", err.what);
	return 0;
}

static int check_set(struct classifier *classifier, struct trap_set *set, unsigned flags,
		     struct diagnostics *diagnostics)
{
	if (fill_set(classifier, set, flags, diagnostics))
		return -ENOMEM;
	return diagnostics->errors ? 0 : check_room_for_copies(classifier, set, diagnostics);
}

bool rules_ask_for_take_tap(const struct rules *rules)
{
	for (size_t i = 0; i < rules->interface_count; i++)
		if (rules->interfaces[i].tap && !strcmp(rules->interfaces[i].tap, "take"))
			return true;
	return false;
}

/*
 * The command line can also ask for `tap take`, which is not known yet. So build that set quietly,
 * and keep any refusal until a plan needs it.
 */
static int prepare_for_take_tap(struct classifier *classifier)
{
	/* The work is quadratic, and is wasted if it never asks. */
	enum { PREPARED_RULES_MAX = 2 * PLAN_RULES_MAX };

	if (classifier->rules->rule_count <= PREPARED_RULES_MAX)
		return fill_set(classifier, &classifier->on_take_tap, TAKE_TAP_FLAGS, NULL);
	error_set(&classifier->take_tap_refusal, 0, "write `tap take` on the interface's line",
		  "with more than %d rules, the file itself must ask for the take tap",
		  PREPARED_RULES_MAX);
	return 0;
}

int classifier_build_traps(struct classifier *classifier, struct diagnostics *diagnostics)
{
	unsigned errors = diagnostics->errors;

	if (classifier->options.linktype != LINK_ETHERNET)
		return 0;
	if (check_set(classifier, &classifier->as_written, FLAG_TRAPS, diagnostics))
		return -ENOMEM;
	/* The second set would repeat the refusals of the first. */
	if (diagnostics->errors > errors)
		return 0;
	if (!rules_ask_for_take_tap(classifier->rules))
		return prepare_for_take_tap(classifier);
	return check_set(classifier, &classifier->on_take_tap, TAKE_TAP_FLAGS, diagnostics);
}
