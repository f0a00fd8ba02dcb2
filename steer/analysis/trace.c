/*
 * A register holds a symbol: a constant, masked bytes of the packet, the length of the IPv4 header,
 * or an unknown value with an upper bound. That is just enough to recognise what libpcap generates
 * for addresses and ports. For IPv4 `dst port 80`:
 *
 *   ldxb 4*([14]&0xf)    X is the length of the IPv4 header
 *   ldh  [x + 16]        A is the two bytes at offset 2 after that header
 *   jeq  #80             shape_test() names those bytes: the destination port
 *
 * Apart from `protochain`, BPF jumps only forward. So one pass in program order sees every way into
 * an instruction before the instruction itself. The upper bounds show how far a load with a
 * computed offset can reach.
 */
#include "steer/analysis/trace.h"

#include <errno.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/net/packet.h"

enum { IPV4_HEADER_MAX = 60 };

enum symbol_kind {
	SYMBOL_UNKNOWN,
	SYMBOL_CONSTANT,    /* `max` itself */
	SYMBOL_LOAD,	    /* packet bytes under a mask */
	SYMBOL_IPV4_LENGTH, /* of the header, plus max - IPV4_HEADER_MAX */
};

struct trace_symbol {
	enum symbol_kind kind;
	uint32_t max; /* the value is never greater */
	struct load load;
};

enum { REGISTER_A = BPF_MEMWORDS, REGISTER_X, REGISTER_COUNT };

struct registers {
	struct trace_symbol at[REGISTER_COUNT]; /* scratch memory first */
};

static struct trace_symbol constant(uint32_t value)
{
	return (struct trace_symbol){ .kind = SYMBOL_CONSTANT, .max = value };
}

static struct trace_symbol up_to(uint64_t max)
{
	return (struct trace_symbol){ .kind = SYMBOL_UNKNOWN, .max = MIN(max, UINT32_MAX) };
}

static bool symbols_equal(const struct trace_symbol *left, const struct trace_symbol *right)
{
	return left->kind == right->kind && left->max == right->max &&
	       left->load.offset == right->load.offset && left->load.bytes == right->load.bytes &&
	       left->load.after_ipv4 == right->load.after_ipv4;
}

static struct trace_symbol symbol_and(struct trace_symbol left, struct trace_symbol right)
{
	if (left.kind == SYMBOL_LOAD && right.kind == SYMBOL_CONSTANT) {
		left.max = left.load.mask &= right.max;
		return left;
	}
	return up_to(MIN(left.max, right.max));
}

static struct trace_symbol symbol_add(struct trace_symbol left, struct trace_symbol right)
{
	uint64_t max = (uint64_t)left.max + right.max;
	struct trace_symbol sum = up_to(max);

	if (left.kind == SYMBOL_CONSTANT && right.kind == SYMBOL_CONSTANT)
		return constant(max);
	if (max <= UINT32_MAX &&
	    ((left.kind == SYMBOL_IPV4_LENGTH && right.kind == SYMBOL_CONSTANT) ||
	     (left.kind == SYMBOL_CONSTANT && right.kind == SYMBOL_IPV4_LENGTH)))
		sum.kind = SYMBOL_IPV4_LENGTH;
	return sum;
}

/* An ALU operation. Only `&` and `+` can keep a meaning; the others keep just a bound. */
static struct trace_symbol compute(unsigned operation, struct trace_symbol left,
				   struct trace_symbol right)
{
	bool small_shift = right.kind == SYMBOL_CONSTANT && right.max < 32;

	switch (operation) {
	case BPF_AND:
		return symbol_and(left, right);
	case BPF_ADD:
		return symbol_add(left, right);
	case BPF_OR:
	case BPF_XOR:
		return up_to((uint64_t)left.max + right.max);
	case BPF_MUL:
		return up_to((uint64_t)left.max * right.max);
	case BPF_LSH:
		return up_to(small_shift ? (uint64_t)left.max << right.max : UINT32_MAX);
	case BPF_RSH:
		return up_to(small_shift ? left.max >> right.max : left.max);
	case BPF_DIV:
	case BPF_MOD:
		return up_to(left.max);
	default:
		return up_to(UINT32_MAX);
	}
}

/* The instruction being traced. */
struct trace_cursor {
	struct trace *trace;
	const struct shape *shape;
	uint32_t pc;
	const struct bpf_insn *insn;
	struct step *step;
	struct trace_symbol *at; /* the registers, which it updates */
};

