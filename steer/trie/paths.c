/*
 * The machine runs with no packet, and both edges of each jump are followed.
 *
 * Taken literally, `host A` has the paths "source is A" and "source is not A, and destination is
 * A". A packet meets the "is not" of nearly every member of a set, so those paths could not be
 * looked up. But the second path does not need it: if the source is A, the packet is accepted
 * anyway. So a condition is left out wherever the other edge is sure to give a verdict at least as
 * great, in the order reject, abort, accept.
 *
 * Masks of prefixes and added constants are moved into the range. All the members of `net $s` then
 * test one expression, whatever their lengths.
 */
#include "steer/trie/paths.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "steer/filter/loops.h"

_Static_assert(sizeof(struct condition) == RECORD_BYTES, "conditions are records");

enum { CONDITIONS_MAX = 64, JUMPS_MAX = 128, RUNS_MAX = 4096, LOOK_AHEAD_JUMPS = 5 };

/* The work on one program. */
struct program_walk {
	struct paths *paths;
	struct machine_input input;
	uint32_t id;
	unsigned runs;
	bool gave_up;
	struct condition met[CONDITIONS_MAX];	     /* by the current path */
	struct condition stored[CONDITIONS_MAX + 1]; /* the latest at each depth */
};

struct program_path {
	struct machine machine;
	unsigned met_count, jumps;
	struct condition last; /* not yet stored, since the next jump may narrow it */
	uint32_t loaded;       /* the latest expression that did not abort, or 0 */
	uint32_t settled_pc; /* if not 0, another path has gone on from there with fewer conditions
			      */
};

static struct expression expression_of(const struct program_walk *walk, uint32_t number)
{
	const struct expression *all = walk->paths->expressions.items;

	return number ? all[number] : (struct expression){ .code = BPF_LD | BPF_LEN };
}

static uint32_t greatest_value(const struct program_walk *walk, uint32_t expression)
{
	unsigned bytes = load_bytes(expression_of(walk, expression).code);

	return bytes ? UINT32_MAX >> (32 - 8 * bytes) : UINT32_MAX;
}

static uint32_t store_last(struct program_walk *walk, const struct program_path *path,
			   uint32_t then)
{
	struct condition condition = path->last, *sibling = &walk->stored[path->met_count];

	condition.then = then;
	if (then == THEN_NOTHING) {
		/* Any condition on the expression will show that it aborts. */
		if (sibling->parent == condition.parent &&
		    sibling->expression == condition.expression)
			return 0;
		condition.low = condition.high = 0;
	}
	*sibling = condition;
	return records_number(&walk->paths->conditions, &condition);
}

/* Starts a condition that any value meets. */
static void begin_condition(struct program_walk *walk, struct program_path *path,
			    uint32_t expression)
{
	struct condition *last = &path->last;
	struct expression next = expression_of(walk, expression);
	bool is_idle = !last->low && last->high == greatest_value(walk, last->expression);

	/* An operand needs no condition of its own in order to abort. */
	if (last->expression && !(is_idle && (next.left.expression == last->expression ||
					      next.right.expression == last->expression))) {
		last->parent = store_last(walk, path, THEN_MORE);
		if (path->met_count < CONDITIONS_MAX)
			walk->met[path->met_count++] = *last;
		else
			walk->gave_up = true;
	}
	*last = (struct condition){ last->parent, expression, 0, greatest_value(walk, expression),
				    0 };
}

static void end_path(struct program_walk *walk, struct program_path *path, uint32_t then)
{
	static const struct expression length = { .code = BPF_LD | BPF_LEN };

	/* A path needs some condition, and every packet has a length. */
	if (!path->last.expression)
		begin_condition(walk, path, records_number(&walk->paths->expressions, &length));
	store_last(walk, path, then);
}

/* The narrowest condition that the path has on the expression, or NULL. */
static const struct condition *known_of(const struct program_walk *walk,
					const struct program_path *path, uint32_t expression)
{
	if (path->last.expression == expression)
		return &path->last;
	for (unsigned i = path->met_count; i--;)
		if (walk->met[i].expression == expression)
			return &walk->met[i];
	return NULL;
}

static void follow(struct program_walk *walk, struct program_path path);

