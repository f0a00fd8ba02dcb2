#include "steer/offload/assembler.h"

#include "base/macros.h"

enum { UNRESOLVED = UINT8_MAX };

static void append(struct assembler *assembler, struct sock_filter insn)
{
	if (assembler->count < BPF_MAXINSNS)
		assembler->code[assembler->count] = insn;
	assembler->count++;
}

void emit(struct assembler *assembler, uint16_t code, uint32_t k)
{
	append(assembler, (struct sock_filter)BPF_STMT(code, k));
}

void emit_skip(struct assembler *assembler, uint16_t test, uint32_t k, bool result, uint8_t count)
{
	append(assembler, (struct sock_filter)BPF_JUMP(BPF_JMP | test | BPF_K, k,
						       result ? count : 0, result ? 0 : count));
}

/* The jump holds the label's number until assembler_finish() turns that into a distance. */
void emit_goto(struct assembler *assembler, unsigned label)
{
	emit(assembler, BPF_JMP | BPF_JA, label);
}

/* A conditional jump spans at most 255 instructions, so it only skips an unconditional one. */
void emit_goto_if(struct assembler *assembler, uint16_t test, uint32_t k, bool result,
		  unsigned label)
{
	emit_skip(assembler, test, k, !result, 1);
	emit_goto(assembler, label);
}

void emit_label(struct assembler *assembler, unsigned label)
{
	assembler->labels[label] = assembler->count;
}

void emit_leave_clause(struct assembler *assembler, uint16_t test, uint32_t k, bool result)
{
	emit_skip(assembler, test, k, result, UNRESOLVED);
}

void emit_clause_end(struct assembler *assembler, size_t start)
{
	for (size_t at = start; at < MIN(assembler->count, BPF_MAXINSNS); at++) {
		struct sock_filter *insn = &assembler->code[at];

		if (insn->jt == UNRESOLVED)
			insn->jt = assembler->count - at - 1;
		if (insn->jf == UNRESOLVED)
			insn->jf = assembler->count - at - 1;
	}
}

/*
 * An upper bound on the eBPF instructions that the kernel makes of this one, which are what it
 * charges for (bpf_convert_filter() in Linux net/core/filter.c). It allows for constant blinding
 * under bpf_jit_harden, which turns each instruction with a constant into three.
 */
static size_t translated_length(const struct sock_filter *insn)
{
	switch (BPF_CLASS(insn->code)) {
	case BPF_LD:
		if (BPF_MODE(insn->code) == BPF_ABS)
			return 28; /* an inline fast path, and a call for the rest */
		if (BPF_MODE(insn->code) == BPF_IND)
			return 14;
		return BPF_MODE(insn->code) == BPF_IMM ? 3 : 1;
	case BPF_JMP:
		if (BPF_OP(insn->code) == BPF_JA)
			return 1;
		/* One more for a constant with its top bit set, and one as JSET has no inverse. */
		return 3 + (insn->k >> 31) + (BPF_OP(insn->code) == BPF_JSET);
	case BPF_RET:
		return 4;
	default:
		return 3;
	}
}

bool assembler_finish(struct assembler *assembler, size_t bytes)
{
	enum { HEADER_BYTES = 256, EBPF_BYTES = 8 };
	size_t charged = HEADER_BYTES;

	if (assembler->count > BPF_MAXINSNS)
		return false;
	for (size_t at = 0; at < assembler->count; at++) {
		struct sock_filter *insn = &assembler->code[at];

		if (insn->code == (BPF_JMP | BPF_JA))
			insn->k = assembler->labels[insn->k] - at - 1;
		charged += translated_length(insn) * EBPF_BYTES;
	}
	return charged <= bytes;
}