/* A load from the offset `index + k`. Notes its reach, and whether it may pass the packet's end. */
static struct trace_symbol load_packet(struct trace_cursor *cursor, struct trace_symbol index,
				       uint8_t bytes)
{
	uint64_t last = (uint64_t)index.max + cursor->insn->k;
	struct load load = { .offset = last,
			     .mask = UINT32_MAX >> (32 - 8 * bytes),
			     .bytes = bytes };

	cursor->trace->reach = MAX(cursor->trace->reach, MIN(last + bytes, SNAPLEN_MAX));
	if (last > UINT32_MAX ||
	    (index.kind != SYMBOL_CONSTANT && index.kind != SYMBOL_IPV4_LENGTH)) {
		cursor->step->may_abort = true;
		return up_to(load.mask);
	}
	if (index.kind == SYMBOL_IPV4_LENGTH) {
		load.offset -= IPV4_HEADER_MAX;
		load.after_ipv4 = true;
	}
	cursor->step->may_abort = !shape_holds(cursor->shape, &load);
	return (struct trace_symbol){ .kind = SYMBOL_LOAD, .max = load.mask, .load = load };
}

/* `ldxb 4*([k]&0xf)`. It is the IPv4 header's length only if this shape has that header at k. */
static struct trace_symbol load_header_length(struct trace_cursor *cursor)
{
	const struct shape *shape = cursor->shape;
	struct trace_symbol length = up_to(IPV4_HEADER_MAX);

	load_packet(cursor, constant(0), 1);
	if (shape_has_family(shape) && shape->family == FAMILY_IPV4 &&
	    cursor->insn->k == shape_network_offset(shape))
		length.kind = SYMBOL_IPV4_LENGTH;
	return length;
}

static struct trace_symbol load_operand(struct trace_cursor *cursor)
{
	const struct bpf_insn *insn = cursor->insn;
	uint8_t bytes = BPF_SIZE(insn->code) == BPF_W ? 4 : BPF_SIZE(insn->code) == BPF_H ? 2 : 1;

	switch (BPF_MODE(insn->code)) {
	case BPF_IMM:
		return constant(insn->k);
	case BPF_MEM:
		return cursor->at[insn->k % BPF_MEMWORDS];
	case BPF_ABS:
		return load_packet(cursor, constant(0), bytes);
	case BPF_IND:
		return load_packet(cursor, cursor->at[REGISTER_X], bytes);
	case BPF_MSH:
		return load_header_length(cursor);
	default:
		return up_to(UINT32_MAX);
	}
}

static struct trace_symbol second_operand(const struct trace_cursor *cursor)
{
	return BPF_SRC(cursor->insn->code) == BPF_X ? cursor->at[REGISTER_X]
						    : constant(cursor->insn->k);
}

/* Follows an edge to `pc`. Where paths meet, a register keeps its symbol only if they agree. */
static void enter(struct trace_cursor *cursor, uint32_t pc)
{
	struct trace_symbol *there = cursor->trace->registers[pc].at;

	if (!cursor->trace->steps[pc].entries++) {
		memcpy(there, cursor->at, sizeof(struct registers));
		return;
	}
	for (int i = 0; i < REGISTER_COUNT; i++)
		if (!symbols_equal(&there[i], &cursor->at[i]))
			there[i] = up_to(MAX(there[i].max, cursor->at[i].max));
}

static bool lies_ahead(const struct trace_cursor *cursor, uint32_t skip)
{
	return skip < cursor->trace->count - cursor->pc - 1;
}

static void go(struct trace_cursor *cursor, uint32_t skip)
{
	if (!lies_ahead(cursor, skip)) {
		/* `protochain` jumps back, and may walk to the end of the packet. */
		cursor->step->kind = STEP_UNDECIDED;
		cursor->trace->reach = SNAPLEN_MAX;
		return;
	}
	cursor->step->kind = STEP_GO;
	cursor->step->next[0] = cursor->pc + 1 + skip;
	enter(cursor, cursor->step->next[0]);
}

/* For BPF_JSET it is the test that no bit is set, so the caller swaps the edges. */
static struct test compare(const struct trace_cursor *cursor)
{
	struct trace_symbol left = cursor->at[REGISTER_A], right = second_operand(cursor);

