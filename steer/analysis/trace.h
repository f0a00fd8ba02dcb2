/*
 * Symbolic execution of a BPF program, for all the frames of one shape at once. The result is the
 * program's control-flow graph, in which each branch says what it tests about the packet, such as
 * "the destination port is 80". Branches that the shape decides are followed one way only. No path
 * that a real packet could take is left out.
 *
 * The caller owns a trace, and uses it from one thread.
 */
#ifndef RCAP_STEER_ANALYSIS_TRACE_H
#define RCAP_STEER_ANALYSIS_TRACE_H

#include "steer/analysis/shape.h"

struct bpf_program;
struct registers;

enum step_kind {
	STEP_UNREACHED,
	STEP_GO,     /* on to next[0] */
	STEP_BRANCH, /* to next[0] if the test holds, else to next[1] */
	STEP_ACCEPT,
	STEP_REJECT,
	STEP_UNDECIDED, /* a loop or a computed result: the run may end either way */
};

struct step {
	enum step_kind kind;
	bool may_abort;	  /* even a plain packet may be rejected here, as too short */
	uint32_t entries; /* edges that lead here */
	uint32_t next[2]; /* always forward */
	struct test test;
};

struct trace {
	const struct bpf_program *program;
	struct step *steps; /* one for each instruction */
	uint32_t count;
	uint32_t reach;		     /* no load ends past this many bytes; at most SNAPLEN_MAX */
	struct registers *registers; /* on entry to each instruction */
};

/* The program must be libpcap's, and outlive the trace. Returns 0 or -ENOMEM. */
int trace_init(struct trace *trace, const struct bpf_program *program);
void trace_free(struct trace *trace);

/* Replaces the steps and the reach. */
void trace_run(struct trace *trace, const struct shape *shape);

#endif
