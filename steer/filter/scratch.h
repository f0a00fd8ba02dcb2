/*
 * After `geneve or`, libpcap's program reads scratch words that only the other branch has set. Its
 * interpreter leaves them as it finds them on the stack, so a packet's verdict would be chance.
 */
#ifndef RCAP_STEER_FILTER_SCRATCH_H
#define RCAP_STEER_FILTER_SCRATCH_H

struct bpf_program;

/* Makes the program start by zeroing any such words. Returns 0, or -ENOMEM with no change. */
int scratch_clear_unset(struct bpf_program *program);

#endif
