/*
 * Unites the covers of all the rules, for a plan or for a search of an index. It only reads the
 * classifier, so any thread may call.
 */
#include <errno.h>
#include <stdio.h>

#include "steer/analysis/fragment.h"
#include "steer/classify/state.h"
#include "steer/offload/tunnels.h"

/* More than any socket filter holds, and few enough to widen further in no time. */
enum { WANTED_CUBES_MAX = 2048 };

struct covers {
	struct cover wanted, sent, fragments;
	struct cover copies[RULE_GROUPS_MAX + 1];
};

/* A rule that only stops packets needs first fragments too, to know the later ones by. */
static int gather_fragments(struct cover *fragments, const struct rule_facts *facts)
{
	if (!facts->follows_fragments)
		return 0;
	if (facts->sent && fragment_cover_add(fragments, facts->sent))
		return -ENOMEM;
	return fragment_cover_add(fragments, facts->cover);
}

static int gather_rule(struct covers *covers, const struct rule *rule,
		       const struct rule_facts *facts, bool mirror)
{
	if (gather_fragments(&covers->fragments, facts))
		return -ENOMEM;
	if (rule->action == RULE_IGNORE || rule->action == RULE_DROP)
		return 0;
	if (cover_union(&covers->wanted, facts->cover) ||
	    (facts->sent && cover_union(&covers->sent, facts->sent)))
		return -ENOMEM;
	if (!mirror)
		return 0;
	return cover_union(&covers->copies[rule->group],
			   facts->trap ? &facts->trap->leftover : facts->cover);
}

static int gather(struct covers *covers, const struct classifier *classifier,
		  const struct plan_options *options)
{
	const struct rules *rules = classifier->rules;

	for (size_t i = 0; i < rules->rule_count; i++) {
		struct rule_facts facts = classifier_rule_facts(classifier, i, options->take);

		if (gather_rule(covers, &rules->rules[i], &facts, options->mirror))
			return -ENOMEM;
	}
	for (size_t group = 0; group < ARRAY_SIZE(covers->copies); group++)
		cover_forget_arp(&covers->copies[group]);
	cover_forget_arp(&covers->wanted);
	cover_forget_arp(&covers->sent);
	return cover_shrink(&covers->wanted, WANTED_CUBES_MAX)
		       ?: cover_shrink(&covers->sent, WANTED_CUBES_MAX);
}

/* As filter_reach(), for all the rules. */
static uint32_t classifier_reach(const struct classifier *classifier)
{
	uint32_t reach = classifier->sent ? classifier_reach(classifier->sent) : 0;

	for (size_t i = 0; i < classifier->rules->rule_count; i++)
		reach = MAX(reach, classifier->compiled[i].expr.reach);
	return reach;
}

/* Names the first rule that keeps packets from the host, if there is one. */
static int refuse_under_decap(const struct classifier *classifier, const struct trap_set *set,
			      struct error *err)
{
	for (size_t i = 0; !classifier->rules->from_flags && i < classifier->rules->rule_count;
	     i++) {
		const struct rule *rule = &classifier->rules->rules[i];
		char subject[sizeof(err->what)];

		if (!(classifier->flags[i] & set->flags))
			continue;
		snprintf(subject, sizeof(subject), "%s:%u: cannot %s only some packets",
			 rule->location.file, rule->location.line,
			 rule->action == RULE_DROP ? "drop" : "take");
		return refuse_trap_under_decap(subject, err);
	}
	return 0;
}

int classifier_plan(struct plan *plan, const struct classifier *classifier,
		    const struct plan_options *options, struct error *err)
{
	const struct rule *trapping = classifier->first_trapping;
	const struct trap_set *set =
		options->take ? &classifier->on_take_tap : &classifier->as_written;
	struct covers covers = { 0 };
	struct plan_needs needs = {
		.linktype = classifier->options.linktype,
		.reach = classifier_reach(classifier),
		.wanted = &covers.wanted,
		.sent = classifier->sent ? &covers.sent : NULL,
		.fragments = &covers.fragments,
		.traps = set->flows,
		.trap_count = set->count,
		.copies = covers.copies,
		.group_count = ARRAY_SIZE(covers.copies),
	};
	int result;

	*plan = (struct plan){ 0 };
	if (classifier->only && options->take && !classifier->only_takes)
		return fail(err, 0, NULL, "the rules were not compiled for the take tap");
	if (classifier->only)
		return plan_build(plan, classifier->only, options, err);
	if (trapping && !options->mirror)
		return fail(err, 0, "write capture in place of take, and ignore in place of drop",
			    "%s:%u: %s needs an adapter's flow rules, which the kernel path lacks",
			    trapping->location.file, trapping->location.line,
			    rule_action_name(trapping->action));
	if (options->take && !options->mirror)
		return fail(err, 0, "use the mirror tap", "only an adapter can take packets");
	if (options->take && *classifier->take_tap_refusal.what) {
		*err = classifier->take_tap_refusal;
		return -1;
	}
	if (options->decap.kinds && !traps_suit_decap(set->flows, set->count) &&
	    refuse_under_decap(classifier, set, err))
		return -1;
	if (gather(&covers, classifier, options))
		result = fail(err, ENOMEM, NULL, "cannot plan the steering");
	else
		result = plan_compose(plan, &needs, options, err);
	cover_free(&covers.wanted);
	cover_free(&covers.sent);
	cover_free(&covers.fragments);
	for (size_t group = 0; group < ARRAY_SIZE(covers.copies); group++)
		cover_free(&covers.copies[group]);
	return result;
}

static int gather_alone(struct layered_cover *alone, struct cover *fragments,
			const struct classifier *classifier, size_t rule)
{
	struct rule_facts facts = classifier_rule_facts(classifier, rule, false);
	struct cover *outer = &alone->of[LAYER_OUTER];

	if (!facts.layers)
		return cover_union(outer, facts.cover) ||
				       (facts.sent && cover_union(outer, facts.sent)) ||
				       gather_fragments(fragments, &facts)
			       ? -ENOMEM
			       : 0;
	if (layered_cover_union(alone, facts.layers) ||
	    (facts.follows_fragments &&
	     fragment_cover_add(fragments, &facts.layers->of[LAYER_OUTER])))
		return -ENOMEM;
	return classifier->sent ? gather_alone(alone, fragments, classifier->sent, rule) : 0;
}

int classifier_covers(struct layered_cover *alone, struct cover *fragments,
		      const struct classifier *classifier)
{
	for (size_t i = 0; i < classifier->rules->rule_count; i++)
		if (gather_alone(alone, fragments, classifier, i))
			return -ENOMEM;
	cover_tidy(fragments);
	for (struct cover *layer = alone->of; layer < alone->of + LAYER_COUNT; layer++) {
		cover_forget_arp(layer);
		/* One filter's cover is bounded already, and is worth keeping as it is. */
		if (!classifier->only && cover_shrink(layer, WANTED_CUBES_MAX))
			return -ENOMEM;
	}
	return classifier->only ? 0 : cover_shrink(fragments, WANTED_CUBES_MAX);
}
