/*
 * Builds a classifier, on the caller's thread:
 *
 * 1. Compile each rule's filter, and derive its cover. If a rule tests the direction, do it all a
 *    second time for sent packets.
 * 2. Work out the flow rules of take and drop, and warn of rules that can never match.
 * 3. Choose the rules that are scanned, and index the cubes of the others. Cubes that crowd the
 *    index are left to a trie.
 *
 * An error in one rule does not stop steps 1 and 2, so that one run reports them all.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/analysis/fragment.h"
#include "steer/classify/state.h"
#include "steer/classify/workload.h"

enum {
	ALL_SCANNED_RULES_MAX = 4,
	/* The covers of rules with sets share this many cubes, but each gets a few. */
	SET_CUBES_TOTAL = 1 << 17,
	SET_CUBES_MIN = 32,
};

static size_t set_cubes_max(const struct rules *rules)
{
	size_t users = 1;

	for (size_t i = 0; i < rules->rule_count; i++)
		users += strchr(rules->rules[i].filter, '$') != NULL;
	return MAX(MIN(SET_CUBES_TOTAL / users, EXPR_CUBES_MAX), SET_CUBES_MIN);
}

static void note_following(struct classifier *classifier, size_t rule)
{
	const struct expr *expr = &classifier->compiled[rule].expr;

	if (!expr->follows_fragments)
		return;
	classifier->flags[rule] |= FLAG_FOLLOWS;
	classifier->follows_fragments = true;
	if (expr->follows_inner_fragments) {
		classifier->flags[rule] |= FLAG_FOLLOWS_INNER;
		classifier->follows_inner_fragments = true;
	}
	classifier->follower_reads_bytes |=
		strchr(classifier->rules->rules[rule].filter, '[') != NULL;
	classifier->follow_reach = MAX(classifier->follow_reach, expr->follow_reach);
}

static bool needs_direction(struct compiler *compiler, const struct rules *rules)
{
	for (size_t i = 0; i < rules->rule_count; i++) {
		struct filter_traits traits;

		if (!strstr(rules->rules[i].filter, "bound")) /* spares most rules the scan */
			continue;
		traits = traits_of(rules->rules[i].filter, 0);
		if (traits.names_direction)
			return compiler_needs_direction(compiler, &traits);
	}
	return false;
}

static int open_compilers(struct translator *translator, struct filter_options options)
{
	struct error err;

	if (compiler_open(&translator->compiler, &options, &err))
		return -ENOMEM;
	options.linktype = LINK_ETHERNET;
	if (!compiler_open(&translator->inner_compiler, &options, &err))
		return 0;
	compiler_close(&translator->compiler);
	return -ENOMEM;
}

static int cover_tunnel_rules(struct classifier *classifier)
{
	for (size_t i = 0; i < classifier->rules->rule_count; i++) {
		struct compiled_rule *compiled = &classifier->compiled[i];

		if (!compiled->expr.cover || !compiled->expr.tests_tunnels)
			continue;
		classifier->tests_tunnels = classifier->needs_keys = true;
		classifier->inner_reach = MAX(classifier->inner_reach, compiled->expr.inner_reach);
		if (layered_cover_of(&compiled->layers, &compiled->expr))
			return -ENOMEM;
	}
	return 0;
}

/* Errors in rules go to the diagnostics. It fails only for lack of memory, or at a limit. */
static int translate_rules(struct classifier *classifier, struct diagnostics *diagnostics,
			   struct error *first_error)
{
	const struct rules *rules = classifier->rules;
	struct translator translator = {
		.rules = rules,
		.diagnostics = diagnostics,
		.first_error = first_error,
		.cache = &classifier->terms,
		.set_cubes_max = set_cubes_max(rules),
	};
	int result;

	if (open_compilers(&translator, classifier->options))
		return -ENOMEM;
	classifier->needs_direction = needs_direction(&translator.compiler, rules);
	if (classifier->needs_direction)
		translator.compiler.options.direction = classifier->options.direction =
			DIRECTION_IN;
	result = workload_check(&translator);
	for (size_t i = 0; i < rules->rule_count && !result; i++) {
		const struct rule *rule = &rules->rules[i];
		struct expr *expr = &classifier->compiled[i].expr;

		if (translate_rule(&translator, rule, expr))
			expr->cover = NULL;
		classifier->flags[i] = (rule->stop ? FLAG_STOPS : 0) |
				       (rule_traps(rule) ? FLAG_TRAPS : 0) |
				       (rule->action == RULE_CAPTURE ? FLAG_CAPTURES : 0);
		classifier->stops |= rule->stop;
		note_following(classifier, i);
		if (rule_traps(rule) && !classifier->first_trapping)
			classifier->first_trapping = rule;
	}
	compiler_close(&translator.compiler);
	compiler_close(&translator.inner_compiler);
	return result ?: cover_tunnel_rules(classifier);
}

