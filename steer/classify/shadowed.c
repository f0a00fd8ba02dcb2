/*
 * Warns of rules that can never match, while the classifier is built. These are contradictions, and
 * rules each of whose cubes lies inside an exact cube of an earlier rule that stops.
 *
 * Comparing every pair of cubes would take quadratic time. So the stopping cubes go into an index,
 * and each cube is compared only with those that hold one of its corners. This may miss some
 * shadowed rules, but it raises no false alarm about whole, unfragmented packets.
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "steer/classify/state.h"

/* Why a rule can never match. All zeroes if it can. */
struct shadowing {
	bool contradicts;
	const struct rule *shadow; /* the first of the rules that stop its packets */
	bool alone;		   /* that rule stops them all */
};

struct shadowed_survey {
	const struct classifier *classifier;
	struct index_items stopping; /* the cubes of the rules that stop, in the file's order */
	uint32_t *owners;	     /* the rule of each, by its id */
	size_t owner_capacity;
	struct index *index;
	void *stops_by_text; /* a search tree of the rules that stop, so far */
};

struct shadowed_question {
	const struct shadowed_survey *survey;
	struct cube cube;
	uint32_t rule;
	uint32_t first, last; /* of the rules that shadow its cubes */
};

/* `tcp` is not exact for IPv6 fragments, and yet it hides `tcp and ip6`. */
static bool can_shadow(const struct cube *cube)
{
	return cube->exact || cube_holds_only_fragments_or_extensions(cube);
}

static int list_stopping_cubes(struct shadowed_survey *survey)
{
	const struct classifier *classifier = survey->classifier;
	struct index_items *list = &survey->stopping;

	for (size_t i = 0; i < classifier->rules->rule_count; i++) {
		const struct cover *cover = classifier->compiled[i].expr.cover;

		if (!cover || !classifier->rules->rules[i].stop)
			continue;
		if (!ARRAY_RESERVE(list->items, list->capacity, list->count + cover->count) ||
		    !ARRAY_RESERVE(survey->owners, survey->owner_capacity, list->capacity))
			return -ENOMEM;
		for (size_t j = 0; j < cover->count; j++) {
			list->items[list->count] =
				(struct index_item){ .cube = &cover->cubes[j], .id = list->count };
			survey->owners[list->count] = i;
			list->count += can_shadow(&cover->cubes[j]);
		}
	}
	return 0;
}

static bool shadows(void *context, uint32_t item)
{
	struct shadowed_question *question = context;
	uint32_t owner = question->survey->owners[item];

	if (owner >= question->rule ||
	    !cube_absorbs(question->survey->stopping.items[item].cube, &question->cube))
		return false;
	question->first = MIN(question->first, owner);
	question->last = MAX(question->last, owner);
	return true;
}

static bool is_shadowed(struct shadowed_question *question, const struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++) {
		question->cube = cover->cubes[i];
		if (!index_probe(question->survey->index, &question->cube, shadows, question))
			return false;
	}
	return trap_has_work(cover);
}

static int compare_filters(const void *left, const void *right)
{
	return strcmp(((const struct rule *)left)->filter, ((const struct rule *)right)->filter);
}

static int survey_rule(struct shadowed_survey *survey, uint32_t number, struct shadowing *found)
{
	const struct rule *rules = survey->classifier->rules->rules, *rule = &rules[number];
	const struct compiled_rule *compiled = &survey->classifier->compiled[number];
	const struct cover *cover = compiled->expr.cover;
	/* Its cover leaves out what decap has stripped, which `tunnel id` can match too. */
	bool tests_tunnels = compiled->expr.tests_tunnels;
	const struct rule *const *same = tfind(rule, &survey->stops_by_text, compare_filters);
	struct shadowed_question question = { .survey = survey, .rule = number, .first = number };

	if (!cover)
		return 0;
	if (tests_tunnels ? layered_cover_is_empty(&compiled->layers) : !cover->count)
		found->contradicts = true;
	else if (same)
		*found = (struct shadowing){ .shadow = *same, .alone = true };
	else if (survey->stopping.count && !tests_tunnels && is_shadowed(&question, cover))
		*found = (struct shadowing){ .shadow = &rules[question.first],
					     .alone = question.first == question.last };
	return !rule->stop || tsearch(rule, &survey->stops_by_text, compare_filters) ? 0 : -ENOMEM;
}

/* For tdestroy(): the tree only borrows the rules. */
static void keep_rule(void *rule)
{
	(void)rule;
}

static int survey_rules(const struct classifier *classifier, struct shadowing *by_rule)
{
	struct shadowed_survey survey = { .classifier = classifier };
	int result;

	if (!list_stopping_cubes(&survey))
		survey.index = index_build(&survey.stopping);
	result = survey.index ? 0 : -ENOMEM;
	for (size_t i = 0; i < classifier->rules->rule_count && !result; i++)
		result = survey_rule(&survey, i, &by_rule[i]);
	tdestroy(survey.stops_by_text, keep_rule);
	index_free(survey.index);
	free(survey.stopping.items);
	free(survey.owners);
	return result;
}

static void warn_of_rule(struct diagnostics *diagnostics, const struct rule *rule,
			 struct shadowing found)
{
	if (found.contradicts)
		diagnose(diagnostics, SEVERITY_WARNING, &rule->location,
			 "look for an `and` that should be an `or`, or for an empty set",
			 "this rule can never match: no packet passes its filter");
	else if (found.shadow)
		diagnose(diagnostics, SEVERITY_WARNING, &rule->location,
			 "move this rule up, or remove it",
			 "this rule can never match: the rule at %s:%u%s its packets",
			 found.shadow->location.file, found.shadow->location.line,
			 found.alone ? " stops all" : " and others after it stop all");
}

static struct shadowing in_both_directions(struct shadowing received, struct shadowing sent)
{
	if (received.contradicts || sent.contradicts)
		return received.contradicts ? sent : received;
	if (!received.shadow || !sent.shadow)
		return (struct shadowing){ 0 };
	return (struct shadowing){
		.shadow = MIN(received.shadow, sent.shadow),
		.alone = received.alone && sent.alone && received.shadow == sent.shadow,
	};
}

int classifier_warn_of_shadowed_rules(const struct classifier *classifier,
				      struct diagnostics *diagnostics)
{
	size_t count = classifier->rules->rule_count;
	struct shadowing *found;
	int result;

	/* After an error the sent side is not compiled, and one side alone proves nothing. */
	if (classifier->needs_direction && !classifier->sent)
		return 0;
	found = calloc(2 * count + 1, sizeof(*found));
	result = found ? survey_rules(classifier, found) : -ENOMEM;
	if (!result && classifier->sent)
		result = survey_rules(classifier->sent, found + count);
	for (size_t i = 0; i < count && !result; i++)
		warn_of_rule(diagnostics, &classifier->rules->rules[i],
			     classifier->sent ? in_both_directions(found[i], found[count + i])
					      : found[i]);
	free(found);
	return result;
}
