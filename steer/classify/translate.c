#include "steer/classify/translate.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "steer/filter/error_location.h"
#include "steer/filter/pitfalls.h"

enum {
	BAD_MEMBERS_MAX = 10, /* reported for one test */
	/* A fast match takes a whole batch, and among more rules each is tried on few packets. */
	FAST_MATCH_RULES_MAX = 16,
};

_Static_assert(AST_DEPTH_MAX > 2 * RULES_NESTING_MAX, "each level of a rule may be negated");

struct cached_term {
	char *text;
	bool failed; /* and that has been reported */
	struct term term;
};

/* The filter that is being translated: a rule's, or that within one of its `inner` tests. */
struct translation {
	struct translator *translator;
	const struct rule *rule;
	struct compiler *compiler;
	const char *text;
	size_t offset; /* of the text within the rule's filter */
	struct filter_traits traits;
	struct term_options options;
};

static int compare_terms(const void *left, const void *right)
{
	const struct cached_term *one = left, *other = right;
	const struct term_options *these = &one->term.options, *those = &other->term.options;
	int order = strcmp(one->text, other->text);

	if (!order)
		order = (int)these->subject - (int)those->subject;
	if (!order)
		order = these->skips_tags - those->skips_tags;
	if (!order)
		order = these->negated - those->negated;
	if (!order)
		order = these->indexed - those->indexed;
	return order ? order : (int)these->cubes_max - (int)those->cubes_max;
}

static void free_cached_term(void *node)
{
	struct cached_term *cached = node;

	term_free(&cached->term);
	free(cached->text);
	free(cached);
}

void term_cache_free(struct term_cache *cache)
{
	tdestroy(cache->by_text, free_cached_term);
	cache->by_text = NULL;
}

/* A command line has no file to point into. -F joins its lines, so the word helps too. */
static void place_error(struct error *placed, const struct error *err, const char *filter,
			size_t offset)
{
	struct token word = token_or_address_at(filter + offset);

	if (word.length)
		error_set(placed, err->code, err->remedy, "column %zu of the filter, at '%.*s': %s",
			  offset + 1, TOKEN_SHOWN(word), err->what);
	else
		error_set(placed, err->code, err->remedy, "at the end of the filter: %s",
			  err->what);
}

/* `where` points into the text. Returns -1. */
static int report(const struct translation *translation, const char *where, const struct error *err)
{
	const struct translator *translator = translation->translator;
	size_t offset = translation->offset + (size_t)(where - translation->text);
	struct location location =
		rules_filter_location(translator->rules, translation->rule, offset);
	char text[ERROR_TEXT_MAX];

	if (translator->first_error && !translator->diagnostics->errors)
		place_error(translator->first_error, err, translation->rule->filter, offset);
	diagnose(translator->diagnostics, SEVERITY_ERROR, &location, err->remedy, "%s",
		 error_text(err, text));
	return -1;
}

static int report_no_memory(const struct translation *translation)
{
	struct error err;

	error_set(&err, ENOMEM, NULL, "cannot compile the filter");
	return report(translation, translation->text, &err);
}

/* A contradiction is no error here: it adds nothing to the term. */
static int add_program(const struct translation *translation, struct term *term, const char *text,
		       unsigned terms, struct error *err)
{
	struct bpf_program program;
	int added;

	if (compiler_run(translation->compiler, &program, text, terms, err))
		return err->kind == ERROR_FILTER_REJECTS_ALL ? 0 : -1;
	added = term_add(term, &program);
	pcap_freecode(&program);
	return added ? fail(err, ENOMEM, NULL, "cannot compile the filter") : 0;
}

static int add_member(const struct translation *translation, struct term *term, const char *test,
		      const char *member, struct error *err)
{
	char *text;
	int result;

	if (term->options.subject == SUBJECT_TUNNEL_ID)
		return term_add_ids(term, member, err);
	text = ast_test_with_member(test, member);
	result = text ? add_program(translation, term, text, 1, err)
		      : fail(err, ENOMEM, NULL, "cannot compile the filter");
	free(text);
	return result;
}

