/*
 * A node is a run of lookups. A lookup has one expression and sorted ranges that do not overlap, so
 * a value leads to one place at most. Ranges that do overlap go into further lookups.
 *
 * A lookup with many ranges has a directory, which leads from the high bits of a value to the few
 * ranges near it. A binary search does the rest, so no choice of values makes it slow.
 */
#include "steer/trie/trie.h"

#include <errno.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/macros.h"

enum {
	DIRECTORY_RANGES_MIN = 8,
	/* After this many passes over an expression's ranges, each of the rest gets a lookup. */
	PASSES_MAX = 64,
};

#define ACCEPTS (UINT32_C(1) << 31)

struct trie_range {
	uint32_t low, high;
	uint32_t next; /* a node's first lookup; ACCEPTS and an id; or 0 if nothing follows */
};

struct lookup {
	uint32_t expression;
	uint32_t first, count; /* of its ranges */
	uint32_t directory;    /* where it starts, if there are enough ranges */
	uint8_t shift;	       /* from a value, less the lowest, to its place in the directory */
	bool ends_node;
	/* Most expressions are a load from a fixed offset, which needs no call. If not, 0 bytes. */
	uint8_t bytes;
	uint16_t offset;
};

struct trie {
	struct expression *expressions;
	struct lookup *lookups; /* the root comes first */
	struct trie_range *ranges;
	uint32_t *directories; /* for each place, the first range that ends in or after it */
	size_t lookup_count, range_count, directory_count;
	size_t lookup_capacity, range_capacity, directory_capacity;
};

static int compare_conditions(const void *left, const void *right)
{
	const struct condition *one = left, *other = right;

	if (one->parent != other->parent)
		return one->parent < other->parent ? -1 : 1;
	if (one->expression != other->expression)
		return one->expression < other->expression ? -1 : 1;
	if (one->low != other->low)
		return one->low < other->low ? -1 : 1;
	return (one->then > other->then) - (one->then < other->then);
}

static bool add_directory(struct trie *trie, struct lookup *lookup)
{
	const struct trie_range *ranges = &trie->ranges[lookup->first];
	uint32_t span = ranges[lookup->count - 1].high - ranges->low, at = 0;
	size_t places;

	while (span >> lookup->shift >= 2 * lookup->count)
		lookup->shift++;
	places = (span >> lookup->shift) + 2;
	if (!ARRAY_RESERVE(trie->directories, trie->directory_capacity,
			   trie->directory_count + places))
		return false;
	lookup->directory = trie->directory_count;
	for (uint64_t place = 0; place < places; place++) {
		while (at < lookup->count - 1 &&
		       ranges[at].high < ranges->low + (place << lookup->shift))
			at++;
		trie->directories[trie->directory_count++] = at;
	}
	return true;
}

/*
 * Makes a lookup of as many of the conditions as do not overlap. Moves the others to the end of the
 * array, and sets *count to how many it has used.
 */
static bool add_lookup(struct trie *trie, struct condition *conditions, size_t *count)
{
	struct lookup lookup = { .expression = conditions->expression, .first = trie->range_count };
	const struct expression *load = &trie->expressions[lookup.expression];
	struct trie_range *last = NULL;
	size_t end = *count;

	if (load_bytes(load->code) && BPF_MODE(load->code) == BPF_ABS &&
	    load->right.constant <= UINT16_MAX) {
		lookup.bytes = load_bytes(load->code);
		lookup.offset = load->right.constant;
	}
	if (!ARRAY_RESERVE(trie->lookups, trie->lookup_capacity, trie->lookup_count + 1) ||
	    !ARRAY_RESERVE(trie->ranges, trie->range_capacity, trie->range_count + end))
		return false;
	for (struct condition *it = conditions; it < conditions + end; it++) {
		if (it->then == THEN_NOTHING)
			continue;
		if (last && last->next == it->then && it->low <= (uint64_t)last->high + 1) {
			last->high = MAX(last->high, it->high);
		} else if (!last || it->low > last->high) {
			last = &trie->ranges[lookup.first + lookup.count++];
			*last = (struct trie_range){ it->low, it->high, it->then };
		} else {
			continue;
		}
		it->then = THEN_NOTHING;
	}
	while (end--)
		if (conditions[end].then != THEN_NOTHING)
			conditions[--*count] = conditions[end];
	trie->range_count += lookup.count;
	if (lookup.count >= DIRECTORY_RANGES_MIN && !add_directory(trie, &lookup))
		return false;
	trie->lookups[trie->lookup_count++] = lookup;
	return true;
}

/* The conditions have one parent and one expression. */
static bool add_lookups(struct trie *trie, struct condition *conditions, size_t count)
{
	for (unsigned pass = 0; count; pass++) {
		size_t used = pass < PASSES_MAX ? count : 1;

		if (!add_lookup(trie, conditions, &used))
			return false;
		conditions += used;
		count -= used;
	}
	return true;
}

/* `nodes` is scratch memory: for each condition's number, the node that follows it. */
static bool add_nodes(struct trie *trie, struct condition *conditions, size_t count,
		      uint32_t *nodes)
{
	for (size_t i = 0; i < count; i++)
		if (conditions[i].then != THEN_NOTHING)
			conditions[i].then = conditions[i].then == THEN_MORE
						     ? i + 1
						     : conditions[i].then | ACCEPTS;
	qsort(conditions, count, sizeof(*conditions), compare_conditions);
	for (size_t start = 0, end = 0; start < count; start = end) {
		uint32_t parent = conditions[start].parent;

		while (end < count && conditions[end].parent == parent &&
		       conditions[end].expression == conditions[start].expression)
			end++;
		if (parent && !nodes[parent])
			nodes[parent] = trie->lookup_count;
		if (!add_lookups(trie, conditions + start, end - start))
			return false;
		trie->lookups[trie->lookup_count - 1].ends_node =
			end == count || conditions[end].parent != parent;
	}
	for (struct trie_range *it = trie->ranges; it < trie->ranges + trie->range_count; it++)
		if (!(it->next & ACCEPTS))
			it->next = nodes[it->next];
	return true;
}

