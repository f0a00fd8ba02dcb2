/*
 * Compiles each rule's filter into an expression (expr.h), and reports errors at the line and
 * column where they were typed. It runs on the thread that builds the classifier.
 */
#ifndef RCAP_STEER_CLASSIFY_TRANSLATE_H
#define RCAP_STEER_CLASSIFY_TRANSLATE_H

#include "steer/classify/expr.h"
#include "steer/rules/rules.h"

/* Owns terms. Rules that make the same test share one, so a set is compiled once for it. */
struct term_cache {
	void *by_text; /* a search tree */
};

void term_cache_free(struct term_cache *cache);

struct translator {
	const struct rules *rules;
	struct diagnostics *diagnostics;
	struct term_cache *cache;
	struct error *first_error; /* if not NULL, gets the first too, with its column */
	struct compiler compiler;
	struct compiler inner_compiler; /* for Ethernet, whatever the link */
	size_t set_cubes_max;		/* for the cover of a rule with sets, unless it traps */
	/* By set, once it has been asked: whether a member is the EtherType of a tag. */
	bool searched_for_tags[RULES_SETS_MAX], holds_tag_type[RULES_SETS_MAX];
};

/* Returns 0, or -1 after reporting why not. Free the expression even then. */
int translate_rule(struct translator *translator, const struct rule *rule, struct expr *expr);

static inline bool rule_traps(const struct rule *rule)
{
	return rule->action == RULE_TAKE || rule->action == RULE_DROP;
}

enum { EXPR_CUBES_MAX = 4096 };

#endif
