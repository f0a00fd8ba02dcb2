#include "steer/classify/expr.h"

#include <stdlib.h>

#include "steer/analysis/fragment.h"
#include "steer/analysis/tunnel_cover.h"

/*
 * Of a first fragment, for the headers of its tunnels: two with all of GENEVE's options, or four.
 */
enum { OUTER_BYTES_KEPT = 768 };

static uint32_t shapes_of(const struct cube *cube)
{
	struct range tags = cube->ranges[FIELD_TAGS];
	uint32_t shapes = 0;

	for (unsigned depth = tags.low; depth <= tags.high; depth++)
		shapes |= shape_bit(depth, cube->family);
	return shapes;
}

/* A packet that aborts the left side never reaches the right, so the right is not exact for it. */
static int unite(struct cover *left, uint32_t aborting_shapes, struct cover *right)
{
	for (size_t i = 0; i < right->count; i++)
		if (shapes_of(&right->cubes[i]) & aborting_shapes)
			right->cubes[i].exact = false;
	return cover_union(left, right);
}

static int cover_tunnel_test(const struct expr_node *node, struct cover *cover)
{
	if (node->negated)
		return cover_add_everything(cover, false);
	return tunnel_cover_add(cover, &tunnel_set_all);
}

/* Fills an empty cover, and adds the shapes on which the node may abort. */
static int cover_node(const struct expr *expr, unsigned number, size_t cubes_max,
		      struct cover *cover, uint32_t *aborting_shapes)
{
	const struct expr_node *node = &expr->nodes[number];
	uint32_t left_shapes = 0;
	struct cover right = { 0 };
	int result;

	if (node->subject != SUBJECT_PACKET)
		return cover_tunnel_test(node, cover);
	if (node->kind == NODE_TEST) {
		*aborting_shapes |= node->term->aborting_shapes;
		return cover_union(cover, &node->term->cover);
	}
	result = cover_node(expr, node->left, cubes_max, cover, &left_shapes);
	*aborting_shapes |= left_shapes;
	if (!result)
		result = cover_node(expr, node->right, cubes_max, &right, aborting_shapes);
	if (!result && node->kind == NODE_AND)
		result = cover_intersect(cover, &right, cubes_max);
	else if (!result)
		result = unite(cover, left_shapes, &right);
	cover_free(&right);
	return result ? result : cover_shrink(cover, cubes_max);
}

static void measure_test(struct expr *expr, const struct expr_node *node)
{
	const struct term *term = node->term;
	uint32_t reach = term ? term->reach : 0;

	if (reach && expr->skips_tags)
		reach = reach_with_tags(&term->options.layout, reach);
	expr->reach = MAX(expr->reach, reach);
	if (!node->inner)
		return;
	expr->tests_inner = true;
	expr->follows_inner_fragments |= node->inner->expr.follows_fragments;
	expr->inner_reach = MAX(expr->inner_reach, node->inner->expr.reach);
}

int expr_finish(struct expr *expr, size_t cubes_max)
{
	uint32_t aborting_shapes = 0;

	expr->cubes_max = cubes_max;
	for (unsigned i = 0; i < expr->count; i++)
		measure_test(expr, &expr->nodes[i]);
	if (expr->follows_fragments)
		expr->reach = reach_with_fragment_header(expr->reach);
	expr->follow_reach = expr->reach;
	if (expr->tests_tunnels) {
		expr->follow_reach = MAX(expr->reach, OUTER_BYTES_KEPT + expr->inner_reach);
		expr->reach = SNAPLEN_MAX; /* a tunnel's headers can be of any length */
	} else if (expr->count == 1) {
		expr->cover = &expr->nodes[0].term->cover;
		return 0;
	}
	expr->cover = &expr->combined;
	return cover_node(expr, expr->count - 1, cubes_max, &expr->combined, &aborting_shapes);
}

void expr_free(struct expr *expr)
{
	for (unsigned i = 0; i < expr->count; i++) {
		struct inner_test *inner = expr->nodes[i].inner;

		if (!inner)
			continue;
		expr_free(&inner->expr);
		filter_free(inner->filter);
		free(inner);
	}
	free(expr->nodes);
	cover_free(&expr->combined);
}