static bool is_worth_scanning(const struct compiled_rule *compiled, size_t rule_count)
{
	const struct cover *cover = compiled->expr.cover;

	if (compiled->expr.tests_tunnels)
		return rule_count <= ALL_SCANNED_RULES_MAX ||
		       !layered_cover_has_key(&compiled->layers);
	return cover->count && (rule_count <= ALL_SCANNED_RULES_MAX || !cover_has_key(cover));
}

/* A scanned rule that is one term gets a whole filter, for the sake of its fast match. */
static int choose_scanned(struct classifier *classifier)
{
	const struct rules *rules = classifier->rules;
	struct error err;

	for (size_t i = 0; i < rules->rule_count && classifier->scanned_count < SCANNED_RULES_MAX;
	     i++) {
		struct compiled_rule *compiled = &classifier->compiled[i];

		if (!is_worth_scanning(compiled, rules->rule_count))
			continue;
		classifier->flags[i] |= FLAG_SCANNED;
		classifier->scanned[classifier->scanned_count++] = i;
		if (compiled->expr.has_sets || compiled->expr.tests_tunnels) {
			classifier->needs_keys = true;
			continue;
		}
		compiled->filter =
			filter_compile(rules->rules[i].filter, &classifier->options, &err);
		if (!compiled->filter)
			return -ENOMEM;
	}
	return 0;
}

/* Moves the crowded cubes from the items to the crowd, if it can take their rules. */
static int build_crowd(struct classifier *classifier, struct index_items *list)
{
	size_t kept = 0;
	uint32_t rule = UINT32_MAX;
	int joined = 0;

	for (struct index_item *item = list->items; item < list->items + list->count; item++) {
		const struct expr *expr = &classifier->compiled[item->id].expr;

		if (item->crowded && item->id != rule) {
			rule = item->id;
			joined = crowd_add_rule(&classifier->crowd, expr, rule);
		}
		if (joined == -ENOMEM)
			return -ENOMEM;
		if (!item->crowded || joined == -E2BIG)
			list->items[kept++] = *item;
		else if (crowd_add_cube(classifier->crowd, expr, item->cube))
			return -ENOMEM;
	}
	if (kept == list->count) {
		crowd_free(classifier->crowd);
		classifier->crowd = NULL;
		return 0;
	}
	list->count = kept;
	index_free(classifier->index);
	classifier->index = index_build(list);
	return classifier->index ? crowd_finish(classifier->crowd) : -ENOMEM;
}

static int build_index(struct classifier *classifier)
{
	struct index_items items = { 0 };
	int result = 0;

	for (size_t i = 0; i < classifier->rules->rule_count && !result; i++)
		if (!(classifier->flags[i] & FLAG_SCANNED) &&
		    !classifier->compiled[i].expr.tests_tunnels)
			result = index_items_add(&items, classifier->compiled[i].expr.cover, i);
	if (!result && items.count) {
		classifier->index = index_build(&items);
		classifier->needs_keys = true;
		result = classifier->index ? build_crowd(classifier, &items) : -ENOMEM;
	}
	free(items.items);
	return result;
}

static int index_layer(struct classifier *classifier, enum layer layer)
{
	struct index_items items = { 0 };
	int result = 0;

	for (size_t i = 0; i < classifier->rules->rule_count && !result; i++)
		if (!(classifier->flags[i] & FLAG_SCANNED))
			result = index_items_add(&items, &classifier->compiled[i].layers.of[layer],
						 i);
	if (!result && items.count && !(classifier->layers[layer] = index_build(&items)))
		result = -ENOMEM;
	free(items.items);
	return result;
}

/* Appends the cubes of a rule's addresses, and an item for each that does not yet point to it. */
static int list_addresses(struct cover *all, struct index_items *items, const struct expr *expr,
			  uint32_t rule)
{
	struct cover addresses = { 0 };
	/* The fragments that a rule on tunnels wants may be of any layer. */
	int result = expr->tests_tunnels ? cover_add_everything(&addresses, false)
					 : cover_of_addresses(&addresses, expr->cover);

	if (!result)
		result = index_items_add(items, &addresses, rule) ?: cover_union(all, &addresses);
	cover_free(&addresses);
	return result;
}

