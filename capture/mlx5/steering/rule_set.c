/*
 * Matching is a tuple space search. Rules with the same table and mask form a run. For each run,
 * the frame's fields are masked and looked up in one hash table, so the cost grows with the number
 * of masks and not with the number of rules.
 */
#include "capture/mlx5/steering/rule_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

enum { FIELD_WORDS = sizeof(struct match_fields) / sizeof(uint32_t) };

_Static_assert(sizeof(struct match_fields) % sizeof(uint32_t) == 0, "fields are masked in words");

enum table table_of(const struct match *rule)
{
	if (rule->action == MATCH_DROP)
		return DROP_ALL;
	if (rule->action == MATCH_TAKE)
		return rule->group ? TAKE_GROUP : TAKE_COMMON;
	return rule->group ? COPY_GROUP : COPY_COMMON;
}

static int compare_runs(const struct match *a, const struct match *b)
{
	int order = (int)table_of(a) - (int)table_of(b);

	return order ? order : memcmp(&a->mask, &b->mask, sizeof(a->mask));
}

int rule_compare(const struct match *a, const struct match *b)
{
	int order = compare_runs(a, b);

	return order ? order : memcmp(&a->value, &b->value, sizeof(a->value));
}

static int compare_with_groups(const void *first, const void *second)
{
	const struct match *a = first, *b = second;
	int order = rule_compare(a, b);

	return order ? order : a->group - b->group;
}

/* The slot that holds the rule, or else the empty one where it belongs. */
static uint32_t *find_slot(const struct rule_set *set, const struct match *rule)
{
	uint32_t values[FIELD_WORDS], masks[FIELD_WORDS];
	uint64_t hash = table_of(rule);

	memcpy(values, &rule->value, sizeof(values));
	memcpy(masks, &rule->mask, sizeof(masks));
	for (size_t i = 0; i < FIELD_WORDS; i++)
		hash = hash_mix(hash, values[i] | (uint64_t)masks[i] << 32);
	for (size_t at = hash >> 32;; at++) {
		uint32_t *slot = &set->slots[at & set->slot_mask];

		if (!*slot || !rule_compare(&set->rules[*slot - 1], rule))
			return slot;
	}
}

/* Hashes the sorted rules, closes up the duplicates, and notes where each run starts. */
static void index_rules(struct rule_set *set, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct match *rule = &set->rules[i];
		uint32_t *slot = find_slot(set, rule);

		if (*slot)
			continue;
		if (!set->count || compare_runs(&set->rules[set->count - 1], rule))
			set->runs[set->run_count++] = (uint32_t)set->count;
		set->tables |= 1U << table_of(rule);
		set->rules[set->count++] = *rule;
		*slot = (uint32_t)set->count;
	}
}

struct rule_set *rule_set_new(const struct match *rules, size_t count, struct error *err)
{
	struct rule_set *set = calloc(1, sizeof(*set));

	if (set) {
		while (set->slot_mask < 4 * count)
			set->slot_mask = 2 * set->slot_mask + 1;
		set->rules = calloc(count + 1, sizeof(*set->rules));
		set->runs = calloc(count + 1, sizeof(*set->runs));
		set->slots = calloc(set->slot_mask + 1, sizeof(*set->slots));
	}
	if (!set || !set->rules || !set->runs || !set->slots) {
		fail(err, errno, NULL, "cannot allocate %zu flow rules", count);
		rule_set_free(set);
		return NULL;
	}
	for (size_t i = 0; i < count; i++)
		set->rules[i] = rules[i];
	qsort(set->rules, count, sizeof(*rules), compare_with_groups);
	index_rules(set, count);
	return set;
}

void rule_set_free(struct rule_set *set)
{
	if (!set)
		return;
	free(set->rules);
	free(set->runs);
	free(set->slots);
	free(set);
}

const struct match *rule_set_find(const struct rule_set *set, const struct match *rule)
{
	uint32_t number = *find_slot(set, rule);

	return number ? &set->rules[number - 1] : NULL;
}

/* Gives the rule the frame's values. False if it masks a field that the frame lacks. */
static bool adopt_values(struct match *rule, const struct match *frame)
{
	uint32_t masks[FIELD_WORDS], values[FIELD_WORDS], present[FIELD_WORDS], lacking = 0;

	memcpy(masks, &rule->mask, sizeof(masks));
	memcpy(values, &frame->value, sizeof(values));
	memcpy(present, &frame->mask, sizeof(present));
	for (size_t i = 0; i < FIELD_WORDS; i++) {
		lacking |= masks[i] & ~present[i];
		values[i] &= masks[i];
	}
	memcpy(&rule->value, values, sizeof(values));
	return !lacking;
}

unsigned rule_set_match(const struct rule_set *set, unsigned tables, const struct match *frame)
{
	unsigned matched = 0;

	for (size_t i = 0; i < set->run_count; i++) {
		const struct match *first = &set->rules[set->runs[i]];
		unsigned table = 1U << table_of(first);
		struct match wanted;

		if (!(table & tables & ~matched))
			continue;
		wanted = *first;
		if (adopt_values(&wanted, frame) && rule_set_find(set, &wanted))
			matched |= table;
	}
	return matched;
}
