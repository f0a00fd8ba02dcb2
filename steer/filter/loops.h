/*
 * Bounds the loops of a libpcap program, by unrolling them.
 *
 * `protochain` compiles to a loop, and an Authentication Header can send it back to where it was.
 * libpcap 1.10's interpreter then never returns, so one packet would hang a worker. There is no
 * state, so any thread may call.
 */
#ifndef RCAP_STEER_FILTER_LOOPS_H
#define RCAP_STEER_FILTER_LOOPS_H

enum { LOOP_TURNS_MAX = 64 };

struct bpf_insn;
struct bpf_program;

/* A copy that rejects a packet after LOOP_TURNS_MAX jumps back, to free(). NULL: no memory. */
struct bpf_insn *loops_unroll(const struct bpf_program *program);

/* How many instructions that copy has. */
unsigned loops_unrolled_length(const struct bpf_program *program);

#endif