static void report_member(const struct translation *translation, const struct ast_node *test,
			  const struct set_member *member, const struct error *err)
{
	const char *remedy = "correct the member, or move it to a set of its own";

	if (err->kind == ERROR_FILTER_MASK_ON_HOST)
		remedy = "write `net` in place of `host`: it takes single addresses too";
	diagnose(translation->translator->diagnostics, SEVERITY_ERROR, &member->location, remedy,
		 "'%s' does not fit `%.*s%s%.*s` (%s:%u): %s", member->text, (int)test->head.length,
		 test->head.length ? test->head.text : "", test->head.length ? " " : "",
		 (int)test->words.length, test->words.text, translation->rule->location.file,
		 translation->rule->location.line, err->what);
}

static int add_members(const struct translation *translation, struct cached_term *cached,
		       const struct ast_node *test, const struct set *set)
{
	unsigned bad = 0;
	struct error err;

	if (test->subject == SUBJECT_PACKET &&
	    !error_location_takes_members(translation->compiler, cached->text, &err))
		return report(translation, test->words.text, &err);
	for (size_t i = 0; i < set->member_count && bad < BAD_MEMBERS_MAX; i++) {
		if (!add_member(translation, &cached->term, cached->text, set->members[i].text,
				&err))
			continue;
		if (err.code)
			return report(translation, test->words.text, &err);
		report_member(translation, test, &set->members[i], &err);
		bad++;
	}
	return bad ? -1 : 0;
}

static const struct set *set_of(const struct translation *translation, const struct ast_node *test)
{
	if (!test || !test->set.length ||
	    (test->subject == SUBJECT_TUNNEL_ID && test->set.length != test->operand.length))
		return NULL;
	return rules_find_set(translation->translator->rules, test->set.text + 1,
			      test->set.length - 1);
}

/* For a text with no set. `test` is NULL for a whole filter, here and below. */
static int add_text(const struct translation *translation, struct cached_term *cached,
		    const struct ast_node *test)
{
	const char *where;
	struct error err;

	if (test && test->subject == SUBJECT_TUNNEL_ID)
		return term_add_ids(&cached->term, cached->text, &err)
			       ? report(translation, test->operand.text, &err)
			       : 0;
	if (!add_program(translation, &cached->term, cached->text,
			 test ? 1 : translation->traits.terms, &err))
		return 0;
	where = test ? error_location_word(test, &err)
		     : error_location_filter(translation->compiler, translation->text, &err);
	return report(translation, where, &err);
}

static int fill_term(const struct translation *translation, struct cached_term *cached,
		     const struct ast_node *test)
{
	const struct set *set = set_of(translation, test);
	struct term_options options = cached->term.options;

	options.member_count = set ? set->member_count : 1;
	if (term_init(&cached->term, &options))
		return report_no_memory(translation);
	if (set ? add_members(translation, cached, test, set) : add_text(translation, cached, test))
		return -1;
	return term_finish(&cached->term) ? report_no_memory(translation) : 0;
}

/* Finds the term in the cache, or compiles it. Takes over the text. NULL after an error. */
static struct term *term_of(const struct translation *translation, char *text,
			    const struct ast_node *test)
{
	struct cached_term *cached = text ? calloc(1, sizeof(*cached)) : NULL, **found = NULL;
	void **tree = &translation->translator->cache->by_text;

	if (cached) {
		cached->text = text;
		cached->term.options = translation->options;
		if (test && test->subject == SUBJECT_TUNNEL_ID)
			cached->term.options.subject = SUBJECT_TUNNEL_ID;
		else
			cached->term.options.negated = test && test->negated;
		found = tsearch(cached, tree, compare_terms);
	}
	if (!found || *found != cached) {
		free(cached);
		free(text);
		if (!found)
			report_no_memory(translation);
		return found && !(*found)->failed ? &(*found)->term : NULL;
	}
	if (!fill_term(translation, cached, test))
		return &cached->term;
	/* A set's errors are reported once. Those of a filter are reported at each repeat. */
	cached->failed = true;
	if (!set_of(translation, test)) {
		tdelete(cached, tree, compare_terms);
		free_cached_term(cached);
	}
	return NULL;
}

