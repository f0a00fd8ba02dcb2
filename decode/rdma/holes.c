/* A treap: a search tree by position, and a heap by a hash of each hole's index. */
#include "decode/rdma/holes.h"

#include <stddef.h>

static uint32_t priority_of(uint32_t index)
{
	index *= 0x9e3779b1;
	return (index ^ index >> 15) * 0x85ebca6b;
}

struct sequence_hole *hole_find(struct hole_pool *pool, const struct hole_set *set,
				uint32_t position)
{
	struct sequence_hole *found = NULL;

	for (uint32_t index = set->root; index;) {
		struct sequence_hole *hole = &pool->holes[index];
		bool ends_after = position_before(position, hole->end);

		if (ends_after)
			found = hole;
		index = hole->children[!ends_after];
	}
	return found;
}

/* The link from a hole towards another. */
static uint32_t *link_towards(struct sequence_hole *from, const struct sequence_hole *to)
{
	return &from->children[position_before(from->start, to->start)];
}

bool hole_add(struct hole_pool *pool, struct hole_set *set, const struct sequence_hole *hole)
{
	uint32_t index = pool->free, *link = &set->root, *sides[2], rest;

	if (set->count == HOLES_PER_SEQUENCE || (!index && pool->used == HOLES_MAX))
		return false;
	if (index)
		pool->free = pool->holes[index].children[0];
	else
		index = ++pool->used;
	pool->holes[index] = *hole;
	while (*link && priority_of(*link) > priority_of(index))
		link = link_towards(&pool->holes[*link], hole);
	rest = *link;
	*link = index;
	/* What hung there is parted into the new hole's two children. */
	sides[0] = &pool->holes[index].children[0];
	sides[1] = &pool->holes[index].children[1];
	while (rest) {
		bool side = position_before(hole->start, pool->holes[rest].start);

		*sides[side] = rest;
		sides[side] = &pool->holes[rest].children[!side];
		rest = *sides[side];
	}
	*sides[0] = *sides[1] = 0;
	set->count++;
	return true;
}

void hole_remove(struct hole_pool *pool, struct hole_set *set, struct sequence_hole *hole)
{
	uint32_t index = (uint32_t)(hole - pool->holes), *link = &set->root;
	uint32_t sides[2] = { hole->children[0], hole->children[1] };

	while (*link != index)
		link = link_towards(&pool->holes[*link], hole);
	while (sides[0] && sides[1]) {
		bool side = priority_of(sides[1]) > priority_of(sides[0]);

		*link = sides[side];
		link = &pool->holes[*link].children[!side];
		sides[side] = *link;
	}
	*link = sides[0] | sides[1];
	hole->children[0] = pool->free;
	pool->free = index;
	set->count--;
}
