#include "steer/classify/workload.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct workload {
	void *tests; /* a search tree of their texts */
	size_t members;
};

static int compare_texts(const void *left, const void *right)
{
	return strcmp(left, right);
}

static int add_test(struct workload *workload, const struct rules *rules, const struct ast *ast,
		    unsigned node)
{
	struct token name = ast->nodes[node].set;
	char *text = ast_test_text(ast, node);
	char **found = text ? tsearch(text, &workload->tests, compare_texts) : NULL;
	const struct set *set = rules_find_set(rules, name.text + 1, name.length - 1);

	if (!found || *found != text) {
		free(text);
		return found ? 0 : -ENOMEM;
	}
	workload->members += set ? set->member_count : 0;
	return workload->members > TESTED_MEMBERS_MAX ? -E2BIG : 0;
}

static int add_filter(struct workload *workload, struct translator *translator, const char *filter);

static int add_inner(struct workload *workload, struct translator *translator, struct token within)
{
	char *filter = strndup(within.text, within.length);
	int result = -ENOMEM;

	if (filter)
		result = filter_text_tests_tunnels(filter)
				 ? 0
				 : add_filter(workload, translator, filter);
	free(filter);
	return result;
}

/* A filter with an error costs nothing, and is reported when it is translated. */
static int add_filter(struct workload *workload, struct translator *translator, const char *filter)
{
	struct filter_traits traits;
	struct ast ast;
	const char *where;
	struct error err;
	int result = 0;

	if (!strchr(filter, '$') || compiler_scan(&translator->compiler, filter, &traits, &err))
		return 0;
	if (ast_parse(&ast, filter, &translator->compiler, &where, &err))
		ast.count = 0;
	for (unsigned i = 0; i < ast.count && !result; i++) {
		if (ast.nodes[i].subject == SUBJECT_INNER)
			result = add_inner(workload, translator, ast.nodes[i].operand);
		else if (ast.nodes[i].set.length)
			result = add_test(workload, translator->rules, &ast, i);
	}
	ast_free(&ast);
	return result;
}

int workload_check(struct translator *translator)
{
	const struct rules *rules = translator->rules;
	struct workload workload = { 0 };
	int result = 0;

	for (size_t i = 0; i < rules->rule_count && !result; i++) {
		result = add_filter(&workload, translator, rules->rules[i].filter);
		if (result == -E2BIG)
			diagnose(translator->diagnostics, SEVERITY_ERROR,
				 &rules->rules[i].filter_location,
				 "word the tests of a large set alike, as in `host $set and ...`",
				 "more than the limit of %d members, counted once for each "
				 "different test of their set",
				 TESTED_MEMBERS_MAX);
	}
	tdestroy(workload.tests, free);
	return result;
}