	if (left.kind != SYMBOL_LOAD || right.kind != SYMBOL_CONSTANT)
		return (struct test){ .kind = TEST_UNKNOWN };
	switch (BPF_OP(cursor->insn->code)) {
	case BPF_JEQ:
		return shape_test(cursor->shape, &left.load, right.max, right.max);
	case BPF_JGE:
		return shape_test(cursor->shape, &left.load, right.max, UINT32_MAX);
	case BPF_JGT:
		if (right.max == UINT32_MAX)
			return (struct test){ .kind = TEST_NEVER };
		return shape_test(cursor->shape, &left.load, right.max + 1, UINT32_MAX);
	default:
		left.load.mask &= right.max;
		return shape_test(cursor->shape, &left.load, 0, 0);
	}
}

static void branch(struct trace_cursor *cursor)
{
	const struct bpf_insn *insn = cursor->insn;
	bool swap = BPF_OP(insn->code) == BPF_JSET;
	uint32_t skips[2] = { swap ? insn->jf : insn->jt, swap ? insn->jt : insn->jf };
	struct step *step = cursor->step;

	step->test = compare(cursor);
	if (step->test.kind == TEST_ALWAYS || step->test.kind == TEST_NEVER) {
		go(cursor, skips[step->test.kind == TEST_NEVER]);
	} else if (!lies_ahead(cursor, MAX(skips[0], skips[1]))) {
		step->kind = STEP_UNDECIDED;
	} else {
		step->kind = STEP_BRANCH;
		for (int edge = 0; edge < 2; edge++) {
			step->next[edge] = cursor->pc + 1 + skips[edge];
			enter(cursor, step->next[edge]);
		}
	}
}

static void calculate(struct trace_cursor *cursor)
{
	struct trace_symbol operand = second_operand(cursor);
	unsigned operation = BPF_OP(cursor->insn->code);

	if (operation == BPF_DIV || operation == BPF_MOD)
		cursor->step->may_abort = operand.kind != SYMBOL_CONSTANT || !operand.max;
	cursor->at[REGISTER_A] = compute(operation, cursor->at[REGISTER_A], operand);
}

static void execute(struct trace_cursor *cursor)
{
	const struct bpf_insn *insn = cursor->insn;
	struct trace_symbol *at = cursor->at;

	switch (BPF_CLASS(insn->code)) {
	case BPF_RET:
		if (BPF_RVAL(insn->code) == BPF_K)
			cursor->step->kind = insn->k ? STEP_ACCEPT : STEP_REJECT;
		else
			cursor->step->kind = STEP_UNDECIDED;
		return;
	case BPF_JMP:
		if (BPF_OP(insn->code) == BPF_JA)
			go(cursor, insn->k);
		else
			branch(cursor);
		return;
	case BPF_LD:
		at[REGISTER_A] = load_operand(cursor);
		break;
	case BPF_LDX:
		at[REGISTER_X] = load_operand(cursor);
		break;
	case BPF_ST:
		at[insn->k % BPF_MEMWORDS] = at[REGISTER_A];
		break;
	case BPF_STX:
		at[insn->k % BPF_MEMWORDS] = at[REGISTER_X];
		break;
	case BPF_ALU:
		calculate(cursor);
		break;
	default:
		if (BPF_MISCOP(insn->code) == BPF_TAX)
			at[REGISTER_X] = at[REGISTER_A];
		else
			at[REGISTER_A] = at[REGISTER_X];
	}
	go(cursor, 0);
}

void trace_run(struct trace *trace, const struct shape *shape)
{
	memset(trace->steps, 0, trace->count * sizeof(*trace->steps));
	for (int i = 0; i < REGISTER_COUNT; i++)
		trace->registers[0].at[i] = up_to(UINT32_MAX);
	trace->steps[0].entries = 1;
	trace->reach = 0;
	for (uint32_t pc = 0; pc < trace->count; pc++) {
		struct trace_cursor cursor = {
			.trace = trace,
			.shape = shape,
			.pc = pc,
			.insn = &trace->program->bf_insns[pc],
			.step = &trace->steps[pc],
			.at = trace->registers[pc].at,
		};

		if (cursor.step->entries)
			execute(&cursor);
	}
}

int trace_init(struct trace *trace, const struct bpf_program *program)
{
	*trace = (struct trace){
		.program = program,
		.count = program->bf_len,
		.steps = reallocarray(NULL, program->bf_len, sizeof(*trace->steps)),
		.registers = reallocarray(NULL, program->bf_len, sizeof(*trace->registers)),
	};
	if (trace->steps && trace->registers)
		return 0;
	trace_free(trace);
	return -ENOMEM;
}

void trace_free(struct trace *trace)
{
	free(trace->steps);
	free(trace->registers);
	*trace = (struct trace){ 0 };
}
