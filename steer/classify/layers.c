/*
 * `or` unites the layers of its sides. `and` can intersect them only within one layer; otherwise
 * the cover of either side will do, and it takes the one that tells the rule from others best.
 */
#include "steer/classify/layers.h"

#include <errno.h>

#include "steer/classify/expr.h"

struct layers_choice {
	struct layered_cover cover;
	uint32_t uses; /* how many rules share the tests that it comes from */
};

void layered_cover_free(struct layered_cover *cover)
{
	for (int layer = 0; layer < LAYER_COUNT; layer++)
		cover_free(&cover->of[layer]);
}

int layered_cover_union(struct layered_cover *cover, const struct layered_cover *other)
{
	for (int layer = 0; layer < LAYER_COUNT; layer++)
		if (cover_union(&cover->of[layer], &other->of[layer]))
			return -ENOMEM;
	return 0;
}

/* A bit for each layer that has cubes. */
static unsigned layers_of(const struct layered_cover *cover)
{
	unsigned layers = 0;

	for (int layer = 0; layer < LAYER_COUNT; layer++)
		layers |= (unsigned)(cover->of[layer].count != 0) << layer;
	return layers;
}

bool layered_cover_is_empty(const struct layered_cover *cover)
{
	return !layers_of(cover);
}

bool layered_cover_has_key(const struct layered_cover *cover)
{
	return cover_has_key(&cover->of[LAYER_OUTER]) && cover_has_key(&cover->of[LAYER_IDS]) &&
	       cover_has_key(&cover->of[LAYER_INNER]);
}

static bool is_narrower(const struct layers_choice *one, const struct layers_choice *other)
{
	unsigned these = layers_of(&one->cover), those = layers_of(&other->cover);
	bool has_key = layered_cover_has_key(&one->cover);

	if (!these || !those)
		return !these;
	if (has_key != layered_cover_has_key(&other->cover))
		return has_key;
	if (one->uses != other->uses)
		return one->uses < other->uses;
	/* A tunnel has few outer addresses and IDs, and many inner addresses. */
	return __builtin_ctz(these) > __builtin_ctz(those);
}

static int choose_test(struct layers_choice *choice, const struct expr *expr, unsigned number)
{
	const struct expr_node *node = &expr->nodes[number];
	const struct expr *inner = node->inner ? &node->inner->expr : NULL;
	struct cover *layers = choice->cover.of;

	choice->uses = expr_uses(expr, number);
	if (node->subject == SUBJECT_PACKET)
		return cover_union(&layers[LAYER_OUTER], &node->term->cover);
	if (node->negated)
		return cover_add_everything(&layers[LAYER_OUTER], false);
	return inner ? cover_union(&layers[LAYER_INNER], inner->cover)
		     : cover_union(&layers[LAYER_IDS], &node->term->cover);
}

static int choose_both(struct layers_choice *left, struct layers_choice *right, size_t cubes_max)
{
	unsigned layers = layers_of(&left->cover);

	/* Not so for IDs, since nested tunnels have several. */
	if (layers == layers_of(&right->cover) &&
	    (layers == 1 << LAYER_OUTER || layers == 1 << LAYER_INNER)) {
		int layer = __builtin_ctz(layers);

		left->uses = MIN(left->uses, right->uses);
		return cover_intersect(&left->cover.of[layer], &right->cover.of[layer], cubes_max);
	}
	if (is_narrower(right, left)) {
		layered_cover_free(&left->cover);
		*left = *right;
		*right = (struct layers_choice){ 0 };
	}
	return 0;
}

static int choose(struct layers_choice *choice, const struct expr *expr, unsigned number)
{
	const struct expr_node *node = &expr->nodes[number];
	struct layers_choice right = { 0 };
	int result;

	if (node->kind == NODE_TEST)
		return choose_test(choice, expr, number);
	result = choose(choice, expr, node->left) ?: choose(&right, expr, node->right);
	if (!result && node->kind == NODE_AND) {
		result = choose_both(choice, &right, expr->cubes_max);
	} else if (!result) {
		choice->uses = MAX(choice->uses, right.uses);
		result = layered_cover_union(&choice->cover, &right.cover);
	}
	layered_cover_free(&right.cover);
	for (int layer = 0; layer < LAYER_COUNT && !result; layer++)
		result = cover_shrink(&choice->cover.of[layer], expr->cubes_max);
	return result;
}

int layered_cover_of(struct layered_cover *cover, const struct expr *expr)
{
	struct layers_choice choice = { 0 };
	int result = choose(&choice, expr, expr->count - 1);

	*cover = choice.cover;
	for (int layer = 0; expr->count > 1 && layer < LAYER_COUNT; layer++)
		for (size_t i = 0; i < cover->of[layer].count; i++)
			cover->of[layer].cubes[i].exact = false;
	return result;
}
