/*
 * A term is what libpcap compiles in one piece: a whole filter with no set, or one test of a filter
 * that has sets. A test of a set has a program for each member, and holds if any of them accepts.
 * It then also has an index of its members' cubes, so that most packets need no program. A test of
 * `tunnel id` has only the index.
 *
 * The classifier owns its terms. They are immutable once finished, so workers share them.
 */
#ifndef RCAP_STEER_CLASSIFY_TERM_H
#define RCAP_STEER_CLASSIFY_TERM_H

#include "steer/classify/index.h"
#include "steer/classify/members.h"
#include "steer/filter/ast.h"

struct term_options {
	struct layout layout;
	enum test_subject subject; /* SUBJECT_INNER if it is within `inner` */
	bool skips_tags;
	bool negated; /* its cover holds what every member rejects without aborting */
	bool indexed; /* even if it has one member */
	size_t member_count;
	size_t cubes_max; /* of its cover */
};

struct term {
	struct term_options options;
	struct members members;
	struct cover cover;
	struct cover accepted; /* by some member; only until it is finished */
	struct index *index;   /* of those cubes, or NULL */
	uint32_t aborting_shapes;
	uint32_t reach; /* without skipped tags */
	uint32_t uses;	/* by the rules' expressions */
};

/* Each that returns int gives 0 or -ENOMEM. Free the term even after a failure. */
int term_init(struct term *term, const struct term_options *options);
int term_add(struct term *term, const struct bpf_program *program);
int term_finish(struct term *term);
void term_free(struct term *term);

/* In place of term_add(), for SUBJECT_TUNNEL_ID. The text is as for tunnel_ids_add(). */
int term_add_ids(struct term *term, const char *text, struct error *err);

/* Packets of a batch. None is in both. */
struct outcome {
	uint64_t accepted, aborted;
};

/* Runs the programs on the chosen packets. Neither of these two looks at `negated`. */
struct outcome term_judge(const struct term *term, const struct batch *batch, uint64_t packets);

/* The same, but runs them only where the index leaves a doubt. */
struct outcome term_select(const struct term *term, const struct batch *batch,
			   const struct keys *keys, uint64_t packets);

/* For SUBJECT_TUNNEL_ID. The keys are by keys_of_ids(). */
uint64_t term_select_ids(const struct term *term, const struct keys *keys, uint64_t packets);

#endif
