/*
 * `protochain` compiles to a loop, and an Authentication Header can send it back to where it was.
 * libpcap 1.10's interpreter then never returns, so one packet would hang a worker.
 */
#ifndef RCAP_STEER_LOOPS_H
#define RCAP_STEER_LOOPS_H

#include "base/error.h"

enum { LOOP_TURNS_MAX = 256 };

struct bpf_insn;
struct bpf_program;

/* A copy that rejects a packet after LOOP_TURNS_MAX jumps back, to free(); or NULL. */
struct bpf_insn *loops_bound(const struct bpf_program *program, struct error *err);

#endif