struct trie *trie_build(struct paths *paths)
{
	size_t count = paths->conditions.count;
	struct condition *conditions = paths->conditions.items;
	uint32_t *nodes = calloc(count + 1, sizeof(*nodes));
	struct trie *trie = calloc(1, sizeof(*trie));

	if (trie) {
		trie->expressions = paths->expressions.items;
		paths->expressions.items = NULL;
	}
	if (!trie || !nodes || (count && !add_nodes(trie, conditions + 1, count, nodes))) {
		trie_free(trie);
		trie = NULL;
	}
	free(nodes);
	paths_free(paths);
	return trie;
}

void trie_free(struct trie *trie)
{
	if (!trie)
		return;
	free(trie->expressions);
	free(trie->lookups);
	free(trie->ranges);
	free(trie->directories);
	free(trie);
}

/* The `next` of the range that holds the value, or 0. */
static ALWAYS_INLINE uint32_t look_up(const struct trie *trie, const struct lookup *lookup,
				      uint32_t value)
{
	const struct trie_range *range = &trie->ranges[lookup->first];
	uint32_t count = lookup->count;

	if (!count || value < range->low || value > range[count - 1].high)
		return 0;
	if (count >= DIRECTORY_RANGES_MIN) {
		const uint32_t *place = &trie->directories[lookup->directory +
							   ((value - range->low) >> lookup->shift)];

		range += place[0];
		count = place[1] - place[0] + 1;
	}
	for (; count > 1; count -= count / 2)
		range += range[count / 2].low <= value ? count / 2 : 0;
	return range->low <= value && value <= range->high ? range->next : 0;
}

struct trie_walk {
	const struct trie *trie;
	const struct packet *packet;
	void (*found)(void *context, uint32_t id); /* or NULL, to stop at the first */
	void *context;
	bool aborted;
};

/* Returns whether it has stopped at a program that accepts. */
static bool visit(struct trie_walk *walk, uint32_t node)
{
	const struct trie *trie = walk->trie;

	for (;;) {
		const struct lookup *lookup = &trie->lookups[node++];
		int64_t value = lookup->bytes
					? packet_load(walk->packet, lookup->offset, lookup->bytes)
					: expression_evaluate(trie->expressions, lookup->expression,
							      walk->packet);
		uint32_t next = value == ABORTED ? 0 : look_up(trie, lookup, (uint32_t)value);

		walk->aborted |= value == ABORTED;
		if (next & ACCEPTS) {
			if (!walk->found)
				return true;
			walk->found(walk->context, next & ~ACCEPTS);
		} else if (next && lookup->ends_node) {
			node = next;
			continue;
		} else if (next && visit(walk, next)) {
			return true;
		}
		if (lookup->ends_node)
			return false;
	}
}

enum verdict trie_judge(const struct trie *trie, const struct packet *packet)
{
	struct trie_walk walk = { .trie = trie, .packet = packet };

	if (trie->lookup_count && visit(&walk, 0))
		return VERDICT_ACCEPT;
	return walk.aborted ? VERDICT_ABORT : VERDICT_REJECT;
}

void trie_search(const struct trie *trie, const struct packet *packet,
		 void (*found)(void *context, uint32_t id), void *context)
{
	if (trie->lookup_count)
		visit(&(struct trie_walk){ trie, packet, found, context, false }, 0);
}

static size_t lookups_from(const struct trie *trie, const struct lookup *lookup)
{
	size_t total = 0;

	do {
		size_t most = 0;

		for (uint32_t i = lookup->first; i < lookup->first + lookup->count; i++) {
			uint32_t next = trie->ranges[i].next;
			size_t below = !next || next & ACCEPTS
					       ? 0
					       : lookups_from(trie, &trie->lookups[next]);

			most = MAX(most, below);
		}
		total += 1 + most;
	} while (!lookup++->ends_node);
	return total;
}

size_t trie_lookups_max(const struct trie *trie)
{
	return trie->lookup_count ? lookups_from(trie, trie->lookups) : 0;
}

static uint32_t copy_expression(const struct trie *trie, uint32_t number, struct paths *paths)
{
	struct expression copy;

	if (!number)
		return 0;
	copy = trie->expressions[number];
	copy.left.expression = copy_expression(trie, copy.left.expression, paths);
	copy.right.expression = copy_expression(trie, copy.right.expression, paths);
	return records_number(&paths->expressions, &copy);
}

static void copy_node(const struct trie *trie, const struct lookup *lookup, uint32_t parent,
		      struct paths *paths, uint32_t id)
{
	do {
		uint32_t expression = copy_expression(trie, lookup->expression, paths);

		for (uint32_t i = lookup->first; i < lookup->first + lookup->count; i++) {
			struct trie_range range = trie->ranges[i];
			struct condition condition = { parent, expression, range.low, range.high,
						       range.next & ACCEPTS ? id : THEN_MORE };
			uint32_t number = records_number(&paths->conditions, &condition);

			if (range.next && !(range.next & ACCEPTS))
				copy_node(trie, &trie->lookups[range.next], number, paths, id);
		}
	} while (!lookup++->ends_node);
}

int trie_copy_paths(const struct trie *trie, struct paths *paths, uint32_t id)
{
	if (trie->lookup_count)
		copy_node(trie, trie->lookups, 0, paths, id);
	return paths->expressions.failed || paths->conditions.failed ? -ENOMEM : 0;
}
