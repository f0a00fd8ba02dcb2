/* The inside of a classifier, shared by the files that build, check, run and plan it. */
#ifndef RCAP_STEER_CLASSIFY_STATE_H
#define RCAP_STEER_CLASSIFY_STATE_H

#include "base/net/match_index.h"
#include "steer/classify/classifier.h"
#include "steer/classify/crowd.h"
#include "steer/classify/translate.h"
#include "steer/offload/trap.h"

/*
 * A scanned rule is tried on every batch, and is not in the index. That is quicker when there are
 * very few rules, and for a rule such as `tcp`, which has no selective field to look up.
 */
enum { SCANNED_RULES_MAX = 16 };

/* A rule's flags. They have an array of their own, so that the packet path stays in cache. */
enum {
	FLAG_STOPS = 1,
	FLAG_SCANNED = 2,
	FLAG_TRAPS = 4,
	FLAG_CAPTURES = 8,
	FLAG_FOLLOWS = 16, /* fragments */
	FLAG_FOLLOWS_INNER = 32,
};

struct compiled_rule {
	struct expr expr;	     /* its cover is NULL if it had an error */
	struct filter *filter;	     /* of a scanned rule that is one term */
	struct layered_cover layers; /* if it tests tunnels */
};

/* The flow rules that keep packets from the host. Empty unless the link is Ethernet. */
struct trap_set {
	unsigned flags;	     /* a rule with one of these traps */
	struct trap *traps;  /* one for each rule */
	struct match *flows; /* those of all the traps, in the file's order */
	uint32_t *owners;    /* the rule that each is for */
	size_t count, mask_count;
	struct match_index *index; /* of the flows; NULL if there are none */
};

struct classifier {
	const struct rules *rules;
	struct filter_options options;
	struct layout layout;
	struct term_cache terms;
	struct compiled_rule *compiled; /* these two: one for each rule */
	uint8_t *flags;
	struct index *index; /* of the rules that are not scanned; NULL if there are none */
	struct crowd *crowd; /* of those that the index cannot tell apart, or NULL */
	/* Rules that test tunnels are in these instead, each of which may be NULL. */
	struct index *layers[LAYER_COUNT];
	bool tests_tunnels, follows_inner_fragments;
	uint32_t inner_reach;
	/* Of the addresses of capture rules that follow fragments; NULL if there are none. */
	struct index *followed;
	uint32_t scanned[SCANNED_RULES_MAX];
	unsigned scanned_count;
	bool needs_keys; /* there is an index, or a scanned rule is a tree of terms */
	/* Of a command line: the filter of its one rule, and whether the tap takes. */
	const struct filter *only;
	bool only_takes;
	bool needs_direction, follows_fragments;
	bool stops;		   /* some rule does */
	bool follower_reads_bytes; /* as in `ip[6]`, the only way to test More Fragments */
	uint32_t follow_reach;	   /* of the rules that follow fragments */
	/*
	 * If a rule says `inbound` or `outbound` on a link whose header does not: all the rules
	 * again, for sent packets, and with no traps. This classifier is then for the others.
	 */
	struct classifier *sent;
	const struct rule *first_trapping;
	struct trap_set as_written;
	/* For `tap take`, under which every capture rule takes. Empty if that has a refusal. */
	struct trap_set on_take_tap;
	struct error take_tap_refusal;
};

/* Each reports what it finds, and returns 0 or -ENOMEM. */
int classifier_build_traps(struct classifier *classifier, struct diagnostics *diagnostics);
int classifier_warn_of_shadowed_rules(const struct classifier *classifier,
				      struct diagnostics *diagnostics);
void trap_set_free(struct trap_set *set, size_t rule_count);

#endif