static int index_followed(struct classifier *classifier)
{
	const unsigned flags = FLAG_FOLLOWS | FLAG_CAPTURES;
	struct index_items items = { 0 };
	struct cover all = { 0 };
	int result = 0;

	for (size_t i = 0; i < classifier->rules->rule_count && !result; i++)
		if ((classifier->flags[i] & flags) == flags)
			result = list_addresses(&all, &items, &classifier->compiled[i].expr, i);
	for (size_t i = 0; i < all.count; i++)
		items.items[i].cube = &all.cubes[i];
	if (!result && items.count && !(classifier->followed = index_build(&items)))
		result = -ENOMEM;
	cover_free(&all);
	free(items.items);
	return result;
}

static int prepare_to_run(struct classifier *classifier)
{
	int result = choose_scanned(classifier) ?: build_index(classifier);

	for (int layer = 0; layer < LAYER_COUNT && !result; layer++)
		result = index_layer(classifier, layer);
	return result ?: index_followed(classifier);
}

static struct classifier *classifier_new(const struct rules *rules,
					 const struct filter_options *options)
{
	struct classifier *classifier = calloc(1, sizeof(*classifier));

	if (!classifier)
		return NULL;
	classifier->rules = rules;
	classifier->options = *options;
	classifier->layout = layout_of(options->linktype);
	classifier->compiled = calloc(rules->rule_count + 1, sizeof(*classifier->compiled));
	classifier->flags = calloc(rules->rule_count + 1, sizeof(*classifier->flags));
	if (classifier->compiled && classifier->flags)
		return classifier;
	classifier_free(classifier);
	return NULL;
}

/* The rules have no errors by now, and their warnings have been given. */
static int build_sent(struct classifier *classifier)
{
	struct filter_options options = classifier->options;
	struct diagnostics repeated = { 0 };
	int result;

	options.direction = DIRECTION_OUT;
	classifier->sent = classifier_new(classifier->rules, &options);
	if (!classifier->sent)
		return -ENOMEM;
	result =
		translate_rules(classifier->sent, &repeated, NULL) || repeated.errors ? -ENOMEM : 0;
	diagnostics_free(&repeated);
	classifier->follow_reach = MAX(classifier->follow_reach, classifier->sent->follow_reach);
	return result ?: prepare_to_run(classifier->sent);
}

static int build(struct classifier *classifier, struct diagnostics *diagnostics,
		 struct error *first_error)
{
	unsigned errors = diagnostics->errors;
	int result = translate_rules(classifier, diagnostics, first_error);

	if (result)
		return result;
	if (classifier->needs_direction && diagnostics->errors == errors && build_sent(classifier))
		return -ENOMEM;
	if (classifier_build_traps(classifier, diagnostics) ||
	    classifier_warn_of_shadowed_rules(classifier, diagnostics))
		return -ENOMEM;
	if (diagnostics->errors > errors)
		return -EINVAL;
	return prepare_to_run(classifier);
}

struct classifier *classifier_build(const struct rules *rules, const struct filter_options *options,
				    struct diagnostics *diagnostics)
{
	struct classifier *classifier = classifier_new(rules, options);
	int result = classifier ? build(classifier, diagnostics, NULL) : -ENOMEM;

	if (!result)
		return classifier;
	if (result == -ENOMEM)
		diagnose(diagnostics, SEVERITY_ERROR, &(struct location){ .file = rules->path },
			 NULL, "cannot compile the rules: %s", strerror(ENOMEM));
	classifier_free(classifier);
	return NULL;
}

struct classifier *classifier_of_filter(const struct rules *rules, struct filter *filter,
					const struct filter_options *options, bool take_tap)
{
	struct classifier *classifier = classifier_new(rules, options);

	if (!classifier) {
		filter_free(filter);
		return NULL;
	}
	classifier->compiled[0] = (struct compiled_rule){
		.expr = { .cover = filter_cover(filter),
			  .reach = filter_reach(filter),
			  .follow_reach = filter_reach(filter),
			  .skips_tags = filter_skips_tags(filter),
			  .follows_fragments = filter_follows_fragments(filter) },
		.filter = filter,
	};
	classifier->flags[0] = FLAG_SCANNED | FLAG_CAPTURES;
	note_following(classifier, 0);
	classifier->scanned_count = 1;
	classifier->needs_direction = filter_for_sent(filter);
	classifier->only = filter;
	classifier->only_takes = take_tap;
	if (!index_followed(classifier))
		return classifier;
	classifier_free(classifier);
	return NULL;
}