uint32_t expr_uses(const struct expr *expr, unsigned number)
{
	const struct expr_node *node = &expr->nodes[number];
	uint32_t left, right;

	if (node->kind == NODE_TEST && node->negated)
		return UINT32_MAX;
	if (node->inner)
		return expr_uses(&node->inner->expr, node->inner->expr.count - 1);
	if (node->kind == NODE_TEST)
		return node->term->uses;
	left = expr_uses(expr, node->left);
	right = expr_uses(expr, node->right);
	return node->kind == NODE_AND ? MIN(left, right) : MAX(left, right);
}

void tunnel_keys_gather(struct tunnel_keys *keys, const struct batch *batch, uint64_t packets)
{
	const struct tunnel_view *view = &keys->view;

	tunnel_view_gather(&keys->view, batch, packets);
	keys->columns.gathered = keys->has_inner = false;
	for (unsigned i = 0; i < TUNNEL_IDS_MAX && view->has_id[i]; i++)
		keys_of_ids(&keys->ids[i], view->ids[i], view->has_id[i]);
}

const struct keys *tunnel_keys_inner(struct tunnel_keys *keys)
{
	struct layout layout = layout_of(LINK_ETHERNET);

	if (!keys->has_inner)
		keys_gather(&keys->inner, &keys->view.inner, &layout);
	keys->has_inner = true;
	return &keys->inner;
}

static uint64_t select_inner(const struct inner_test *test, struct tunnel_keys *tunnels,
			     uint64_t packets)
{
	const struct batch *inner = &tunnels->view.inner;

	packets &= tunnels->view.tunnels;
	if (!packets)
		return 0;
	if (test->filter)
		return filter_select(test->filter, inner, &tunnels->columns) & packets;
	return expr_select(&test->expr, inner, tunnel_keys_inner(tunnels), NULL, packets);
}

static uint64_t select_ids(const struct term *term, const struct tunnel_keys *tunnels,
			   uint64_t packets)
{
	uint64_t found = 0;

	for (unsigned i = 0; i < TUNNEL_IDS_MAX && packets & tunnels->view.has_id[i]; i++)
		found |= term_select_ids(term, &tunnels->ids[i], packets & tunnels->view.has_id[i]);
	return found;
}

/* What the tests of one expression look at. */
struct expr_input {
	const struct batch *batch;
	const struct keys *keys;
	struct tunnel_keys *tunnels;
};

static struct outcome select_test(const struct expr_node *node, const struct expr_input *input,
				  uint64_t packets)
{
	struct outcome outcome = { 0 };

	/* Within `inner (...)` there are no tunnels, and every test is of the packet. */
	if (LIKELY(!input->tunnels || node->subject == SUBJECT_PACKET))
		outcome = term_select(node->term, input->batch, input->keys, packets);
	else if (node->subject == SUBJECT_INNER)
		outcome.accepted = select_inner(node->inner, input->tunnels, packets);
	else
		outcome.accepted = select_ids(node->term, input->tunnels, packets);
	if (node->negated)
		outcome.accepted = packets & ~outcome.accepted & ~outcome.aborted;
	return outcome;
}

/*
 * Short-circuit evaluation on masks of packets: the right side sees only the packets that the left
 * has not settled. A packet on which a program aborts is rejected whatever follows, as it would be
 * by one program for the whole filter. An abort within `inner` only makes that test false.
 */
static struct outcome select_node(const struct expr *expr, unsigned number,
				  const struct expr_input *input, uint64_t packets)
{
	const struct expr_node *node = &expr->nodes[number];
	struct outcome left, right;

	if (!packets)
		return (struct outcome){ 0 };
	if (node->kind == NODE_TEST)
		return select_test(node, input, packets);
	left = select_node(expr, node->left, input, packets);
	if (node->kind == NODE_AND) {
		right = select_node(expr, node->right, input, left.accepted);
	} else {
		right = select_node(expr, node->right, input,
				    packets & ~left.accepted & ~left.aborted);
		right.accepted |= left.accepted;
	}
	right.aborted |= left.aborted;
	return right;
}

uint64_t expr_select(const struct expr *expr, const struct batch *batch, const struct keys *keys,
		     struct tunnel_keys *tunnels, uint64_t packets)
{
	struct expr_input input = { batch, keys, tunnels };

	if (!expr->has_sets && !expr->tests_tunnels)
		return term_judge(expr->nodes[0].term, batch, packets).accepted;
	return select_node(expr, expr->count - 1, &input, packets).accepted;
}