/* Follows the path for the packets whose expression lies in the range, which may be empty. */
static void follow_if(struct program_walk *walk, struct program_path path, uint32_t expression,
		      int64_t low, int64_t high)
{
	const int64_t wrap = INT64_C(1) << 32;
	const struct condition *known = known_of(walk, &path, expression);
	struct expression it = expression_of(walk, expression);
	uint32_t inner = it.left.expression ?: it.right.expression;
	uint32_t constant = it.left.constant | it.right.constant;
	uint32_t dropped = greatest_value(walk, inner) & ~constant;
	bool has_constant =
		BPF_CLASS(it.code) == BPF_ALU && !(it.left.expression && it.right.expression);
	bool subtracts = BPF_OP(it.code) == BPF_SUB;

	low = MAX(low, known ? known->low : 0);
	high = MIN(high, known ? known->high : greatest_value(walk, expression));
	if (low > high)
		return;
	if (has_constant && BPF_OP(it.code) == BPF_AND && !(dropped & (dropped + 1))) {
		follow_if(walk, path, inner, (low + dropped) & ~(int64_t)dropped, high | dropped);
	} else if (has_constant && subtracts && it.right.expression) {
		follow_if(walk, path, inner, constant - high, constant - low);
		follow_if(walk, path, inner, constant - high + wrap, constant - low + wrap);
	} else if (has_constant && (subtracts || BPF_OP(it.code) == BPF_ADD)) {
		uint32_t added = subtracts ? -constant : constant;

		follow_if(walk, path, inner, low - added, high - added);
		follow_if(walk, path, inner, low - added + wrap, high - added + wrap);
	} else if (has_constant && BPF_OP(it.code) == BPF_XOR && low == high) {
		follow_if(walk, path, inner, low ^ constant, low ^ constant);
	} else if (known && known->low == low && known->high == high) {
		follow(walk, path);
	} else {
		if (known != &path.last)
			begin_condition(walk, &path, expression);
		path.last.low = (uint32_t)low;
		path.last.high = (uint32_t)high;
		follow(walk, path);
	}
}

/* Whether both are loads, and `far` aborts whenever `near` does. */
static bool reaches(const struct program_walk *walk, uint32_t far, uint32_t near)
{
	struct expression one = expression_of(walk, far), other = expression_of(walk, near);

	return load_bytes(one.code) && load_bytes(other.code) &&
	       !memcmp(&one.left, &other.left, sizeof(one.left)) &&
	       (uint64_t)one.right.constant + load_bytes(one.code) >=
		       (uint64_t)other.right.constant + load_bytes(other.code);
}

static struct machine after_jump(struct machine machine, const struct bpf_insn *jump, bool taken)
{
	machine.pc += 1 + (taken ? jump->jt : jump->jf);
	return machine;
}

/* Whether the program may accept a packet that is too short for this load. */
static bool accepts_without(struct program_walk *walk, struct machine machine, uint32_t load,
			    unsigned jumps)
{
	const struct bpf_insn *insn = machine_run(&machine, &walk->input);

	for (unsigned i = 0; i < machine.risk_count; i++)
		if (reaches(walk, machine.risks[i], load))
			return false;
	if (!insn || BPF_CLASS(insn->code) == BPF_RET)
		return !insn || insn->code != (BPF_RET | BPF_K) || insn->k;
	return !jumps || accepts_without(walk, after_jump(machine, insn, false), load, jumps - 1) ||
	       accepts_without(walk, after_jump(machine, insn, true), load, jumps - 1);
}

/* One edge of a jump, to compare the other with. */
struct rival_edge {
	const struct program_path *path;
	struct machine machine; /* after its first run */
};

/*
 * Whether the verdict from here on is never less than the rival's. So it is if each path accepts or
 * joins the rival, and aborts only where the rival cannot accept.
 */
static bool dominates(struct program_walk *walk, struct machine machine,
		      const struct rival_edge *rival, unsigned jumps)
{
	bool joins = machine.pc == rival->path->machine.pc;
	const struct bpf_insn *insn = machine_run(&machine, &walk->input);

	if (!insn || joins)
		return insn && !memcmp(&machine, &rival->machine, sizeof(machine));
	for (unsigned i = 0; i < machine.risk_count; i++)
		if (!reaches(walk, rival->path->loaded, machine.risks[i]) &&
		    accepts_without(walk, rival->path->machine, machine.risks[i], LOOK_AHEAD_JUMPS))
			return false;
	if (BPF_CLASS(insn->code) == BPF_RET)
		return insn->code == (BPF_RET | BPF_K) && insn->k;
	return jumps && dominates(walk, after_jump(machine, insn, false), rival, jumps - 1) &&
	       dominates(walk, after_jump(machine, insn, true), rival, jumps - 1);
}

