#include "tests/nicsim/card/steering.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tests/nicsim/card/nic.h"

enum { WORDS = sizeof(struct fields) / sizeof(uint64_t) };

_Static_assert(sizeof(struct fields) % sizeof(uint64_t) == 0, "fields are masked in words");

void steering_init(struct steering *steering, const int64_t switches[SWITCHES])
{
	steering->switches = switches;
	for (int i = 0; i < TABLES; i++)
		TAILQ_INIT(&steering->tables[i].masks);
	TAILQ_INIT(&steering->flows);
}

/* Masks the fields into `masked`, and returns their bucket. */
static size_t fields_mask(const struct mask *mask, const struct fields *fields,
			  uint64_t masked[WORDS])
{
	uint64_t bits[WORDS], hash = (uintptr_t)mask;

	memcpy(masked, fields, sizeof(*fields));
	memcpy(bits, &mask->bits, sizeof(bits));
	for (int i = 0; i < WORDS; i++) {
		masked[i] &= bits[i];
		hash = (hash ^ hash >> 32 ^ masked[i]) * 0x9e3779b97f4a7c15ull;
	}
	return (hash >> 48) % STEERING_BUCKETS;
}

static struct entry *mask_lookup(const struct steering *steering, const struct mask *mask,
				 const struct fields *fields)
{
	uint64_t masked[WORDS];
	struct entry *entry = LIST_FIRST(&steering->buckets[fields_mask(mask, fields, masked)]);

	for (; entry; entry = LIST_NEXT(entry, link))
		if (entry->mask == mask &&
		    !memcmp(&entry->flows->rule.value, masked, sizeof(masked)))
			return entry;
	return NULL;
}

/* Unlike struct fields, the card has separate addresses for each IP version, and ports for each
 * transport. */
static unsigned variant_of(const struct rule *rule)
{
	bool has_address = false;

	for (size_t i = 0; i < sizeof(rule->mask.src_ip); i++)
		has_address |= rule->mask.src_ip[i] || rule->mask.dst_ip[i];
	return (has_address ? rule->value.ip_version << 8 : 0) |
	       (rule->mask.has_ports ? rule->value.protocol : 0);
}

static struct mask *mask_find(const struct table *table, const struct rule *rule)
{
	struct mask *mask;

	TAILQ_FOREACH(mask, &table->masks, link)
		if (!memcmp(&mask->bits, &rule->mask, sizeof(mask->bits)) &&
		    mask->variant == variant_of(rule))
			return mask;
	return NULL;
}

/*
 * A large group of this mask that has room, or else the first free group, as in the driver's
 * alloc_auto_flow_group(). GROUPS if there is none.
 */
static unsigned group_choose(const struct table *table, const struct mask *mask, int64_t groups_max)
{
	unsigned group;

	for (group = 0; group < LARGE_GROUPS; group++)
		if (table->group_entries[group] && table->large[group] == mask &&
		    table->group_entries[group] < LARGE_ENTRIES)
			return group;
	if (table->groups >= groups_max)
		return GROUPS;
	for (group = 0; group < GROUPS && table->group_entries[group]; group++)
		;
	return group;
}

/* NULL if the table is full. `mask` is NULL if the rule's is new. */
static struct entry *entry_new(struct steering *steering, struct mask *mask,
			       const struct rule *rule)
{
	struct table *table = &steering->tables[rule->table];
	unsigned group = group_choose(table, mask, steering->switches[SW_FLOW_GROUPS]);
	uint64_t masked[WORDS];
	struct bucket *bucket;
	struct entry *entry;

	if (group == GROUPS || table->entries >= steering->switches[SW_TABLE_ENTRIES])
		return NULL;
	if (!mask) {
		mask = allocate(sizeof(*mask));
		mask->bits = rule->mask;
		mask->variant = variant_of(rule);
		TAILQ_INSERT_TAIL(&table->masks, mask, link);
	}
	if (group < LARGE_GROUPS)
		table->large[group] = mask;
	table->groups += !table->group_entries[group]++;
	table->entries++;
	mask->entries++;
	entry = allocate(sizeof(*entry));
	entry->mask = mask;
	entry->group = group;
	bucket = &steering->buckets[fields_mask(mask, &rule->value, masked)];
	LIST_INSERT_HEAD(bucket, entry, link);
	return entry;
}

static void entry_free(struct table *table, struct entry *entry)
{
	struct mask *mask = entry->mask;

	table->entries--;
	table->groups -= !--table->group_entries[entry->group];
	if (!--mask->entries) {
		TAILQ_REMOVE(&table->masks, mask, link);
		free(mask);
	}
	LIST_REMOVE(entry, link);
	free(entry);
}

int steering_add(struct steering *steering, struct flow *flow)
{
	const struct rule *rule = &flow->rule;
	struct entry *entry = rule->is_elsewhere ? &steering->elsewhere : &steering->sniffers;

	if (!rule->is_sniffer && !rule->is_elsewhere) {
		struct mask *mask = mask_find(&steering->tables[rule->table], rule);

		entry = mask ? mask_lookup(steering, mask, &rule->value) : NULL;
		if (entry && (entry->flows->rule.tag != rule->tag ||
			      entry->flows->rule.drops != rule->drops))
			return -EEXIST;
		if (!entry)
			entry = entry_new(steering, mask, rule);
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
	if (!flow->entry->flows && flow->entry->mask)
		entry_free(&steering->tables[flow->rule.table], flow->entry);
	TAILQ_REMOVE(&steering->flows, flow, link);
}

/*
 * The winner goes by slot, however specific or old its rivals are. Nothing promises that it is the
 * first, so a switch makes it the last.
 */
static const struct entry *table_lookup(const struct steering *steering, const struct table *table,
					const struct fields *fields, const struct entry *except)
{
	bool last_wins = steering->switches[SW_LAST_GROUP_WINS];
	const struct entry *winner = NULL;
	const struct mask *mask;

	TAILQ_FOREACH(mask, &table->masks, link) {
		const struct entry *entry = mask_lookup(steering, mask, fields);

		if (entry && entry != except &&
		    (!winner || (entry->group > winner->group) == last_wins))
			winner = entry;
	}
	return winner;
}

static void table_judge(const struct steering *steering, const struct table *table,
			const struct fields *fields, struct verdict *verdict)
{
	int64_t winners = 1 + steering->switches[SW_OVERLAP_DUPLICATES];
	const struct entry *entry = NULL;

	while (winners-- && (entry = table_lookup(steering, table, fields, entry))) {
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
		if (!TAILQ_EMPTY(&steering->tables[i].masks))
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
