/* classifier_plan(): gathers what all the rules want, for plan_compose(). */
#include <errno.h>

#include "steer/classify/state.h"

/* More than any socket filter holds, and few enough to widen further in no time. */
enum { WANTED_CUBES_MAX = 2048 };

struct covers {
	struct cover wanted;
	struct cover copies[RULE_GROUPS_MAX + 1];
};

static int gather_rule(struct covers *covers, const struct rule *rule,
		       const struct compiled_rule *compiled, bool mirror)
{
	const struct cover *cover = compiled->formula.cover;

	if (rule->action == RULE_IGNORE || rule->action == RULE_DROP)
		return 0;
	if (cover_union(&covers->wanted, cover))
		return -ENOMEM;
	if (!mirror)
		return 0;
	return cover_union(&covers->copies[rule->group],
			   rule->action == RULE_TAKE ? &compiled->trap.leftover : cover);
}

static int gather(struct covers *covers, const struct classifier *classifier, bool mirror)
{
	const struct rules *rules = classifier->rules;

	for (size_t i = 0; i < rules->rule_count; i++)
		if (gather_rule(covers, &rules->rules[i], &classifier->compiled[i], mirror))
			return -ENOMEM;
	for (size_t group = 0; group < ARRAY_SIZE(covers->copies); group++)
		cover_forget_arp(&covers->copies[group]);
	cover_forget_arp(&covers->wanted);
	return cover_shrink(&covers->wanted, WANTED_CUBES_MAX);
}

int classifier_plan(struct plan *plan, const struct classifier *classifier,
		    const struct plan_options *options, struct error *err)
{
	const struct rule *trapping = classifier->first_trapping;
	struct covers covers = { 0 };
	struct plan_needs needs = {
		.linktype = classifier->options.linktype,
		.reach = classifier_reach(classifier),
		.wanted = &covers.wanted,
		.traps = classifier->traps,
		.trap_count = classifier->trap_count,
		.copies = covers.copies,
		.group_count = ARRAY_SIZE(covers.copies),
	};
	int result;

	*plan = (struct plan){ 0 };
	if (trapping && !options->mirror)
		return fail(err, 0, "write capture in place of take, and ignore in place of drop",
			    "%s:%u: %s needs an adapter's flow rules, which the kernel path lacks",
			    trapping->place.file, trapping->place.line,
			    trapping->action == RULE_TAKE ? "take" : "drop");
	if (gather(&covers, classifier, options->mirror))
		result = fail(err, ENOMEM, NULL, "cannot plan the steering");
	else
		result = plan_compose(plan, &needs, options, err);
	cover_free(&covers.wanted);
	for (size_t group = 0; group < ARRAY_SIZE(covers.copies); group++)
		cover_free(&covers.copies[group]);
	return result;
}
