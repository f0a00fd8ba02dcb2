#include "steer/filter/scratch.h"

#include <errno.h>
#include <pcap/pcap.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* A jump back adds nothing, since a turn of a loop can only set more words. */
static void pass_on(uint16_t *unset, size_t left, uint32_t skip, uint16_t words)
{
	if (skip < left)
		unset[1 + skip] |= words;
}

/*
 * Returns a bit for each word that some path reads before it writes it. This is one forward pass of
 * data-flow analysis: `unset` starts zeroed, and gets for each instruction the words that some path
 * to it leaves unwritten.
 */
static uint16_t words_read_unset(const struct bpf_program *program, uint16_t *unset)
{
	uint16_t found = 0;

	*unset = UINT16_MAX;
	for (size_t pc = 0; pc < program->bf_len; pc++, unset++) {
		const struct bpf_insn *insn = &program->bf_insns[pc];
		uint16_t word = 1U << insn->k % BPF_MEMWORDS;
		size_t left = program->bf_len - pc - 1;

		if (insn->code == (BPF_LD | BPF_MEM) || insn->code == (BPF_LDX | BPF_MEM))
			found |= *unset & word;
		if (insn->code == BPF_ST || insn->code == BPF_STX)
			*unset &= ~word;
		if (insn->code == (BPF_JMP | BPF_JA)) {
			pass_on(unset, left, insn->k, *unset);
		} else if (BPF_CLASS(insn->code) == BPF_JMP) {
			pass_on(unset, left, insn->jt, *unset);
			pass_on(unset, left, insn->jf, *unset);
		} else if (BPF_CLASS(insn->code) != BPF_RET) {
			pass_on(unset, left, 0, *unset);
		}
	}
	return found;
}

int scratch_clear_unset(struct bpf_program *program)
{
	uint16_t *unset = calloc(program->bf_len, sizeof(*unset)), words;
	struct bpf_insn *code;
	unsigned added;

	if (!unset)
		return -ENOMEM;
	words = words_read_unset(program, unset);
	free(unset);
	if (!words)
		return 0;
	added = __builtin_popcount(words);
	code = reallocarray(program->bf_insns, program->bf_len + added, sizeof(*code));
	if (!code)
		return -ENOMEM;
	memmove(code + added, code, program->bf_len * sizeof(*code));
	*program = (struct bpf_program){ program->bf_len + added, code };
	/* The accumulator starts at zero. */
	for (; words; words &= words - 1)
		*code++ = (struct bpf_insn)BPF_STMT(BPF_ST, __builtin_ctz(words));
	return 0;
}
