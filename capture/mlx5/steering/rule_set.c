#include "capture/mlx5/steering/rule_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum table table_of(const struct match *rule)
{
	if (rule->action == MATCH_DROP)
		return DROP_ALL;
	if (rule->action == MATCH_TAKE)
		return rule->group ? TAKE_GROUP : TAKE_COMMON;
	return rule->group ? COPY_GROUP : COPY_COMMON;
}

int rule_compare(const struct match *a, const struct match *b)
{
	return (int)table_of(a) - (int)table_of(b)
		       ?: memcmp(&a->mask, &b->mask, sizeof(a->mask))
			  ?: memcmp(&a->value, &b->value, sizeof(a->value));
}

static int compare_rules(const void *a, const void *b)
{
	return rule_compare(a, b);
}

static int compare_with_groups(const void *first, const void *second)
{
	const struct match *a = first, *b = second;
	int order = rule_compare(a, b);

	return order ? order : a->group - b->group;
}

static int compare_values(const void *first, const void *second)
{
	const struct match *a = first, *b = second;

	return memcmp(&a->value, &b->value, sizeof(a->value));
}

/* Sorts the rules, and closes up the duplicates. */
static void arrange(struct rule_set *set, const struct match *rules, size_t count)
{
	for (size_t i = 0; i < count; i++)
		set->rules[i] = rules[i];
	qsort(set->rules, count, sizeof(*rules), compare_with_groups);
	for (size_t i = 0; i < count; i++) {
		if (set->count && !rule_compare(&set->rules[set->count - 1], &set->rules[i]))
			continue;
		set->tables |= 1U << table_of(&set->rules[i]);
		set->rules[set->count++] = set->rules[i];
	}
}

/* `sorted` is scratch memory, with room for all the rules. */
static int index_tables(struct rule_set *set, struct match *sorted)
{
	for (enum table table = 0; table < TABLE_COUNT; table++) {
		size_t count = 0;

		for (size_t i = 0; i < set->count; i++)
			if (table_of(&set->rules[i]) == table)
				sorted[count++] = set->rules[i];
		qsort(sorted, count, sizeof(*sorted), compare_values);
		if (count && !(set->indexes[table] = match_index_new(sorted, count)))
			return -1;
	}
	return 0;
}

struct rule_set *rule_set_new(const struct match *rules, size_t count, struct error *err)
{
	struct rule_set *set = calloc(1, sizeof(*set));
	struct match *scratch = calloc(count + 1, sizeof(*scratch));

	if (set && (set->rules = calloc(count + 1, sizeof(*set->rules))))
		arrange(set, rules, count);
	if (!set || !set->rules || !scratch || index_tables(set, scratch)) {
		fail(err, errno, NULL, "cannot allocate %zu flow rules", count);
		rule_set_free(set);
		set = NULL;
	}
	free(scratch);
	return set;
}

void rule_set_free(struct rule_set *set)
{
	if (!set)
		return;
	for (enum table table = 0; table < TABLE_COUNT; table++)
		match_index_free(set->indexes[table]);
	free(set->rules);
	free(set);
}

const struct match *rule_set_find(const struct rule_set *set, const struct match *rule)
{
	return bsearch(rule, set->rules, set->count, sizeof(*rule), compare_rules);
}

uint64_t rule_set_match(const struct rule_set *set, unsigned tables, const struct match_key *keys,
			uint64_t packets)
{
	uint16_t first[BATCH_MAX];
	uint64_t matched = 0;

	for (tables &= set->tables; tables; tables &= tables - 1)
		matched |= match_index_find(set->indexes[__builtin_ctz(tables)], keys,
					    packets & ~matched, first);
	return matched;
}
