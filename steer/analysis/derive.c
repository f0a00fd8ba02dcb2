/*
 * The program is analysed once for each shape of frame (shape.h), and the results are united. For
 * one shape:
 *
 * 1. trace.c goes forward, and finds out which field each branch tests.
 * 2. This file goes backward, and gives each instruction the cover of the packets that are accepted
 *    from there on. An accepting return has the whole family, and a rejecting one has nothing. A
 *    branch has the cover of each successor, narrowed to the packets that take that edge. The cover
 *    at the first instruction is the answer.
 *
 * A test that cubes cannot express, such as one of TCP flags, narrows neither edge and makes the
 * cubes inexact. So the result can be too wide, but never too narrow.
 *
 * A cube is not narrowed if the other edge accepts the rest of it anyway. That keeps `a or b` as
 * two cubes, where it would otherwise become `a or (not a and b)`.
 *
 * Covers can grow exponentially. So the work is counted, and the more has been done, the smaller
 * the covers that are allowed.
 */
#include "steer/analysis/derive.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"
#include "steer/analysis/trace.h"

enum {
	/* Work is counted in comparisons of two cubes. Each step halves the size of covers. */
	WORK_STEP = 1 << 22,
	WORK_MAX = 16 * WORK_STEP, /* past this the cover is everything */
	WORK_TO_WIDEN = 50,	   /* for each cube */
	THRIFTY_CUBES = 16,
	LIVE_CUBES_MAX = 1 << 16,
	CUBES_INSERTED_MAX = 32, /* the larger edge's cubes are compared with this many at most */
};

struct derive_walk {
	const struct derive_options *options;
	struct trace trace;
	struct cover *covers; /* by instruction; freed when its last entry has used it */
	enum family family;
	uint64_t work;
	size_t live_cubes;
};

/* The packets that take an edge. If cubes cannot say, one that is whole and not exact. */
struct edge {
	unsigned count;
	struct cube cubes[2];
};

static void split_by_range(struct edge edges[2], const struct test *test)
{
	struct range range = test->range;
	struct edge *outside = &edges[1];

	edges[0].cubes[0].ranges[test->field] = range;
	outside->cubes[1] = outside->cubes[0];
	outside->count = 0;
	if (range.low)
		outside->cubes[outside->count++].ranges[test->field].high = range.low - 1;
	if (range.high < field_max(test->field))
		outside->cubes[outside->count++].ranges[test->field].low = range.high + 1;
}

static void set_address(struct cube *cube, const struct test *test, uint32_t value)
{
	for (unsigned i = 0; i < test->bytes; i++) {
		unsigned shift = 8 * (test->bytes - 1 - i);

		cube->value.bytes[test->first + i] = value >> shift;
		cube->mask.bytes[test->first + i] = test->mask >> shift;
	}
}

/* Sets edges[0] to the packets that pass the test, and edges[1] to those that fail it. */
static void split(struct edge edges[2], const struct test *test, enum family family)
{
	edges[0].count = edges[1].count = 1;
	edges[0].cubes[0] = edges[1].cubes[0] = cube_whole(family, test->kind != TEST_UNKNOWN);
	if (test->kind == TEST_RANGE) {
		split_by_range(edges, test);
	} else if (test->kind == TEST_ADDRESS) {
		set_address(&edges[0].cubes[0], test, test->value);
		/* "Any other address" is a cube only if a single bit is tested. */
		if (__builtin_popcount(test->mask) == 1)
			set_address(&edges[1].cubes[0], test, test->value ^ test->mask);
		else
			edges[1].cubes[0].exact = false;
	}
}

/* Whether all of the cube surely takes this edge. */
static bool edge_holds(const struct edge *edge, const struct cube *cube)
{
	for (unsigned i = 0; i < edge->count; i++)
		if (edge->cubes[i].exact && cube_absorbs(&edge->cubes[i], cube))
			return true;
	return false;
}

/* Whether each packet of the cube that takes this edge is in the edge's cover. */
static bool edge_keeps(const struct edge *edge, const struct cover *cover, const struct cube *cube)
{
	for (unsigned i = 0; i < edge->count; i++) {
		struct cube part = *cube;

		if (!cube_intersect(&part, &edge->cubes[i]))
			continue;
		part.exact = cube->exact;
		if (!cover_absorbs(cover, &part))
			return false;
	}
	return true;
}