/* Whether `LINK proto VALUE` tests for a VLAN tag. */
static bool proto_names_tag(struct token link, const char *value)
{
	char text[64];

	snprintf(text, sizeof(text), "%.*s proto %s", (int)link.length, link.text, value);
	return traits_of(text, 0).names_tags;
}

static bool holds_tag_type(struct translator *translator, const struct set *set)
{
	size_t number = (size_t)(set - translator->rules->sets);
	bool *holds = &translator->holds_tag_type[number];

	if (!translator->searched_for_tags[number])
		for (size_t i = 0; i < set->member_count && !*holds; i++)
			*holds = proto_names_tag(token_at("ether"), set->members[i].text);
	translator->searched_for_tags[number] = true;
	return *holds;
}

/* `ether proto $types` names a tag if a member does. */
static bool members_name_tags(const struct translation *translation, const struct ast *ast)
{
	for (unsigned i = 0; i < ast->count; i++) {
		const struct ast_node *test = &ast->nodes[i];
		const struct set *set = set_of(translation, test);
		struct token link;

		if (!set)
			continue;
		link = token_at(test->head.length ? test->head.text : test->words.text);
		if (token_is(token_at(link.text + link.length), "proto") &&
		    proto_names_tag(link, "0x8100") && holds_tag_type(translation->translator, set))
			return true;
	}
	return false;
}

static int translate(struct translation *translation, struct expr *expr);

/* Refuses the words that say nothing of an inner packet. */
static int check_inner_words(const struct translation *inner)
{
	bool begins_test = true;
	struct error err;

	for (struct token word = token_at(inner->text); word.length; word = token_next(word)) {
		if (token_names_direction(word) ||
		    (begins_test && token_begins_tunnel_test(word))) {
			error_set(
				&err, 0,
				TOKEN_SPELLS(word, "inner")
					? "one `inner` is enough: it tests the innermost packet"
					: "move it out of the parentheses, and join it with `and`",
				"`%.*s` cannot stand within `inner`", TOKEN_SHOWN(word));
			return report(inner, word.text, &err);
		}
		begins_test = token_is_connective(word) || TOKEN_IS(word, "(", ")", "not", "!");
	}
	return 0;
}

static int translate_inner(const struct translation *outer, const struct ast_node *node,
			   struct inner_test **result)
{
	struct translator *translator = outer->translator;
	struct inner_test *test = *result = calloc(1, sizeof(*test));
	char *text = strndup(node->operand.text, node->operand.length);
	struct translation inner = {
		.translator = translator,
		.rule = outer->rule,
		.compiler = &translator->inner_compiler,
		.text = text,
		.offset = node->operand.text - outer->text,
		.options = { .subject = SUBJECT_INNER, .cubes_max = outer->options.cubes_max },
	};
	int failed = test && text ? check_inner_words(&inner) ?: translate(&inner, &test->expr)
				  : report_no_memory(outer);
	struct error err;

	if (!failed && !test->expr.has_sets && test->expr.cover->count &&
	    translator->rules->rule_count <= FAST_MATCH_RULES_MAX &&
	    !(test->filter = filter_compile(text, &inner.compiler->options, &err)))
		failed = report(&inner, text, &err);
	free(text);
	return failed;
}

static int translate_test(const struct translation *translation, const struct ast *ast,
			  unsigned number, struct expr_node *result)
{
	const struct ast_node *node = &ast->nodes[number];
	struct term *term;
	struct error err;

	if (node->subject != SUBJECT_PACKET && rule_traps(translation->rule)) {
		error_set(&err, 0, "write capture in place of take, and ignore in place of drop",
			  "%s needs a filter that the adapter can match exactly, but flow rules "
			  "cannot test `%s`",
			  rule_action_name(translation->rule->action),
			  node->subject == SUBJECT_INNER ? "inner" : "tunnel id");
		return report(translation, node->words.text, &err);
	}
	if (node->subject == SUBJECT_INNER)
		return translate_inner(translation, node, &result->inner);
	result->term = term = term_of(translation,
				      node->subject == SUBJECT_TUNNEL_ID
					      ? strndup(node->operand.text, node->operand.length)
					      : ast_test_text(ast, number),
				      node);
	if (!term)
		return -1;
	term->uses++;
	return 0;
}

