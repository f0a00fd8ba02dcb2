#include "steering.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nic.h"

/* How mlx5_create_auto_grouped_flow_table() divides a table. */
enum {
	TABLE_ENTRIES = 65536,
	LARGE_GROUPS = 6,
	LARGE_ENTRIES = TABLE_ENTRIES / (LARGE_GROUPS + 1)
};
enum { LONE_ENTRIES = TABLE_ENTRIES - LARGE_GROUPS * LARGE_ENTRIES };

enum { WORDS = sizeof(struct fields) / sizeof(uint64_t) };

_Static_assert(sizeof(struct fields) % sizeof(uint64_t) == 0, "fields are masked in words");

void steering_init(struct steering *steering)
{
	for (int i = 0; i < TABLES; i++)
		TAILQ_INIT(&steering->tables[i].groups);
	TAILQ_INIT(&steering->flows);
}

/* Masks the fields into `masked`, and returns their bucket. */
static size_t fields_mask(const struct group *group, const struct fields *fields,
			  uint64_t masked[WORDS])
{
	uint64_t mask[WORDS], hash = (uintptr_t)group;

	memcpy(masked, fields, sizeof(*fields));
	memcpy(mask, &group->mask, sizeof(mask));
	for (int i = 0; i < WORDS; i++) {
		masked[i] &= mask[i];
		hash = (hash ^ hash >> 32 ^ masked[i]) * 0x9e3779b97f4a7c15ull;
	}
	return (hash >> 48) % STEERING_BUCKETS;
}

static struct entry *group_lookup(const struct steering *steering, const struct group *group,
				  const struct fields *fields)
{
	uint64_t masked[WORDS];
	struct entry *entry = LIST_FIRST(&steering->buckets[fields_mask(group, fields, masked)]);

	for (; entry; entry = LIST_NEXT(entry, link))
		if (entry->group == group &&
		    !memcmp(&entry->flows->rule.value, masked, sizeof(masked)))
			return entry;
	return NULL;
}

static struct group *group_find(const struct table *table, const struct fields *mask)
{
	struct group *group;

	TAILQ_FOREACH(group, &table->groups, link)
	if (!memcmp(&group->mask, mask, sizeof(*mask)))
		return group;
	return NULL;
}

/* NULL if the table is full. The group is NULL for a new mask. */
static struct entry *entry_new(struct steering *steering, struct group *group,
			       const struct rule *rule)
{
	struct table *table = &steering->tables[rule->table];
	bool has_room = group && group->large_entries < group->large_groups * LARGE_ENTRIES;
	bool is_alone = !has_room && table->large_groups == LARGE_GROUPS;
	uint64_t masked[WORDS];
	struct bucket *bucket;
	struct entry *entry;

	if (is_alone && table->lone_entries == LONE_ENTRIES)
		return NULL;
	if (!group) {
		group = allocate(sizeof(*group));
		group->mask = rule->mask;
		TAILQ_INSERT_TAIL(&table->groups, group, link);
	}
	if (!has_room && !is_alone) {
		table->large_groups++;
		group->large_groups++;
	}
	table->lone_entries += is_alone;
	group->large_entries += !is_alone;
	group->entries++;
	entry = allocate(sizeof(*entry));
	entry->group = group;
	entry->is_alone = is_alone;
	bucket = &steering->buckets[fields_mask(group, &rule->value, masked)];
	LIST_INSERT_HEAD(bucket, entry, link);
	return entry;
}

static void entry_free(struct table *table, struct entry *entry)
{
	struct group *group = entry->group;

	table->lone_entries -= entry->is_alone;
	group->large_entries -= !entry->is_alone;
	if (!group->large_entries) {
		table->large_groups -= group->large_groups;
		group->large_groups = 0;
	}
	if (!--group->entries) {
		TAILQ_REMOVE(&table->groups, group, link);
		free(group);
	}
	LIST_REMOVE(entry, link);
	free(entry);
}

int steering_add(struct steering *steering, struct flow *flow)
{
	const struct rule *rule = &flow->rule;
	struct entry *entry = &steering->sniffers;

	if (!rule->is_sniffer) {
		struct group *group = group_find(&steering->tables[rule->table], &rule->mask);

		entry = group ? group_lookup(steering, group, &rule->value) : NULL;
		if (entry && (entry->flows->rule.tag != rule->tag ||
			      entry->flows->rule.drops != rule->drops))
			return -EEXIST;
		if (!entry)
			entry = entry_new(steering, group, rule);
		if (!entry)
			return -ENOSPC;
	}
	flow->entry = entry;
	flow->sibling = entry->flows;
	entry->flows = flow;
	TAILQ_INSERT_TAIL(&steering->flows, flow, link);
	return 0;
}

void steering_remove(struct steering *steering, struct flow *flow)
{
	struct flow **at = &flow->entry->flows;

	while (*at != flow)
		at = &(*at)->sibling;
	*at = flow->sibling;
	if (!flow->entry->flows && flow->entry->group)
		entry_free(&steering->tables[flow->rule.table], flow->entry);
	TAILQ_REMOVE(&steering->flows, flow, link);
}

/* One entry wins. On a card nothing says which; here it is the one with the oldest mask. */
static const struct entry *table_lookup(const struct steering *steering, const struct table *table,
					const struct fields *fields)
{
	const struct group *group;

	TAILQ_FOREACH(group, &table->groups, link)
	{
		const struct entry *entry = group_lookup(steering, group, fields);

		if (entry)
			return entry;
	}
	return NULL;
}

void steering_judge(const struct steering *steering, const struct fields *fields, bool is_sent,
		    struct verdict *verdict)
{
	verdict->count = 0;
	verdict->fate = FATE_PASSED;
	if (steering->sniffers.flows)
		verdict->entries[verdict->count++] = &steering->sniffers;
	for (int i = 0; i < TABLES && !is_sent && verdict->fate == FATE_PASSED; i++) {
		const struct entry *entry = table_lookup(steering, &steering->tables[i], fields);

		if (!entry)
			continue;
		verdict->entries[verdict->count++] = entry;
		if (entry->flows->rule.drops) /* which overrides DONT_TRAP */
			verdict->fate = FATE_DROPPED;
		else if (!entry->flows->rule.dont_trap)
			verdict->fate = FATE_TRAPPED;
	}
}

struct flow *steering_find_feeder(const struct steering *steering, const struct rq *rq)
{
	struct flow *flow;

	TAILQ_FOREACH(flow, &steering->flows, link)
	if (!flow->rule.drops && qp_leads_to(flow->rule.qp, rq))
		return flow;
	return NULL;
}