/*
 * Inserting takes linear time. The cubes of the larger edge were tidy among themselves before this
 * branch, so past the first few they are only appended.
 */
static int collect(struct cover *result, const struct cube *cube, bool larger_edge)
{
	if (larger_edge && result->count >= CUBES_INSERTED_MAX)
		return cover_append(result, cube);
	return cover_insert(result, cube);
}

/*
 * Adds to `result` the packets that take the edge `taken` and are accepted after it. A cube that
 * lies wholly on the other edge adds nothing. One that lies wholly on this edge, or whose remainder
 * the other edge accepts too, is added whole. Any other is cut down to this edge.
 */
static int follow_edge(struct cover *result, const struct edge edges[2],
		       const struct cover *covers[2], int taken, bool larger)
{
	const struct edge *edge = &edges[taken], *other = &edges[!taken];

	for (size_t i = 0; i < covers[taken]->count; i++) {
		const struct cube *cube = &covers[taken]->cubes[i];

		if (edge_holds(other, cube))
			continue;
		if (edge_holds(edge, cube) || edge_keeps(other, covers[!taken], cube)) {
			if (collect(result, cube, larger))
				return -ENOMEM;
			continue;
		}
		for (unsigned j = 0; j < edge->count; j++) {
			struct cube part = *cube;

			if (cube_intersect(&part, &edge->cubes[j]) &&
			    collect(result, &part, larger))
				return -ENOMEM;
		}
	}
	return 0;
}

/* One of the edges into `pc` has used its cover. The last one frees it. */
static void release(struct derive_walk *walk, uint32_t pc)
{
	if (--walk->trace.steps[pc].entries)
		return;
	walk->live_cubes -= walk->covers[pc].count;
	cover_free(&walk->covers[pc]);
}

/* Widens the cover if it has more cubes than the work and the memory used so far allow. */
static void keep_within_bounds(struct derive_walk *walk, struct cover *cover)
{
	size_t limit = walk->options->cubes_max;
	size_t earned =
		walk->live_cubes > LIVE_CUBES_MAX ? 0 : limit >> MIN(walk->work / WORK_STEP, 16);

	limit = MIN(limit, MAX(earned, THRIFTY_CUBES));
	if (cover->count <= limit)
		return;
	/* Going well below the limit spares the next branches from widening again. */
	do
		walk->work += cover->count * WORK_TO_WIDEN;
	while (cover_widen(cover) && cover->count > limit / 2);
}

/* The limit may have fallen since the cover was made. */
static const struct cover *cover_at(struct derive_walk *walk, uint32_t pc)
{
	size_t before = walk->covers[pc].count;

	keep_within_bounds(walk, &walk->covers[pc]);
	walk->live_cubes -= before - walk->covers[pc].count;
	return &walk->covers[pc];
}

static int walk_branch(struct derive_walk *walk, const struct step *step, struct cover *result)
{
	const struct cover *covers[2] = { cover_at(walk, step->next[0]),
					  cover_at(walk, step->next[1]) };
	int larger = covers[1]->count > covers[0]->count;
	struct edge edges[2];

	walk->work += (covers[larger]->count + 1) * (covers[!larger]->count + 1);
	split(edges, &step->test, walk->family);
	if (follow_edge(result, edges, covers, larger, true) ||
	    follow_edge(result, edges, covers, !larger, false))
		return -ENOMEM;
	release(walk, step->next[0]);
	release(walk, step->next[1]);
	keep_within_bounds(walk, result);
	return 0;
}

/*
 * An instruction with one successor has the same cover. If it is the only user, it takes it over.
 */
static int walk_on(struct derive_walk *walk, uint32_t next, struct cover *result)
{
	if (walk->trace.steps[next].entries == 1) {
		*result = walk->covers[next];
		walk->covers[next] = (struct cover){ 0 };
		walk->live_cubes -= result->count;
		return 0;
	}
	if (cover_union(result, cover_at(walk, next)))
		return -ENOMEM;
	walk->work += result->count;
	release(walk, next);
	return 0;
}

static int add_whole(const struct derive_walk *walk, struct cover *cover, bool exact)
{
	struct cube whole = cube_whole(walk->family, exact);

	return cover_insert(cover, &whole);
}

