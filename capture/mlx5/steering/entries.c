#include "capture/mlx5/steering/entries.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/net/rss_class.h"

static int compare_masks(const struct flow_entry *a, const struct flow_entry *b)
{
	return COMPARE(table_of(&a->rule), table_of(&b->rule))
		       ?: flow_group_compare(&a->part, &b->part);
}

static int compare_old_first(const void *first, const void *second)
{
	const struct flow_entry *a = first, *b = second;

	return compare_masks(a, b) ?: COMPARE(a->is_new, b->is_new);
}

/*
 * The earlier flow group is likely to win, so inner rules come before those that they lie within.
 * So do the parts of a rule with no EtherType, as they outnumber it.
 */
static int compare_most_first(const void *first, const void *second)
{
	const struct flow_entry *a = first, *b = second;
	int order = COMPARE(b->part.mask.inner, a->part.mask.inner) ?: COMPARE(b->peers, a->peers);

	if (order && table_of(&a->rule) == table_of(&b->rule))
		return order;
	return compare_masks(a, b) ?: rule_compare(&a->part, &b->part);
}

/* New entries take the form of their older peers, so as to join their group. */
static void sort(struct flow_entries *entries)
{
	struct flow_entry *list = entries->list;

	if (!entries->count)
		return;
	qsort(list, entries->count, sizeof(*list), compare_old_first);
	for (size_t first = 0, end = 0; first < entries->count; first = end) {
		while (end < entries->count && !compare_masks(&list[first], &list[end]))
			end++;
		for (size_t i = first; i < end; i++) {
			list[i].peers = end - first;
			if (!list[i].handle)
				list[i].omits_ethertype = list[first].omits_ethertype;
		}
	}
	qsort(list, entries->count, sizeof(*list), compare_most_first);
}

static void append(struct flow_entries *entries, const struct match *rule, bool split)
{
	struct match parts[RSS_PARTS_MAX] = { *rule };
	unsigned count = split ? rss_split(parts, rule) : 1;

	for (unsigned i = 0; i < count; i++)
		entries->list[entries->count++] =
			(struct flow_entry){ .rule = *rule, .part = parts[i], .is_new = true };
}

int flow_entries_extend(struct flow_entries *entries, const struct rule_set *rules, bool split,
			bool inner, struct error *err)
{
	size_t room = entries->count + RSS_PARTS_MAX * rules->count + 1;
	bool *listed = calloc(rules->count + 1, sizeof(*listed));
	struct flow_entry *list = listed ? reallocarray(entries->list, room, sizeof(*list)) : NULL;

	if (!list) {
		free(listed);
		return fail(err, ENOMEM, NULL, "cannot allocate %zu flow rules", rules->count);
	}
	entries->list = list;
	for (size_t i = 0; i < entries->count; i++) {
		const struct match *rule = rule_set_find(rules, &list[i].rule);

		list[i].is_new = false;
		if (rule)
			listed[rule - rules->rules] = true;
	}
	for (size_t i = 0; i < rules->count; i++)
		if (!listed[i] && (inner || !rules->rules[i].mask.inner))
			append(entries, &rules->rules[i], split);
	free(listed);
	sort(entries);
	return 0;
}

void flow_entries_prune(struct flow_entries *entries)
{
	size_t count = 0;

	for (size_t i = 0; i < entries->count; i++)
		if (entries->list[i].handle)
			entries->list[count++] = entries->list[i];
	entries->count = count;
	sort(entries);
}

static struct large_group *find_free_group(struct flow_entries *entries, enum table table)
{
	for (size_t i = 0; i < FLOW_GROUPS_LARGE; i++)
		if (!entries->large[table][i].entries)
			return &entries->large[table][i];
	return NULL;
}

void flow_entries_enter(struct flow_entries *entries, struct flow_entry *entry)
{
	enum table table = table_of(&entry->rule);

	for (size_t i = 0; i < FLOW_GROUPS_LARGE; i++) {
		entry->group = &entries->large[table][i];
		if (entry->group->entries &&
		    entry->group->omits_ethertype == entry->omits_ethertype &&
		    !flow_group_compare(&entry->group->like, &entry->part)) {
			entry->group->entries++;
			return;
		}
	}
	entries->groups[table]++;
	entry->group = find_free_group(entries, table);
	if (entry->group)
		*entry->group = (struct large_group){ entry->part, entry->omits_ethertype, 1 };
}

void flow_entries_leave(struct flow_entries *entries, const struct flow_entry *entry)
{
	if (!entry->group || !--entry->group->entries)
		entries->groups[table_of(&entry->rule)]--;
}

static size_t count_alone(const struct flow_entry *first)
{
	size_t alone = 0;

	for (size_t i = 0; i < first->peers; i++)
		alone += !first[i].group;
	return alone;
}

/*
 * Only a rule for IP has two masks. The parts of any other must stay where they are, before it, and
 * so must inner rules.
 */
static struct flow_entry *find_misplaced_in(struct flow_entries *entries, enum table table)
{
	struct flow_entry *needy = NULL, *least = NULL;
	size_t most_alone = 1;

	for (size_t i = 0; i < entries->count; i += entries->list[i].peers) {
		struct flow_entry *first = &entries->list[i];
		size_t alone;

		if (table_of(&first->rule) != table || !match_is_ip(&first->rule) ||
		    first->rule.mask.inner)
			continue;
		alone = count_alone(first);
		if (!alone)
			least = first;
		if (alone > most_alone) {
			most_alone = alone;
			needy = first;
		}
	}
	if (!needy || find_free_group(entries, table))
		return needy;
	return least && least->peers < most_alone ? least : NULL;
}

struct flow_entry *flow_entries_find_misplaced(struct flow_entries *entries)
{
	struct flow_entry *first = NULL;

	for (enum table table = 0; table < TABLE_COUNT && !first; table++)
		first = find_misplaced_in(entries, table);
	return first;
}