static bool is_dominated(struct program_walk *walk, const struct program_path *path,
			 const struct program_path *other)
{
	struct rival_edge rival = { path, path->machine };

	return machine_run(&rival.machine, &walk->input) &&
	       dominates(walk, other->machine, &rival, LOOK_AHEAD_JUMPS);
}

/* A jump is taken if the operand lies in the range. */
struct jump_test {
	struct operand operand;
	int64_t low, high;
};

static struct jump_test test_of(struct program_walk *walk, const struct machine *machine,
				const struct bpf_insn *jump)
{
	struct expression it = { jump->code, machine->a, machine_argument(machine, jump) };
	int64_t constant = it.left.constant | it.right.constant;
	struct jump_test test = { .low = 1, .high = UINT32_MAX };
	bool strict = BPF_OP(jump->code) == BPF_JGT;

	if (BPF_OP(jump->code) == BPF_JSET)
		it.code = BPF_ALU | BPF_AND;
	else if (!it.left.expression == !it.right.expression)
		it.code = BPF_JMP | BPF_OP(jump->code);
	else if (BPF_OP(jump->code) == BPF_JEQ)
		return (struct jump_test){ it.left.expression ? it.left : it.right, constant,
					   constant };
	else if (it.left.expression)
		return (struct jump_test){ it.left, constant + strict, UINT32_MAX };
	else
		return (struct jump_test){ it.right, 0, constant - strict };
	walk->gave_up |= !machine_apply(&test.operand, it, &walk->input);
	return test;
}

static void follow_unless(struct program_walk *walk, const struct program_path *path,
			  const struct jump_test *test)
{
	follow_if(walk, *path, test->operand.expression, 0, test->low - 1);
	follow_if(walk, *path, test->operand.expression, test->high + 1, UINT32_MAX);
}

static void follow_jump(struct program_walk *walk, const struct program_path *path,
			const struct bpf_insn *jump)
{
	struct jump_test test = test_of(walk, &path->machine, jump);
	uint32_t expression = test.operand.expression;
	struct program_path taken = *path, other = *path;

	taken.machine = after_jump(path->machine, jump, true);
	other.machine = after_jump(path->machine, jump, false);
	if (!expression) {
		follow(walk, test.operand.constant ? taken : other);
		return;
	}
	if (is_dominated(walk, &other, &taken)) {
		taken.settled_pc = other.machine.pc;
		follow_if(walk, taken, expression, test.low, test.high);
		follow(walk, other);
	} else if (is_dominated(walk, &taken, &other)) {
		other.settled_pc = taken.machine.pc;
		follow_unless(walk, &other, &test);
		follow(walk, taken);
	} else {
		follow_if(walk, taken, expression, test.low, test.high);
		follow_unless(walk, &other, &test);
	}
}

static void follow(struct program_walk *walk, struct program_path path)
{
	const struct bpf_insn *insn;

	if (path.settled_pc && path.machine.pc == path.settled_pc) {
		end_path(walk, &path, THEN_NOTHING);
		return;
	}
	insn = machine_run(&path.machine, &walk->input);
	walk->gave_up |= !insn || ++walk->runs > RUNS_MAX || ++path.jumps > JUMPS_MAX ||
			 insn->code == (BPF_RET | BPF_A);
	if (!insn || walk->gave_up)
		return;
	for (unsigned i = 0; i < path.machine.risk_count; i++) {
		path.loaded = path.machine.risks[i];
		if (!known_of(walk, &path, path.loaded))
			begin_condition(walk, &path, path.loaded);
	}
	if (BPF_CLASS(insn->code) == BPF_JMP)
		follow_jump(walk, &path, insn);
	else
		end_path(walk, &path, insn->k ? walk->id : THEN_NOTHING);
}

int paths_add(struct paths *paths, const struct bpf_program *program, uint32_t id)
{
	struct program_walk walk = {
		.paths = paths,
		.input = { .code = program->bf_insns, .expressions = &paths->expressions },
		.id = id,
	};

	if (loops_unrolled_length(program) != program->bf_len)
		return -E2BIG;
	follow(&walk, (struct program_path){ 0 });
	if (paths->expressions.failed || paths->conditions.failed)
		return -ENOMEM;
	return walk.gave_up ? -E2BIG : 0;
}

void paths_free(struct paths *paths)
{
	free(paths->expressions.items);
	free(paths->expressions.slots);
	free(paths->conditions.items);
	free(paths->conditions.slots);
	*paths = (struct paths){ 0 };
}
