#include "steer/trie/machine.h"

#include <string.h>

#include "base/macros.h"

_Static_assert(sizeof(struct expression) == RECORD_BYTES, "expressions are records");

/* A value can be used twice, so without a limit an evaluation could take exponential time. */
enum { EXPRESSION_SIZE_MAX = 1024 };

static int64_t calculate(uint32_t code, uint32_t left, uint32_t right)
{
	switch (BPF_CLASS(code) | BPF_OP(code)) {
	case BPF_ALU | BPF_ADD:
		return left + right;
	case BPF_ALU | BPF_SUB:
		return left - right;
	case BPF_ALU | BPF_MUL:
		return (uint32_t)(left * right);
	case BPF_ALU | BPF_DIV:
		return right ? (int64_t)(left / right) : ABORTED;
	case BPF_ALU | BPF_MOD:
		return right ? (int64_t)(left % right) : ABORTED;
	case BPF_ALU | BPF_AND:
		return left & right;
	case BPF_ALU | BPF_OR:
		return left | right;
	case BPF_ALU | BPF_XOR:
		return left ^ right;
	case BPF_ALU | BPF_LSH:
		return right < 32 ? left << right : 0;
	case BPF_ALU | BPF_RSH:
		return right < 32 ? left >> right : 0;
	case BPF_ALU | BPF_NEG:
		return 0u - left;
	case BPF_JMP | BPF_JEQ:
		return left == right;
	case BPF_JMP | BPF_JGT:
		return left > right;
	case BPF_JMP | BPF_JGE:
		return left >= right;
	default:
		return (left & right) != 0;
	}
}

static ALWAYS_INLINE int64_t value_of(uint32_t code, uint32_t left, uint32_t right,
				      const struct packet *packet)
{
	unsigned bytes = load_bytes(code);
	int64_t value;

	if (!bytes)
		return BPF_CLASS(code) > BPF_LDX ? calculate(code, left, right) : packet->wirelen;
	value = packet_load(packet, (uint64_t)left + right, bytes);
	return BPF_MODE(code) == BPF_MSH && value != ABORTED ? (value & 0xf) * 4 : value;
}

int64_t expression_evaluate(const struct expression *all, uint32_t number,
			    const struct packet *packet)
{
	const struct expression *it = &all[number];
	int64_t left = it->left.constant, right = it->right.constant;

	if (it->left.expression)
		left = expression_evaluate(all, it->left.expression, packet);
	if (it->right.expression)
		right = expression_evaluate(all, it->right.expression, packet);
	if (left == ABORTED || right == ABORTED)
		return ABORTED;
	return value_of(it->code, (uint32_t)left, (uint32_t)right, packet);
}

static unsigned size_of(const struct expression *all, uint32_t number)
{
	if (!number)
		return 0;
	return 1 + size_of(all, all[number].left.expression) +
	       size_of(all, all[number].right.expression);
}

bool machine_apply(struct operand *result, struct expression expression,
		   const struct machine_input *input)
{
	uint32_t left = expression.left.constant, right = expression.right.constant;
	int64_t value;

	if (input->packet) {
		value = value_of(expression.code, left, right, input->packet);
	} else if (BPF_CLASS(expression.code) > BPF_LDX && !expression.left.expression &&
		   !expression.right.expression) {
		value = calculate(expression.code, left, right);
	} else {
		*result = (struct operand){ records_number(input->expressions, &expression), 0 };
		return result->expression && size_of(input->expressions->items,
						     result->expression) <= EXPRESSION_SIZE_MAX;
	}
	*result = (struct operand){ 0, (uint32_t)value };
	return value != ABORTED;
}

static bool note_risk(struct machine *machine, struct operand value)
{
	if (!value.expression)
		return true;
	if (machine->risk_count == MACHINE_RISKS_MAX)
		return false;
	machine->risks[machine->risk_count++] = value.expression;
	return true;
}

static bool run_load(struct machine *machine, const struct bpf_insn *insn,
		     const struct machine_input *input)
{
	struct operand *to = BPF_CLASS(insn->code) == BPF_LD ? &machine->a : &machine->x;
	struct expression load = { .code = insn->code, .right.constant = insn->k };

	switch (BPF_MODE(insn->code)) {
	case BPF_IMM:
		*to = load.right;
		return true;
	case BPF_MEM:
		*to = machine->memory[insn->k];
		return true;
	case BPF_LEN:
		return machine_apply(to, (struct expression){ .code = insn->code }, input);
	case BPF_IND:
		load.left = machine->x;
		break;
	default:
		break;
	}
	return machine_apply(to, load, input) && note_risk(machine, *to);
}

static bool run_calculation(struct machine *machine, const struct bpf_insn *insn,
			    const struct machine_input *input)
{
	struct expression it = { insn->code, machine->a, machine_argument(machine, insn) };
	bool divides = BPF_OP(insn->code) == BPF_DIV || BPF_OP(insn->code) == BPF_MOD;

	return machine_apply(&machine->a, it, input) &&
	       (!divides || it.right.constant || note_risk(machine, machine->a));
}

const struct bpf_insn *machine_run(struct machine *machine, const struct machine_input *input)
{
	memset(machine->risks, 0, sizeof(machine->risks));
	machine->risk_count = 0;
	for (;; machine->pc++) {
		const struct bpf_insn *insn = &input->code[machine->pc];

		switch (BPF_CLASS(insn->code)) {
		case BPF_LD:
		case BPF_LDX:
			if (!run_load(machine, insn, input))
				return NULL;
			break;
		case BPF_ALU:
			if (!run_calculation(machine, insn, input))
				return NULL;
			break;
		case BPF_ST:
			machine->memory[insn->k] = machine->a;
			break;
		case BPF_STX:
			machine->memory[insn->k] = machine->x;
			break;
		case BPF_MISC:
			if (BPF_MISCOP(insn->code) == BPF_TAX)
				machine->x = machine->a;
			else
				machine->a = machine->x;
			break;
		default:
			if (insn->code != (BPF_JMP | BPF_JA))
				return insn;
			machine->pc += insn->k;
		}
	}
}
