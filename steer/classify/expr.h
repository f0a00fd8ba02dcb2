/*
 * A rule's filter, ready to run.
 *
 * With no set it is one term. With sets it is a tree of terms, one for each test, which is run from
 * left to right as libpcap runs a filter. So `host $a and port $b` costs the sum of the two sets
 * and not their product, and libpcap never has to optimise a long list.
 *
 * A filter that looks into tunnels is such a tree too. Each `inner (...)` is one test of it, with
 * an expression of its own that is run on the innermost packets.
 *
 * It borrows its terms from the classifier. Immutable once finished, so workers share it.
 */
#ifndef RCAP_STEER_CLASSIFY_EXPR_H
#define RCAP_STEER_CLASSIFY_EXPR_H

#include "steer/classify/term.h"
#include "steer/filter/filter.h"
#include "steer/filter/tunnel_view.h"

struct expr_node {
	enum node_kind kind;
	unsigned left, right;
	/* The rest is for tests. */
	enum test_subject subject;
	bool negated;
	const struct term *term; /* borrowed; NULL for SUBJECT_INNER */
	struct inner_test *inner;
};

struct expr {
	struct expr_node *nodes; /* the last is the root */
	unsigned count;
	bool has_sets, skips_tags, follows_fragments;
	bool tests_tunnels, tests_inner, follows_inner_fragments;
	uint32_t reach;	       /* as filter_reach() */
	uint32_t follow_reach; /* as much of a first fragment as is worth keeping for it */
	uint32_t inner_reach;
	size_t cubes_max;
	/* Its one term's, or the following. Of packets from which decap has stripped nothing. */
	const struct cover *cover;
	struct cover combined;
};

struct inner_test {
	struct expr expr;
	struct filter *filter; /* for the sake of its fast match; or NULL */
};

/* A batch's tunnels, in the forms that tests read. One worker's, and zeroed at first. */
struct tunnel_keys {
	struct tunnel_view view;
	struct columns columns;
	bool has_inner;
	struct keys inner; /* see tunnel_keys_inner() */
	struct keys ids[TUNNEL_IDS_MAX];
};

void tunnel_keys_gather(struct tunnel_keys *keys, const struct batch *batch, uint64_t packets);

/* The keys of the innermost packets, which are gathered when first asked for. */
const struct keys *tunnel_keys_inner(struct tunnel_keys *keys);

/* Sets the cover and the reach, once the nodes are filled in. Returns 0 or -ENOMEM. */
int expr_finish(struct expr *expr, size_t cubes_max);
void expr_free(struct expr *expr);

/* How many rules share the tests that would stand for this node. */
uint32_t expr_uses(const struct expr *expr, unsigned number);

/*
 * Which of the chosen packets match. It looks at the keys only if it has sets or tests tunnels, and
 * at `tunnels` only for the latter.
 */
uint64_t expr_select(const struct expr *expr, const struct batch *batch, const struct keys *keys,
		     struct tunnel_keys *tunnels, uint64_t packets);

#endif
