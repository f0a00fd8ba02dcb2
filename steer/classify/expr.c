#include "steer/classify/expr.h"

#include <stdlib.h>

#include "steer/analysis/fragment.h"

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

/* Fills an empty cover, and adds the shapes on which the node may abort. */
static int cover_node(const struct expr *expr, unsigned number, size_t cubes_max,
		      struct cover *cover, uint32_t *aborting_shapes)
{
	const struct expr_node *node = &expr->nodes[number];
	uint32_t left_shapes = 0;
	struct cover right = { 0 };
	int result;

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

int expr_finish(struct expr *expr, size_t cubes_max)
{
	uint32_t aborting_shapes = 0;

	for (unsigned i = 0; i < expr->count; i++) {
		const struct term *term = expr->nodes[i].term;
		uint32_t reach = term ? term->reach : 0;

		if (reach && expr->skips_tags)
			reach = reach_with_tags(&term->options.layout, reach);
		expr->reach = MAX(expr->reach, reach);
	}
	if (expr->follows_fragments)
		expr->reach = reach_with_fragment_header(expr->reach);
	if (expr->count == 1) {
		expr->cover = &expr->nodes[0].term->cover;
		return 0;
	}
	expr->cover = &expr->combined;
	return cover_node(expr, expr->count - 1, cubes_max, &expr->combined, &aborting_shapes);
}

void expr_free(struct expr *expr)
{
	free(expr->nodes);
	cover_free(&expr->combined);
}

/*
 * Short-circuit evaluation on masks of packets: the right side sees only the packets that the left
 * has not settled. A packet on which a program aborts is rejected whatever follows, as it would be
 * by one program for the whole filter.
 */
static struct outcome select_node(const struct expr *expr, unsigned number,
				  const struct batch *batch, const struct keys *keys,
				  uint64_t packets)
{
	const struct expr_node *node = &expr->nodes[number];
	struct outcome left, right;

	if (!packets)
		return (struct outcome){ 0 };
	if (node->kind == NODE_TEST) {
		left = term_select(node->term, batch, keys, packets);
		if (node->term->options.negated)
			left.accepted = packets & ~left.accepted & ~left.aborted;
		return left;
	}
	left = select_node(expr, node->left, batch, keys, packets);
	if (node->kind == NODE_AND) {
		right = select_node(expr, node->right, batch, keys, left.accepted);
	} else {
		right = select_node(expr, node->right, batch, keys,
				    packets & ~left.accepted & ~left.aborted);
		right.accepted |= left.accepted;
	}
	right.aborted |= left.aborted;
	return right;
}

uint64_t expr_select(const struct expr *expr, const struct batch *batch, const struct keys *keys,
		     uint64_t packets)
{
	if (!expr->has_sets)
		return term_judge(expr->nodes[0].term, batch, packets).accepted;
	return select_node(expr, expr->count - 1, batch, keys, packets).accepted;
}
