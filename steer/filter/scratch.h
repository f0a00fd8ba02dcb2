/*
 * Repairs libpcap programs that read BPF scratch memory before they have written it.
 *
 * After `geneve or`, the program reads words that only the other branch has set. libpcap's
 * interpreter does not clear them, so a packet's verdict would depend on what was on the stack.
 * There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_FILTER_SCRATCH_H
#define RCAP_STEER_FILTER_SCRATCH_H

struct bpf_program;

/* Makes the program start by zeroing any such words. Returns 0, or -ENOMEM with no change. */
int scratch_clear_unset(struct bpf_program *program);

#endif
