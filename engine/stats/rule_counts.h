/*
 * The hits of each rule, and the packets of each named counter, for one version of the rules. Each
 * worker adds to counts of its own. The functions are for the control thread.
 */
#ifndef RCAP_ENGINE_STATS_RULE_COUNTS_H
#define RCAP_ENGINE_STATS_RULE_COUNTS_H

#include "base/counter.h"
#include "engine/stats/stats.h"
#include "steer/rules/rules.h"

/* Starts as all zeroes. */
struct rule_counts {
	struct rule_stats *rules;
	struct counter_stats *counters; /* sorted by name */
	size_t rule_count, counter_count;
	/* Each of these has a count for each rule, and then one for each counter. */
	uint64_t *earlier; /* from before the last reload */
	struct counter **of_worker;
	unsigned worker_count;
};

/* Both return false for want of memory. The rules are borrowed. */
bool rule_counts_init(struct rule_counts *counts, const struct rules *rules);
bool rule_counts_add_workers(struct rule_counts *counts, unsigned workers);
void rule_counts_destroy(struct rule_counts *counts);

/* The index of the counter with this name, or `counter_count`. */
size_t rule_counts_find(const struct rule_counts *counts, const char *name);
/* Adds them up, and lends the rules and the counters to `stats`. */
void rule_counts_read(struct rule_counts *counts, struct rules_stats *stats);
/* Carries them across a reload. It spoils `earlier`, which can then only be destroyed. */
void rule_counts_inherit(struct rule_counts *counts, struct rule_counts *earlier);

#endif
