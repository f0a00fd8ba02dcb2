/*
 * A rule's filter, ready to run. With no set it is one term. With sets it is a tree of terms, one
 * for each test, which is run from left to right as libpcap runs a filter. So the members of two
 * sets never multiply, and libpcap never sees a long list.
 */
#ifndef RCAP_STEER_CLASSIFY_FORMULA_H
#define RCAP_STEER_CLASSIFY_FORMULA_H

#include "steer/classify/term.h"
#include "steer/filter/phrase.h"

struct formula_node {
	enum node_kind kind;
	unsigned left, right;
	const struct term *term; /* borrowed */
};

struct formula {
	struct formula_node *nodes; /* the last is the root */
	unsigned count;
	bool has_sets, skips_tags, follows_fragments;
	uint32_t reach;		   /* as filter_reach() */
	const struct cover *cover; /* its one term's, or the following */
	struct cover combined;
};

/* Sets the cover and the reach, once the nodes are in place. Returns 0 or -ENOMEM. */
int formula_finish(struct formula *formula, size_t cubes_max);
void formula_free(struct formula *formula);

/* Which of the chosen packets match. Only a formula with sets looks at the keys. */
uint64_t formula_select(const struct formula *formula, const struct batch *batch,
			const struct keys *keys, uint64_t packets);

#endif