/* A load past the end of the packet rejects it, whatever the rest of the program says. */
static int allow_for_abort(const struct derive_walk *walk, struct cover *cover)
{
	if (walk->options->rejected)
		return add_whole(walk, cover, false);
	for (size_t i = 0; i < cover->count; i++)
		cover->cubes[i].exact = false;
	return 0;
}

static int walk_step(struct derive_walk *walk, const struct step *step, struct cover *result)
{
	switch (step->kind) {
	case STEP_GO:
		if (walk_on(walk, step->next[0], result))
			return -ENOMEM;
		return step->may_abort ? allow_for_abort(walk, result) : 0;
	case STEP_BRANCH:
		return walk_branch(walk, step, result);
	case STEP_ACCEPT:
		return walk->options->rejected ? 0 : add_whole(walk, result, true);
	case STEP_REJECT:
		return walk->options->rejected ? add_whole(walk, result, true) : 0;
	case STEP_UNDECIDED:
		return add_whole(walk, result, false);
	default:
		return 0;
	}
}

/* Leaves the shape's cover at the first instruction. */
static int walk_shape(struct derive_walk *walk, const struct shape *shape)
{
	walk->family = shape->family;
	trace_run(&walk->trace, shape);
	for (uint32_t pc = walk->trace.count; pc--;) {
		if (walk->work > WORK_MAX)
			return add_whole(walk, &walk->covers[0], false);
		if (walk_step(walk, &walk->trace.steps[pc], &walk->covers[pc]))
			return -ENOMEM;
		walk->live_cubes += walk->covers[pc].count;
	}
	return 0;
}

/* The shape_bit()s that this trace stands for, if the program may abort on it; otherwise 0. */
static uint32_t aborting_shapes(const struct trace *trace, const struct shape *shape, bool any_tags)
{
	uint32_t shapes = 0;
	bool aborts = false;

	for (uint32_t pc = 0; pc < trace->count; pc++)
		aborts |= trace->steps[pc].may_abort || trace->steps[pc].kind == STEP_UNDECIDED;
	for (unsigned tags = 0; aborts && tags <= TAGS_DEEP; tags++)
		if (any_tags || tags == shape->tags)
			shapes |= shape_bit(tags, shape->family);
	return shapes;
}

/* With `any_tags` the program never sees a tag, so one walk serves every number of tags. */
static int add_shape(struct derive_walk *walk, struct cover *cover, const struct shape *shape,
		     bool any_tags)
{
	int result = walk_shape(walk, shape);
	struct cover *found = &walk->covers[0];

	if (walk->options->aborting_shapes)
		*walk->options->aborting_shapes |= aborting_shapes(&walk->trace, shape, any_tags);
	for (size_t i = 0; i < found->count && !any_tags; i++)
		found->cubes[i].ranges[FIELD_TAGS] = (struct range){ shape->tags, shape->tags };
	if (!result)
		result = cover_union(cover, found);
	for (uint32_t pc = 0; pc < walk->trace.count; pc++)
		if (walk->covers[pc].cubes)
			cover_free(&walk->covers[pc]);
	walk->live_cubes = 0;
	return result;
}

int derive_cover(struct cover *cover, const struct bpf_program *program,
		 const struct derive_options *options)
{
	bool any_tags = options->skips_tags || !options->layout.has_type;
	struct shape shape = { .layout = options->layout, .arp_addresses = options->arp_addresses };
	struct derive_walk walk = { .options = options };
	int result = trace_init(&walk.trace, program);

	if (!result && !(walk.covers = calloc(walk.trace.count, sizeof(*walk.covers))))
		result = -ENOMEM;
	for (shape.tags = 0; shape.tags <= (any_tags ? 0 : TAGS_DEEP); shape.tags++)
		for (shape.family = 0; shape.family < FAMILY_COUNT && !result; shape.family++)
			result = add_shape(&walk, cover, &shape, any_tags);
	cover_tidy(cover);
	free(walk.covers);
	trace_free(&walk.trace);
	return result;
}

int derive_reach(uint32_t *reach, const struct bpf_program *program)
{
	const struct shape any_frame = { 0 };
	struct trace trace;

	if (trace_init(&trace, program))
		return -ENOMEM;
	trace_run(&trace, &any_frame);
	*reach = trace.reach;
	trace_free(&trace);
	return 0;
}
