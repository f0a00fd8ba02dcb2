#include "steer/filter/loops.h"

#include <pcap/pcap.h>
#include <stdbool.h>
#include <stdlib.h>

static bool jumps_back(const struct bpf_insn *insn)
{
	return insn->code == (BPF_JMP | BPF_JA) && (int32_t)insn->k < 0;
}

static bool has_loop(const struct bpf_program *program)
{
	for (size_t pc = 0; pc < program->bf_len; pc++)
		if (jumps_back(&program->bf_insns[pc]))
			return true;
	return false;
}

unsigned loops_unrolled_length(const struct bpf_program *program)
{
	return program->bf_len * (has_loop(program) ? LOOP_TURNS_MAX + 1 : 1);
}

/*
 * A counter would need a scratch word, and none is sure to be free. So the program is repeated, and
 * each jump back lands in the next copy. In the last copy it rejects the packet.
 */
struct bpf_insn *loops_unroll(const struct bpf_program *program)
{
	size_t length = program->bf_len, total = loops_unrolled_length(program);
	struct bpf_insn *code = reallocarray(NULL, total, sizeof(*code));

	for (size_t at = 0; code && at < total; at++) {
		code[at] = program->bf_insns[at % length];
		if (!jumps_back(&code[at]))
			continue;
		if (at / length < LOOP_TURNS_MAX)
			code[at].k += length;
		else
			code[at] = (struct bpf_insn)BPF_STMT(BPF_RET | BPF_K, 0);
	}
	return code;
}
