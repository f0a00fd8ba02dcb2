#include "tests/nicsim/card/steering.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tests/nicsim/card/nic.h"

/* How mlx5_create_auto_grouped_flow_table() divides a table. */
enum {
	TABLE_ENTRIES = 65536,
	LARGE_GROUPS = 6,
	LARGE_ENTRIES = TABLE_ENTRIES / (LARGE_GROUPS + 1)
};
enum { LONE_ENTRIES = TABLE_ENTRIES - LARGE_GROUPS * LARGE_ENTRIES };

enum { WORDS = sizeof(struct fields) / sizeof(uint64_t) };

_Static_assert(sizeof(struct fields) % sizeof(uint64_t) == 0, "fields are masked in words");

void steering_init(struct steering *steering, const int64_t switches[SWITCHES])
{
	steering->switches = switches;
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

	if ((is_alone && table->lone_entries == LONE_ENTRIES) ||
	    table->entries >= steering->switches[SW_TABLE_ENTRIES])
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
	table->entries++;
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

	table->entries--;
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
	struct entry *entry = rule->is_elsewhere ? &steering->elsewhere : &steering->sniffers;

	if (!rule->is_sniffer && !rule->is_elsewhere) {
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
	entry->counts |= rule->counters != NULL;
	TAILQ_INSERT_TAIL(&steering->flows, flow, link);
	return 0;
}

static bool entry_has_counters(const struct entry *entry, const struct counters *counters)
{
	for (const struct flow *flow = entry->flows; flow; flow = flow->sibling)
		if (flow->rule.counters == counters)
			return true;
	return false;
}

void steering_remove(struct steering *steering, struct flow *flow)
{
	struct flow **at = &flow->entry->flows;

	while (*at != flow)
		at = &(*at)->sibling;
	*at = flow->sibling;
	/* The driver's del_sw_hw_rule() ends the counting when any one counter leaves. */
	if (flow->rule.counters && !entry_has_counters(flow->entry, flow->rule.counters))
		flow->entry->counts = false;
	if (!flow->entry->flows && flow->entry->group)
		entry_free(&steering->tables[flow->rule.table], flow->entry);
	TAILQ_REMOVE(&steering->flows, flow, link);
}

/* One entry wins. On a card nothing says which; here it is the one with the oldest mask. */
static void table_judge(const struct steering *steering, const struct table *table,
			const struct fields *fields, struct verdict *verdict)
{
	int64_t winners = 1 + steering->switches[SW_OVERLAP_DUPLICATES];

	for (const struct group *group = TAILQ_FIRST(&table->groups); group && winners;
	     group = TAILQ_NEXT(group, link)) {
		const struct entry *entry = group_lookup(steering, group, fields);

		if (!entry)
			continue;
		winners--;
		verdict->entries[verdict->count++] = entry;
		if (entry->flows->rule.drops) /* which overrides DONT_TRAP */
			verdict->fate = FATE_DROPPED;
		else if (!entry->flows->rule.dont_trap || steering->switches[SW_DONT_TRAP_TRAPS])
			verdict->fate = FATE_TRAPPED;
	}
}

static unsigned sniffer_copies(const int64_t switches[SWITCHES], enum way way)
{
	if ((way == WAY_SENT && switches[SW_SNIFFER_MISSES_SENT]) ||
	    (way == WAY_ROCE && switches[SW_SNIFFER_MISSES_ROCE]))
		return 0;
	return 1 + switches[SW_SNIFFER_DUPLICATES];
}

void steering_judge(const struct steering *steering, const struct fields *fields, enum way way,
		    struct verdict *verdict)
{
	const int64_t *switches = steering->switches;

	verdict->count = 0;
	verdict->fate = FATE_PASSED;
	while (steering->sniffers.flows && verdict->count < sniffer_copies(switches, way))
		verdict->entries[verdict->count++] = &steering->sniffers;
	if ((way == WAY_SENT && !switches[SW_RULES_SEE_SENT]) ||
	    (way == WAY_ROCE && !switches[SW_RULES_SEE_ROCE]))
		return;
	for (int i = 0; i < TABLES && verdict->fate == FATE_PASSED; i++)
		if (!TAILQ_EMPTY(&steering->tables[i].groups))
			table_judge(steering, &steering->tables[i], fields, verdict);
}

struct flow *steering_find_feeder(const struct steering *steering, const struct rq *rq)
{
	struct flow *flow;

	TAILQ_FOREACH(flow, &steering->flows, link)
		if (!flow->rule.drops && !flow->rule.is_elsewhere && qp_leads_to(flow->rule.qp, rq))
			return flow;
	return NULL;
}
