/*
 * The flow rules of take and drop. An adapter knows no order among them, so what earlier rules
 * keep from one is cut out of it beforehand.
 */
#include <errno.h>
#include <stdlib.h>

#include "steer/classify/state.h"
#include "steer/flow_rules.h"

/* One take or drop rule, on its way. */
struct attempt {
	struct classifier *classifier;
	struct diagnostics *diagnostics;
	size_t number;
	const struct rule *rule;
	struct trap *trap;
	enum match_action action;
};

static const char *verb_of(const struct attempt *attempt)
{
	return attempt->rule->action == RULE_TAKE ? "take" : "drop";
}

static const struct cover *cover_of(const struct attempt *attempt, size_t rule)
{
	static const struct cover unknown;
	const struct cover *cover = attempt->classifier->compiled[rule].formula.cover;

	return cover ? cover : &unknown;
}

/* What an earlier take or drop stops has left the host anyway, and software sorts it out. */
static bool keeps_for_the_host(const struct rule *rule)
{
	return rule->stop && !rule_traps(rule);
}

static int refuse_overlap(const struct attempt *attempt, size_t earlier, const char *reason,
			  const char *detail)
{
	const struct place *place = &attempt->classifier->rules->rules[earlier].place;

	diagnose(attempt->diagnostics, SEVERITY_ERROR, &attempt->rule->place,
		 "move this rule above that one, or make their filters disjoint",
		 "cannot %s these packets and leave out those that the rule at %s:%u stops: %s%s",
		 verb_of(attempt), place->file, place->line, reason, detail);
	return -EINVAL;
}

static int subtract_rule(const struct attempt *attempt, struct cover *rest, size_t earlier)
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

static int rebuild(const struct attempt *attempt, const struct cover *rest, size_t last_cut)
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

static int leave_out_stopped(const struct attempt *attempt)
{
	const struct rule *rules = attempt->classifier->rules->rules;
	struct cover rest = { 0 };
	int result = cover_union(&rest, cover_of(attempt, attempt->number));
	size_t last_cut = attempt->number;

	for (size_t i = 0; i < attempt->number && result >= 0; i++) {
		result = keeps_for_the_host(&rules[i]) ? subtract_rule(attempt, &rest, i) : 0;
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
static int check_unjudged_packets(const struct attempt *attempt)
{
	for (size_t i = 0; i < attempt->number; i++) {
		const struct cover *cover = cover_of(attempt, i);

		if (!keeps_for_the_host(&attempt->classifier->rules->rules[i]))
			continue;
		for (const struct cube *cube = cover->cubes; cube < cover->cubes + cover->count;
		     cube++)
			if (cube->exact && cube_holds_only_fragments_or_extensions(cube) &&
			    trap_may_catch_cube(attempt->trap, cube))
				return refuse_overlap(attempt, i, "flow rules cannot test ",
						      "fragments or IPv6 extension headers");
	}
	return 0;
}

static bool is_wanted_earlier(const struct attempt *attempt, const struct match *flow)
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

static int add_flows(const struct attempt *attempt)
{
	struct classifier *classifier = attempt->classifier;
	size_t count = classifier->trap_count;
	bool fits = count + attempt->trap->count <= PLAN_RULES_MAX;

	for (size_t i = 0; fits && i < attempt->trap->count; i++) {
		struct match *flow = &attempt->trap->rules[i];

		/* It is brought in for the earlier rule, and software discards it afterwards. */
		if (flow->action == MATCH_DROP && is_wanted_earlier(attempt, flow))
			flow->action = MATCH_TAKE;
		flow->group = attempt->rule->group;
		classifier->traps[count] = *flow;
		classifier->trap_owners[count++] = attempt->number;
	}
	if (fits && flow_rules_count_masks(classifier->traps, count) <= PLAN_MASKS_MAX) {
		classifier->trap_count = count;
		return 0;
	}
	diagnose(attempt->diagnostics, SEVERITY_ERROR, &attempt->rule->place,
		 "take or drop less: these rules are never widened",
		 "with this rule, take and drop need more than the adapter's %d flow rules or %d "
		 "masks",
		 PLAN_RULES_MAX, PLAN_MASKS_MAX);
	return -E2BIG;
}

/* -EINVAL and -E2BIG have been reported. */
static int attempt_trap(const struct attempt *attempt)
{
	struct error err;
	int result;

	if (trap_build(attempt->trap, cover_of(attempt, attempt->number), attempt->action, &err)) {
		struct place place =
			rules_filter_place(attempt->classifier->rules, attempt->rule, 0);

		if (err.code)
			return -ENOMEM;
		diagnose(attempt->diagnostics, SEVERITY_ERROR, &place, err.remedy,
			 "%s needs a filter that the adapter can match exactly, but %s",
			 verb_of(attempt), err.what);
		return -EINVAL;
	}
	result = leave_out_stopped(attempt);
	if (!result)
		result = check_unjudged_packets(attempt);
	return result ? result : add_flows(attempt);
}

/* Rules that copy can be widened, but not to nothing. */
static int check_room_for_copies(const struct classifier *classifier,
				 struct diagnostics *diagnostics)
{
	struct plan plan;
	struct error err;

	if (!classifier_plan(&plan, classifier, &(struct plan_options){ .mirror = true }, &err)) {
		plan_free(&plan);
		return 0;
	}
	if (err.code)
		return -ENOMEM;
	diagnose(diagnostics, SEVERITY_ERROR, &classifier->first_trapping->place, err.remedy, "%s",
		 err.what);
	return 0;
}

static bool may_crowd_out_copies(const struct classifier *classifier)
{
	enum { GROUPS = RULE_GROUPS_MAX + 1 };

	return classifier->trap_count + GROUPS > PLAN_RULES_MAX ||
	       flow_rules_count_masks(classifier->traps, classifier->trap_count) + GROUPS >
		       PLAN_MASKS_MAX;
}

int classifier_build_traps(struct classifier *classifier, struct diagnostics *diagnostics)
{
	const struct rules *rules = classifier->rules;
	int result = 0;

	if (!classifier->first_trapping || classifier->options.linktype != LINK_ETHERNET)
		return 0;
	classifier->traps = calloc(PLAN_RULES_MAX, sizeof(*classifier->traps));
	classifier->trap_owners = calloc(PLAN_RULES_MAX, sizeof(*classifier->trap_owners));
	if (!classifier->traps || !classifier->trap_owners)
		return -ENOMEM;
	for (size_t i = 0; i < rules->rule_count && result != -E2BIG; i++) {
		struct attempt attempt = {
			.classifier = classifier,
			.diagnostics = diagnostics,
			.number = i,
			.rule = &rules->rules[i],
			.trap = &classifier->compiled[i].trap,
			.action = rules->rules[i].action == RULE_TAKE ? MATCH_TAKE : MATCH_DROP,
		};

		result = rule_traps(attempt.rule) ? attempt_trap(&attempt) : 0;
		if (result == -ENOMEM)
			return result;
	}
	if (diagnostics->errors || !may_crowd_out_copies(classifier))
		return 0;
	return check_room_for_copies(classifier, diagnostics);
}
