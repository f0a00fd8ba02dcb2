/*
 * A rules file, classified by rcap and, as the judge, by libpcap rule by rule and member by member.
 */
#ifndef RCAP_TESTS_RULE_TRIAL_H
#define RCAP_TESTS_RULE_TRIAL_H

#include <stdio.h>

#include "steer/classify/classifier.h"
#include "tests/unit/support/rules_text.h"
#include "tests/unit/support/trial.h"

enum { TRIAL_RULES_MAX = 64, TRIAL_USES_MAX = 3, TRIAL_MEMBERS_MAX = 3 };

/* A filter with every choice of members, each compiled as a whole. */
struct judge {
	struct bpf_program *programs;
	unsigned use_count;
	bool negated[TRIAL_USES_MAX];
	bool strips_tags;
};

struct rule_trial {
	struct rules_text *files;
	uint32_t linktype;
	FILE *out;
	char *text;
	size_t text_bytes;
	unsigned count;
	enum rule_action actions[TRIAL_RULES_MAX];
	bool stops[TRIAL_RULES_MAX];
	struct judge judges[TRIAL_RULES_MAX];
	struct classifier *classifier;
	struct classifier_scratch *scratch;
};

/* The file starts with the sets $hosts, $nets, $ports, $ranges, $protocols, $ids and $macs. */
void rule_trial_start(struct rule_trial *trial, struct rules_text *files, uint32_t linktype);
void rule_trial_end(struct rule_trial *trial);

/* `header` is what comes before the colon. In the filter, `$!name` marks a set under `not`. */
void rule_trial_add(struct rule_trial *trial, const char *header, const char *filter,
		    bool names_tags);
void rule_trial_add_random(struct rule_trial *trial, const char *header, struct random *random);

/* False if the classifier refuses the rules. */
bool rule_trial_build(struct rule_trial *trial);

/* These give a bit for each rule that acts on the frame. */
void rule_trial_classify(struct rule_trial *trial, const struct batch *batch,
			 uint64_t acting[BATCH_MAX]);
/* Where a choice of members reads past the end, libpcap has no one answer and `found` stands. */
uint64_t rule_trial_judge(const struct rule_trial *trial, const struct frame *frame,
			  uint64_t found);

/* Unless `holds`, fails the test and shows the rules and the frame. */
void rule_trial_check(const struct rule_trial *trial, const struct frame *frame, bool holds,
		      const char *claim);

/* What libpcap's interpreter returns for a program from compile_three_way(). */
enum { RAN_PAST_THE_END, RAN_TO_REJECT, RAN_TO_ACCEPT };
void compile_three_way(struct bpf_program *program, const char *text, uint32_t linktype,
		       bool optimize);

/* Reads the text as a rules file for Ethernet. The diagnostics are left in `files`. */
struct classifier *classifier_of_text(struct rules_text *files, const char *text);

#endif
