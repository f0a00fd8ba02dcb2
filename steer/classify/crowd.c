/*
 * A rule with no sets goes into the trie whole, and is then found only if it matches. Of a rule
 * with sets, the trie gets tests that each match must pass and that few other rules share.
 */
#include "steer/classify/crowd.h"

#include <errno.h>
#include <stdlib.h>

#include "steer/filter/program.h"

enum {
	TERM_USES_MAX = 24,
	CONDITIONS_MAX = 1 << 22, /* about 100 MB while it is built */
	CROWD_CUBES_MAX = 16,
};

/* Rules that skip tags are shown other bytes than those that do not, so each kind has a part. */
struct crowd_part {
	struct paths paths; /* these two only until it is finished */
	struct cover cover;
	struct trie *trie;
	uint32_t reach;
};

struct crowd {
	struct crowd_part parts[2];
	struct layout layout;
	struct index *index; /* of the parts' covers */
};

static int add_node(struct crowd_part *part, const struct expr *expr, unsigned number, uint32_t id)
{
	const struct expr_node *node = &expr->nodes[number];

	if (node->kind == NODE_TEST) {
		part->reach = MAX(part->reach, node->term->reach);
		return members_copy_paths(&node->term->members, &part->paths, id);
	}
	if (node->kind == NODE_OR)
		return add_node(part, expr, node->left, id)
			       ?: add_node(part, expr, node->right, id);
	if (expr_uses(expr, node->left) < expr_uses(expr, node->right))
		return add_node(part, expr, node->left, id);
	return add_node(part, expr, node->right, id);
}

int crowd_add_rule(struct crowd **crowd, const struct expr *expr, uint32_t rule)
{
	struct crowd_part *part;

	if (!*crowd && !(*crowd = calloc(1, sizeof(**crowd))))
		return -ENOMEM;
	(*crowd)->layout = expr->nodes[0].term->options.layout;
	part = &(*crowd)->parts[expr->skips_tags];
	if (part->paths.conditions.count > CONDITIONS_MAX ||
	    (expr->has_sets && expr_uses(expr, expr->count - 1) > TERM_USES_MAX))
		return -E2BIG;
	/* The low bit of an id says whether to be found is to match. */
	return add_node(part, expr, expr->count - 1, rule << 1 | !expr->has_sets);
}

int crowd_add_cube(struct crowd *crowd, const struct expr *expr, const struct cube *cube)
{
	struct cube inexact = *cube;

	inexact.exact = false;
	return cover_append(&crowd->parts[expr->skips_tags].cover, &inexact);
}

int crowd_finish(struct crowd *crowd)
{
	struct index_items items = { 0 };
	int result = 0;

	for (uint32_t i = 0; i < ARRAY_SIZE(crowd->parts) && !result; i++) {
		struct crowd_part *part = &crowd->parts[i];

		cover_tidy(&part->cover);
		part->trie = trie_build(&part->paths);
		if (!part->trie || cover_shrink(&part->cover, CROWD_CUBES_MAX) ||
		    index_items_add(&items, &part->cover, i))
			result = -ENOMEM;
	}
	if (!result)
		crowd->index = index_build(&items);
	free(items.items);
	for (size_t i = 0; i < ARRAY_SIZE(crowd->parts); i++)
		cover_free(&crowd->parts[i].cover);
	return crowd->index ? 0 : -ENOMEM;
}

void crowd_free(struct crowd *crowd)
{
	if (!crowd)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(crowd->parts); i++) {
		paths_free(&crowd->parts[i].paths);
		cover_free(&crowd->parts[i].cover);
		trie_free(crowd->parts[i].trie);
	}
	index_free(crowd->index);
	free(crowd);
}

struct crowd_finder {
	const struct finds *finds;
	uint64_t packet;
};

static void note_rule(void *context, uint32_t id)
{
	const struct crowd_finder *finder = context;
	struct find *find = &finder->finds->by_id[id >> 1];

	*(id & 1 ? &find->exact : &find->inexact) |= finder->packet;
	finds_mark(finder->finds, id >> 1);
}

static void search_part(const struct crowd *crowd, bool skips_tags, const struct packet *packet,
			struct crowd_finder finder)
{
	const struct crowd_part *part = &crowd->parts[skips_tags];
	uint8_t copy[untagged_bytes(&crowd->layout, packet, part->reach)];
	struct packet seen = *packet;

	if (skips_tags)
		seen = packet_without_tags(&crowd->layout, packet, part->reach, copy);
	trie_search(part->trie, &seen, note_rule, &finder);
}

void crowd_search(const struct crowd *crowd, const struct batch *batch, const struct keys *keys,
		  uint64_t packets, const struct finds *finds)
{
	struct find by_part[ARRAY_SIZE(crowd->parts)] = { 0 };
	uint64_t mark = 0, summary = 0;

	index_search(crowd->index, keys, packets, &(struct finds){ by_part, &mark, &summary });
	for (size_t i = 0; i < ARRAY_SIZE(by_part); i++) {
		for (uint64_t rest = by_part[i].inexact; rest; rest &= rest - 1) {
			int row = __builtin_ctzll(rest);

			search_part(crowd, i, &batch->packets[row],
				    (struct crowd_finder){ finds, KEY_BIT(row) });
		}
	}
}
