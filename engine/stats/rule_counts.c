#include "engine/stats/rule_counts.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct counter_stats *)a)->name,
		      ((const struct counter_stats *)b)->name);
}

/* Count rules with the same name share one counter. */
static void list_counters(struct rule_counts *counts, const struct rules *rules)
{
	struct counter_stats *counters = counts->counters;
	size_t count = 0;

	for (size_t i = 0; i < rules->rule_count; i++)
		if (rules->rules[i].action == RULE_COUNT)
			counters[count++].name = rules->rules[i].name;
	qsort(counters, count, sizeof(*counters), by_name);
	for (size_t i = 0; i < count; i++)
		if (!i || by_name(&counters[i], &counters[counts->counter_count - 1]))
			counters[counts->counter_count++] = counters[i];
}

bool rule_counts_init(struct rule_counts *counts, const struct rules *rules)
{
	size_t count = counts->rule_count = rules->rule_count;

	if (!(counts->rules = array_new_unshared(count, sizeof(*counts->rules))) ||
	    !(counts->counters = array_new_unshared(count, sizeof(*counts->counters))))
		return false;
	for (size_t i = 0; i < count; i++) {
		const struct rule *rule = &rules->rules[i];

		counts->rules[i] = (struct rule_stats){
			rule->location.line, rule_action_name(rule->action), rule->name,
			rule->filter,	     rule->stop && rule->name,	     0
		};
	}
	list_counters(counts, rules);
	counts->earlier = array_new_unshared(count + counts->counter_count, sizeof(uint64_t));
	return counts->earlier;
}

bool rule_counts_add_workers(struct rule_counts *counts, unsigned workers)
{
	size_t count = counts->rule_count + counts->counter_count;

	if (!(counts->of_worker = array_new_unshared(workers, sizeof(struct counter *))))
		return false;
	counts->worker_count = workers;
	for (unsigned i = 0; i < workers; i++)
		if (!(counts->of_worker[i] = array_new_unshared(count, sizeof(struct counter))))
			return false;
	return true;
}

void rule_counts_destroy(struct rule_counts *counts)
{
	for (unsigned i = 0; i < counts->worker_count; i++)
		free(counts->of_worker[i]);
	free(counts->of_worker);
	free(counts->earlier);
	free(counts->counters);
	free(counts->rules);
}

size_t rule_counts_find(const struct rule_counts *counts, const char *name)
{
	const struct counter_stats *found =
		bsearch(&(struct counter_stats){ .name = name }, counts->counters,
			counts->counter_count, sizeof(*found), by_name);

	return found ? (size_t)(found - counts->counters) : counts->counter_count;
}

static uint64_t total_at(const struct rule_counts *counts, size_t at)
{
	uint64_t total = counts->earlier[at];

	for (unsigned i = 0; i < counts->worker_count; i++)
		total += counter_read(&counts->of_worker[i][at]);
	return total;
}

static void add_up(struct rule_counts *counts)
{
	for (size_t i = 0; i < counts->rule_count; i++)
		counts->rules[i].hits = total_at(counts, i);
	for (size_t i = 0; i < counts->counter_count; i++)
		counts->counters[i].packets = total_at(counts, counts->rule_count + i);
}

void rule_counts_read(struct rule_counts *counts, struct rules_stats *stats)
{
	add_up(counts);
	stats->rules = counts->rules;
	stats->rule_count = counts->rule_count;
	stats->counters = counts->counters;
	stats->counter_count = counts->counter_count;
}

/*
 * Carries a rule's hit count across a reload, so that its metric does not reset. Rules are matched
 * by content, because line numbers change; identical ones pair up in file order. Line 0 marks an
 * old rule as used, and the search for line 1 or later passes over it.
 */
static uint64_t take_hits(struct rule_stats *sorted, size_t count, struct rule_stats rule)
{
	size_t at;

	rule.line = 1;
	at = rule_stats_search(sorted, count, &rule);
	if (at == count || rule_stats_compare(&sorted[at], &rule))
		return 0;
	sorted[at].line = 0;
	return sorted[at].hits;
}

void rule_counts_inherit(struct rule_counts *counts, struct rule_counts *earlier)
{
	add_up(earlier);
	qsort(earlier->rules, earlier->rule_count, sizeof(*earlier->rules), rule_stats_order);
	for (size_t i = 0; i < counts->rule_count; i++)
		counts->earlier[i] =
			take_hits(earlier->rules, earlier->rule_count, counts->rules[i]);
	for (size_t i = 0; i < counts->counter_count; i++) {
		size_t same = rule_counts_find(earlier, counts->counters[i].name);

		counts->earlier[counts->rule_count + i] =
			same < earlier->counter_count ? earlier->counters[same].packets : 0;
	}
}
