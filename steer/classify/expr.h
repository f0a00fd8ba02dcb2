/*
 * A rule's filter, ready to run.
 *
 * With no set it is one term. With sets it is a tree of terms, one for each test, which is run from
 * left to right as libpcap runs a filter. So `host $a and port $b` costs the sum of the two sets
 * and not their product, and libpcap never has to optimise a long list.
 *
 * It borrows its terms from the classifier. Immutable once finished, so workers share it.
 */
#ifndef RCAP_STEER_CLASSIFY_EXPR_H
#define RCAP_STEER_CLASSIFY_EXPR_H

#include "steer/classify/term.h"
#include "steer/filter/ast.h"

struct expr_node {
	enum node_kind kind;
	unsigned left, right;
	const struct term *term; /* borrowed */
};

struct expr {
	struct expr_node *nodes; /* the last is the root */
	unsigned count;
	bool has_sets, skips_tags, follows_fragments;
	uint32_t reach;		   /* as filter_reach() */
	const struct cover *cover; /* its one term's, or the following */
	struct cover combined;
};

/* Sets the cover and the reach, once the nodes are filled in. Returns 0 or -ENOMEM. */
int expr_finish(struct expr *expr, size_t cubes_max);
void expr_free(struct expr *expr);

/* Which of the chosen packets match. Only an expression with sets looks at the keys. */
uint64_t expr_select(const struct expr *expr, const struct batch *batch, const struct keys *keys,
		     uint64_t packets);

#endif
