#include "steer/loops.h"

#include <errno.h>
#include <pcap/pcap.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { PROLOGUE_LENGTH = 2, DETOUR_LENGTH = 8 };

static bool jumps_back(const struct bpf_insn *insn)
{
	return insn->code == (BPF_JMP | BPF_JA) && (int32_t)insn->k < 0;
}

/* Sends the jump at `from` through a detour at `at` that counts it. */
static void add_detour(struct bpf_insn *code, uint32_t from, uint32_t at, uint32_t turns_word,
		       uint32_t saved_word)
{
	uint32_t target = from + 1 + code[from].k;
	const struct bpf_insn detour[DETOUR_LENGTH] = {
		BPF_STMT(BPF_ST, saved_word),
		BPF_STMT(BPF_LD | BPF_MEM, turns_word),
		BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, 1),
		BPF_STMT(BPF_ST, turns_word),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LOOP_TURNS_MAX, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_LD | BPF_MEM, saved_word),
		BPF_STMT(BPF_JMP | BPF_JA, target - at - DETOUR_LENGTH),
	};

	memcpy(code + at, detour, sizeof(detour));
	code[from].k = at - from - 1;
}

struct bpf_insn *loops_bound(const struct bpf_program *program, struct error *err)
{
	uint32_t free_words = (1u << BPF_MEMWORDS) - 1, loops = 0, start, end, turns_word;
	struct bpf_insn *code;

	for (uint32_t pc = 0; pc < program->bf_len; pc++) {
		const struct bpf_insn *insn = &program->bf_insns[pc];

		loops += jumps_back(insn);
		if (insn->code == BPF_ST || insn->code == BPF_STX)
			free_words &= ~(1u << insn->k);
	}
	if (loops && __builtin_popcount(free_words) < 2) {
		fail(err, 0, "simplify its arithmetic", "the filter is too complex for protochain");
		return NULL;
	}
	start = loops ? PROLOGUE_LENGTH : 0;
	end = start + program->bf_len;
	code = calloc(end + loops * DETOUR_LENGTH, sizeof(*code));
	if (!code) {
		fail(err, errno, NULL, "cannot compile the filter");
		return NULL;
	}
	memcpy(code + start, program->bf_insns, program->bf_len * sizeof(*code));
	if (!loops)
		return code;

	turns_word = __builtin_ctz(free_words);
	code[0] = (struct bpf_insn)BPF_STMT(BPF_LD | BPF_IMM, 0);
	code[1] = (struct bpf_insn)BPF_STMT(BPF_ST, turns_word);
	for (uint32_t pc = start, at = end; pc < end; pc++) {
		if (!jumps_back(&code[pc]))
			continue;
		add_detour(code, pc, at, turns_word, __builtin_ctz(free_words & (free_words - 1)));
		at += DETOUR_LENGTH;
	}
	return code;
}