static int translate_tests(struct translation *translation, const struct ast *ast,
			   struct expr *expr)
{
	int result = 0;

	expr->nodes = calloc(ast->count, sizeof(*expr->nodes));
	if (!expr->nodes)
		return report_no_memory(translation);
	expr->count = ast->count;
	/* Among many rules each sees few packets, and an index of its own would be out of cache. */
	translation->options.indexed = translation->options.cubes_max == EXPR_CUBES_MAX;
	translation->options.skips_tags &= !members_name_tags(translation, ast);
	for (unsigned i = 0; i < ast->count; i++) {
		const struct ast_node *node = &ast->nodes[i];

		expr->nodes[i] = (struct expr_node){ .kind = node->kind,
						     .left = node->left,
						     .right = node->right,
						     .subject = node->subject,
						     .negated = node->negated };
		if (node->kind == NODE_TEST && translate_test(translation, ast, i, &expr->nodes[i]))
			result = -1;
	}
	return result;
}

static int translate_tree(struct translation *translation, struct expr *expr)
{
	struct translator *translator = translation->translator;
	struct ast ast;
	const char *where;
	struct error err;
	int result;

	if (!rule_traps(translation->rule) && expr->has_sets)
		translation->options.cubes_max = translator->set_cubes_max;
	if (ast_parse(&ast, translation->text, translation->compiler, &where, &err))
		result = report(translation, where, &err);
	else
		result = translate_tests(translation, &ast, expr);
	ast_free(&ast);
	return result;
}

static int translate_whole(const struct translation *translation, struct expr *expr)
{
	struct term *term;

	expr->nodes = calloc(1, sizeof(*expr->nodes));
	if (!expr->nodes)
		return report_no_memory(translation);
	expr->count = 1;
	expr->nodes[0].term = term = term_of(translation, strdup(translation->text), NULL);
	if (term && translation->options.subject == SUBJECT_INNER)
		term->uses++;
	return term ? 0 : -1;
}

static void warn_of_pitfalls(const struct translation *translation)
{
	const struct translator *translator = translation->translator;
	struct pitfalls pitfalls = pitfalls_find(translation->rule->filter);
	struct location location;

	if (!pitfalls_warning(pitfalls))
		return;
	location = rules_filter_location(translator->rules, translation->rule, 0);
	diagnose(translator->diagnostics, SEVERITY_WARNING, &location,
		 pitfalls.shift == SHIFT_VLAN
			 ? "in a rules file, put the IDs in a set and write `vlan $ids`"
			 : NULL,
		 "%s", pitfalls_warning(pitfalls));
}

/* Fills in all of the expression, from a translation that has only its text and its compiler. */
static int translate(struct translation *translation, struct expr *expr)
{
	struct compiler *compiler = translation->compiler;
	struct error err;

	*expr = (struct expr){ .has_sets = strchr(translation->text, '$') };
	if (compiler_scan(compiler, translation->text, &translation->traits, &err))
		return report(translation, translation->text, &err);
	expr->tests_tunnels = translation->traits.tests_tunnels;
	translation->options.layout = compiler->layout;
	translation->options.skips_tags = compiler_skips_tags(compiler, &translation->traits);
	if (expr->has_sets || expr->tests_tunnels ? translate_tree(translation, expr)
						  : translate_whole(translation, expr))
		return -1;
	expr->skips_tags = translation->options.skips_tags;
	/* An adapter takes or drops each packet alone, and software must agree with it. */
	expr->follows_fragments = !rule_traps(translation->rule) &&
				  compiler_follows_fragments(compiler, &translation->traits);
	return expr_finish(expr, translation->options.cubes_max) ? report_no_memory(translation)
								 : 0;
}

int translate_rule(struct translator *translator, const struct rule *rule, struct expr *expr)
{
	struct translation translation = {
		.translator = translator,
		.rule = rule,
		.compiler = &translator->compiler,
		.text = rule->filter,
		.options.cubes_max = EXPR_CUBES_MAX,
	};

	if (translate(&translation, expr))
		return -1;
	warn_of_pitfalls(&translation);
	return 0;
}
