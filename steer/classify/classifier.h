/*
 * Finds the rules that act on each packet, at a cost that hardly grows with their number.
 *
 * The covers of all the rules (steer/analysis/cover.h) go into one index. A lookup in it nominates
 * the few rules that may match a packet. If the packet is in an exact cube that settles it, and
 * otherwise libpcap's program decides.
 *
 * One thread builds a classifier. It is immutable from then on, so the workers share it.
 * Each worker has a scratch of its own.
 *
 * In steer/classify/, state.h has the data, build.c fills it in, and run.c is the packet path.
 *   match               judges each packet alone
 *   follow, datagrams   give the fragments of a datagram the verdicts of its first
 *   translate           splits a filter that has sets into tests, and has libpcap compile each
 *   term, members       a test's programs, and its cover
 *   expr                a rule's terms, joined by `and` and `or`
 *   layers              the cover of a rule that looks into tunnels
 *   keys, index         look a packet up among the cubes; tuple_merge chooses the tables
 *   crowd               looks up the rules that cubes cannot tell apart
 *   traps, union        the flow rules of take and drop, and the plan for all the rules
 *   shadowed            finds rules that can never match
 *   workload            refuses sets that would take too long to compile
 */
#ifndef RCAP_STEER_CLASSIFY_CLASSIFIER_H
#define RCAP_STEER_CLASSIFY_CLASSIFIER_H

#include "steer/classify/layers.h"
#include "steer/offload/plan.h"
#include "steer/rules/rules.h"

struct classifier;
struct classifier_scratch;
struct link_table;
struct trap;

/*
 * Borrows the rules. Reports every error in their filters, take and drop rules that an adapter
 * cannot carry out exactly, and rules that can never match. NULL if any was an error.
 */
struct classifier *classifier_build(const struct rules *rules, const struct filter_options *options,
				    struct diagnostics *diagnostics);
/*
 * The same for the one rule of a command line, which has no line to report and no sets. Takes over
 * the rule's filter, compiled with these options, even on failure. NULL if there is no memory.
 * Only with `take_tap` does it look for trapped packets, or plan for that tap.
 */
struct classifier *classifier_of_filter(const struct rules *rules, struct filter *filter,
					const struct filter_options *options, bool take_tap);
/* The same, from the rule's text. Only so can a command line test tunnels. */
struct classifier *classifier_of_flags(const struct rules *rules,
				       const struct filter_options *options, bool take_tap,
				       struct error *err);
void classifier_free(struct classifier *classifier);

/* NULL if there is no memory. */
struct classifier_scratch *classifier_scratch_new(const struct classifier *classifier);
void classifier_scratch_free(struct classifier_scratch *scratch);

/* With a table, which it borrows, fragments are followed only within a link's recording. */
void classifier_scratch_keep_apart(struct classifier_scratch *scratch,
				   const struct link_table *recorders);

/*
 * For a reload: the new scratch shares the table of fragmented datagrams with the same worker's
 * earlier one, so a datagram that spans the reload is still followed. Make and free scratches on
 * one thread.
 */
void classifier_scratch_inherit(struct classifier_scratch *scratch,
				struct classifier_scratch *earlier);

/*
 * Whether a rule says `inbound` or `outbound` on a link whose header does not. A packet with no
 * direction then hits no rule, which the caller must report.
 */
bool classifier_needs_direction(const struct classifier *classifier);

struct rule_hit {
	uint32_t rule;	  /* an index into the rules */
	uint64_t packets; /* of the batch: those that match, and that no earlier rule has stopped */
};

/*
 * Returns the number of hits, one for each rule that acts, in no order; they live in the scratch
 * until its next use. A trapped packet also hits the take rule whose flow rule trapped it.
 * Fragments follow their datagram, so give one scratch the batches in their order.
 */
size_t classifier_run(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, const struct rule_hit **hits);

/*
 * As plan_build(), for the union of the rules, with each flow rule's action and group. Where they
 * overlap, a take rule wins over a drop rule, and both over a copy. Without `mirror`, take and
 * drop rules are an error. With `take`, every capture rule acts as a take rule, or the plan fails.
 */
int classifier_plan(struct plan *plan, const struct classifier *classifier,
		    const struct plan_options *options, struct error *err);

/* Whether a rule says `inner` or `tunnel id`. */
bool classifier_tests_tunnels(const struct classifier *classifier);

/*
 * Fills two empty covers: with every packet that any rule matches alone, and as by
 * fragment_cover_add(). Returns 0 or -ENOMEM.
 */
int classifier_covers(struct layered_cover *alone, struct cover *fragments,
		      const struct classifier *classifier);

uint32_t classifier_linktype(const struct classifier *classifier);

/* Whether an interface line says `tap take`. */
bool rules_ask_for_take_tap(const struct rules *rules);

/* For explaining a rule. The pointers are the classifier's. */
struct rule_facts {
	const struct cover *cover; /* has the addresses of ARP; widened if its sets are large */
	const struct trap *trap;   /* NULL unless it keeps packets from the host */
	const struct cover *sent;  /* if not NULL, for sent packets, and `cover` for the others */
	const struct layered_cover *layers; /* NULL unless it tests tunnels */
	bool skips_tags, follows_fragments;
	bool tests_inner, follows_inner_fragments;
};

struct rule_facts classifier_rule_facts(const struct classifier *classifier, size_t rule,
					bool take_tap);

#endif
