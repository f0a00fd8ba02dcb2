/*
 * Builds a classic BPF program with labels and forward jumps, and estimates how much socket option
 * memory the kernel will charge for it. The caller owns an assembler, and uses it from one thread.
 */
#ifndef RCAP_STEER_OFFLOAD_ASSEMBLER_H
#define RCAP_STEER_OFFLOAD_ASSEMBLER_H

#include <linux/filter.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { ASSEMBLER_LABELS_MAX = 32 };

/* Start with `count` at zero. Instructions past the kernel's limit are counted and dropped. */
struct assembler {
	size_t count;
	size_t labels[ASSEMBLER_LABELS_MAX];
	struct sock_filter code[BPF_MAXINSNS];
};

void emit(struct assembler *assembler, uint16_t code, uint32_t k);

/* Compares A with k (BPF_JEQ, _JGT, _JGE or _JSET), and skips `count` instructions on `result`. */
void emit_skip(struct assembler *assembler, uint16_t test, uint32_t k, bool result, uint8_t count);

/* Each label is emitted once, after every jump to it. */
void emit_goto(struct assembler *assembler, unsigned label);
void emit_goto_if(struct assembler *assembler, uint16_t test, uint32_t k, bool result,
		  unsigned label);
void emit_label(struct assembler *assembler, unsigned label);

/*
 * A clause is a run of tests that must all hold. As emit_skip(), but jumps to the next
 * emit_clause_end(), which must come within 255 instructions. `start` is where the clause began.
 */
void emit_leave_clause(struct assembler *assembler, uint16_t test, uint32_t k, bool result);
void emit_clause_end(struct assembler *assembler, size_t start);

/* Resolves the labels. False if the kernel might need more than `bytes` of option memory. */
bool assembler_finish(struct assembler *assembler, size_t bytes);

#endif