static bool matches_nothing(const struct classifier *classifier)
{
	return !classifier || (layered_cover_is_empty(&classifier->compiled[0].layers) &&
			       matches_nothing(classifier->sent));
}

static struct classifier *classifier_of_tunnel_tests(const struct rules *rules,
						     const struct filter_options *options,
						     struct error *err)
{
	struct classifier *classifier = classifier_new(rules, options);
	struct diagnostics unshown = { 0 };
	int result = classifier ? build(classifier, &unshown, err) : -ENOMEM;

	diagnostics_free(&unshown);
	if (result == -ENOMEM) {
		error_set(err, ENOMEM, NULL, "cannot compile the filter");
	} else if (!result && matches_nothing(classifier)) {
		result = fail(err, 0, "look for an `and` that should be an `or`",
			      "expression rejects all packets");
		err->kind = ERROR_FILTER_REJECTS_ALL;
	}
	if (!result)
		return classifier;
	classifier_free(classifier);
	return NULL;
}

struct classifier *classifier_of_flags(const struct rules *rules,
				       const struct filter_options *options, bool take_tap,
				       struct error *err)
{
	struct classifier *classifier;
	struct filter *filter;

	if (filter_text_tests_tunnels(rules->rules[0].filter))
		return classifier_of_tunnel_tests(rules, options, err);
	filter = filter_compile(rules->rules[0].filter, options, err);
	if (!filter)
		return NULL;
	classifier = classifier_of_filter(rules, filter, options, take_tap);
	if (!classifier)
		error_set(err, ENOMEM, NULL, "cannot compile the filter");
	return classifier;
}

void classifier_free(struct classifier *classifier)
{
	if (!classifier)
		return;
	for (size_t i = 0; classifier->compiled && i < classifier->rules->rule_count; i++) {
		expr_free(&classifier->compiled[i].expr);
		filter_free(classifier->compiled[i].filter);
		layered_cover_free(&classifier->compiled[i].layers);
	}
	for (int layer = 0; layer < LAYER_COUNT; layer++)
		index_free(classifier->layers[layer]);
	classifier_free(classifier->sent);
	term_cache_free(&classifier->terms);
	index_free(classifier->index);
	crowd_free(classifier->crowd);
	index_free(classifier->followed);
	free(classifier->compiled);
	free(classifier->flags);
	trap_set_free(&classifier->as_written, classifier->rules->rule_count);
	trap_set_free(&classifier->on_take_tap, classifier->rules->rule_count);
	free(classifier);
}

bool classifier_needs_direction(const struct classifier *classifier)
{
	return classifier->needs_direction;
}

bool classifier_tests_tunnels(const struct classifier *classifier)
{
	return classifier->tests_tunnels;
}

uint32_t classifier_linktype(const struct classifier *classifier)
{
	return classifier->options.linktype;
}

static const struct cover *sent_cover(const struct classifier *classifier, size_t rule)
{
	if (classifier->only && classifier->needs_direction)
		return filter_cover(filter_for_sent(classifier->only));
	return classifier->sent ? classifier->sent->compiled[rule].expr.cover : NULL;
}

struct rule_facts classifier_rule_facts(const struct classifier *classifier, size_t rule,
					bool take_tap)
{
	const struct compiled_rule *compiled = &classifier->compiled[rule];
	const struct trap_set *set = take_tap ? &classifier->on_take_tap : &classifier->as_written;

	return (struct rule_facts){
		.cover = compiled->expr.cover,
		.trap = set->traps && classifier->flags[rule] & set->flags ? &set->traps[rule]
									   : NULL,
		.sent = sent_cover(classifier, rule),
		.skips_tags = compiled->expr.skips_tags,
		.follows_fragments = compiled->expr.follows_fragments,
		.layers = compiled->expr.tests_tunnels ? &compiled->layers : NULL,
		.tests_inner = compiled->expr.tests_inner,
		.follows_inner_fragments = compiled->expr.follows_inner_fragments,
	};
}
