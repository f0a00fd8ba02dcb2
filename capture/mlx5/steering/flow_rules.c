#include "capture/mlx5/steering/flow_rules.h"

#include <errno.h>
#include <net/ethernet.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/mlx5/steering/priority.h"
#include "capture/mlx5/steering/spec.h"

#define UPDATE_FIRMWARE "update the adapter's firmware, or " MLX5_USE_KERNEL

/*
 * Linux refuses to read a counter that no rule uses (core/uverbs_std_types_counters.c), and the
 * final count is wanted after the rules have gone. The anchor is a rule that matches nothing and
 * keeps the counter in use. Creating it also shows whether the card takes rules with that action at
 * all.
 */
struct rule_counter {
	struct ibv_counters *counters; /* NULL if the card cannot count */
	struct flow_entry anchor;      /* has no handle until it is prepared */
};

struct flow_rules {
	struct mlx5_device *device;
	struct mlx5_rss *rss;
	int claim_fds[TABLE_COUNT];
	uint16_t priorities[TABLE_COUNT];
	struct rule_counter steered, discarded;
	bool has_sniffed, refuses_parts;
	enum inner_rss inner_rss;
	struct ibv_flow *sniffer;
	int stuck_code; /* why a rule could not be removed, or 0 */
	struct flow_entries entries;
};

/* Matches no valid frame: a source address is never broadcast, and the EtherType is reserved. */
static const struct match anchor_rule = {
	.value = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
	.mask = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
};

struct flow_rules *flow_rules_new(struct mlx5_device *device, struct mlx5_rss *rss,
				  struct error *err)
{
	struct flow_rules *self = calloc(1, sizeof(*self));

	if (!self) {
		fail(err, errno, NULL, "cannot allocate the flow rules");
		return NULL;
	}
	self->device = device;
	self->rss = rss;
	for (enum table table = 0; table < TABLE_COUNT; table++)
		self->claim_fds[table] = -1;
	/*
	 * A trap (a rule that takes or drops) hides its packets from every later table, so all
	 * captures put theirs in the last ones. Copying rules claim a priority when first needed.
	 */
	self->priorities[TAKE_GROUP] = FLOW_PRIORITIES - 3;
	self->priorities[TAKE_COMMON] = FLOW_PRIORITIES - 2;
	self->priorities[DROP_ALL] = FLOW_PRIORITIES - 1;
	return self;
}

static struct rule_counter *counter_of(struct flow_rules *self, enum match_action action)
{
	return action == MATCH_DROP ? &self->discarded : &self->steered;
}

static int fail_rule(const struct mlx5_device *device, const struct match *rule, int code,
		     struct error *err)
{
	if (code == EOPNOTSUPP && rule->action == MATCH_COPY)
		return fail(err, code, UPDATE_FIRMWARE,
			    "%s refuses rules that leave packets to the host (DONT_TRAP)",
			    device->port.device);
	if (code == ENOSPC)
		return fail(err, code, "use fewer rules, or " MLX5_USE_KERNEL,
			    "the flow table of %s is full", device->port.device);
	return mlx5_device_fail(device, code, "create a flow rule", err);
}

static struct ibv_qp *qp_of(struct flow_rules *self, const struct flow_entry *entry)
{
	enum rss_class rss_class = rss_class_of(&entry->part);

	if (entry->part.mask.inner)
		return mlx5_rss_inner_qp(self->rss, self->device, rss_class);
	return mlx5_rss_qp(self->rss, entry->rule.group, rss_class);
}

static int create_entry(struct flow_rules *self, struct flow_entry *entry, struct error *err)
{
	const struct match *rule = &entry->rule;
	const struct rdma_port *port = &self->device->port;
	enum table table = table_of(rule);
	struct flow_rule_spec request;
	struct ibv_qp *qp;

	if (rule->action == MATCH_COPY && self->claim_fds[table] < 0) {
		self->claim_fds[table] =
			priority_claim(port->device, &self->priorities[table], err);
		if (self->claim_fds[table] < 0)
			return -1;
	}
	flow_rule_spec_build(&request, entry, port, self->priorities[table],
			     counter_of(self, rule->action)->counters);
	qp = qp_of(self, entry);
	entry->handle = qp ? ibv_create_flow(qp, &request.attr) : NULL;
	if (!entry->handle)
		return fail_rule(self->device, rule, errno, err);
	flow_entries_enter(&self->entries, entry);
	return 0;
}

static void destroy_rule(struct flow_rules *self, struct ibv_flow **handle)
{
	int code = *handle ? ibv_destroy_flow(*handle) : 0;

	if (code)
		self->stuck_code = code;
	*handle = NULL;
}

static void destroy_entry(struct flow_rules *self, struct flow_entry *entry)
{
	if (entry->handle)
		flow_entries_leave(&self->entries, entry);
	destroy_rule(self, &entry->handle);
}

static void close_counter(struct flow_rules *self, struct rule_counter *counter)
{
	destroy_entry(self, &counter->anchor);
	if (counter->counters)
		ibv_destroy_counters(counter->counters);
	counter->counters = NULL;
}

int flow_rules_prepare(struct flow_rules *self, enum match_action action, struct error *err)
{
	struct ibv_counters_init_attr init = { 0 };
	struct ibv_counter_attach_attr packets = { .counter_desc = IBV_COUNTER_PACKETS };
	struct rule_counter *counter = counter_of(self, action);
	struct flow_entry *anchor = &counter->anchor;

	if (anchor->handle)
		return 0;
	*anchor = (struct flow_entry){ .rule.action = action, .part = anchor_rule };
	counter->counters = ibv_create_counters(self->device->context, &init);
	if (counter->counters &&
	    !ibv_attach_counters_point_flow(counter->counters, &packets, NULL) &&
	    !create_entry(self, anchor, err))
		return 0;
	/* The card may take the rule but not a counter on it, so try again without. */
	close_counter(self, counter);
	return create_entry(self, anchor, err);
}

/* Rules leave in the reverse of the order in which they go in; see enum table. */
void flow_rules_keep(struct flow_rules *self, const struct rule_set *kept)
{
	for (size_t i = self->entries.count; i--;) {
		struct flow_entry *entry = &self->entries.list[i];

		if (kept ? !rule_set_find(kept, &entry->rule) : entry->is_new)
			destroy_entry(self, entry);
	}
	flow_entries_prune(&self->entries);
}

/*
 * Whether an entry failed for masking part of the protocol. Linux passes such a mask on, so only
 * the firmware could mind. It then refuses the anchor too, once that is given the same mask.
 */
static bool failed_as_a_part(struct flow_rules *self, const struct flow_entry *failed, int code)
{
	struct flow_entry trial = { .rule = failed->rule, .part = anchor_rule };
	struct error err;

	if (failed->part.mask.protocol == failed->rule.mask.protocol ||
	    (code != EINVAL && code != EOPNOTSUPP))
		return false;
	trial.part.value.ethertype = ETHERTYPE_IP;
	trial.part.mask.protocol = failed->part.mask.protocol;
	if (create_entry(self, &trial, &err))
		return err.code == code;
	destroy_entry(self, &trial);
	return false;
}

/* Returns the one that failed, or NULL. */
static const struct flow_entry *create_new_entries(struct flow_rules *self, struct error *err)
{
	for (size_t i = 0; i < self->entries.count; i++) {
		struct flow_entry *entry = &self->entries.list[i];

		if (entry->is_new && (flow_rules_prepare(self, entry->rule.action, err) ||
				      create_entry(self, entry, err)))
			return entry;
	}
	return NULL;
}

static int add_rules(struct flow_rules *self, const struct rule_set *rules, bool inner,
		     struct error *err)
{
	bool again;

	do {
		bool split = self->rss->spreads && !self->refuses_parts;
		const struct flow_entry *failed;

		if (flow_entries_extend(&self->entries, rules, split, inner, err))
			return -1;
		failed = create_new_entries(self, err);
		if (!failed)
			return 0;
		again = counter_of(self, failed->rule.action)->anchor.handle &&
			failed_as_a_part(self, failed, err->code);
		self->refuses_parts |= again;
		flow_rules_keep(self, NULL);
	} while (again);
	return -1;
}

/* A new mask's flow group comes after those that are in use. */
static bool inner_came_late(const struct flow_entries *entries)
{
	unsigned old_tables = 0, new_tables = 0;

	for (const struct flow_entry *it = entries->list; it < entries->list + entries->count;
	     it++) {
		if (it->rule.mask.inner && it->is_new)
			new_tables |= 1U << table_of(&it->rule);
		else if (!it->rule.mask.inner && !it->is_new)
			old_tables |= 1U << table_of(&it->rule);
	}
	return old_tables & new_tables;
}

/* Inner rules deliver nothing of their own, so no failure is worth keeping them for. */
int flow_rules_add(struct flow_rules *self, const struct rule_set *rules, struct error *err)
{
	bool wants_inner = self->rss->spreads && match_any_inner(rules->rules, rules->count);
	bool added =
		wants_inner && self->device->parses_tunnels && !add_rules(self, rules, true, err);

	if (added && inner_came_late(&self->entries))
		self->inner_rss = INNER_RSS_LATE;
	else
		self->inner_rss = wants_inner && !added ? INNER_RSS_REFUSED : INNER_RSS_AS_ASKED;
	return added ? 0 : add_rules(self, rules, false, err);
}

/* Both forms are in one table for a moment, where only one of them can win. */
static int move_entry(struct flow_rules *self, struct flow_entry *entry, bool omits_ethertype)
{
	struct flow_entry moved = *entry;
	struct error ignored;

	if (entry->omits_ethertype == omits_ethertype)
		return 0;
	moved.omits_ethertype = omits_ethertype;
	if (create_entry(self, &moved, &ignored))
		return -1;
	destroy_entry(self, entry);
	*entry = moved;
	return 0;
}

/* The rules work wherever they are, so a failure just ends this. */
void flow_rules_regroup(struct flow_rules *self)
{
	/* Each large group may be given up, and then taken. */
	for (int moves = 2 * FLOW_GROUPS_LARGE * TABLE_COUNT; moves; moves--) {
		struct flow_entry *first = flow_entries_find_misplaced(&self->entries);
		bool omits_ethertype;

		if (!first)
			return;
		omits_ethertype = !first->omits_ethertype;
		for (size_t i = 0; i < first->peers; i++)
			if (move_entry(self, &first[i], omits_ethertype))
				return;
	}
}

size_t flow_rules_count_groups(const struct flow_rules *self, unsigned tables)
{
	size_t groups = 0;

	for (enum table table = 0; table < TABLE_COUNT; table++)
		if (tables & 1U << table)
			groups += self->entries.groups[table];
	return groups;
}

bool flow_rules_can_split(const struct flow_rules *self)
{
	return !self->refuses_parts;
}

enum inner_rss flow_rules_inner_rss(const struct flow_rules *self)
{
	return self->inner_rss;
}

int flow_rules_sniff(struct flow_rules *self, enum rss_class spread, struct error *err)
{
	const struct rdma_port *port = &self->device->port;
	struct ibv_flow_attr attr = { .type = IBV_FLOW_ATTR_SNIFFER,
				      .size = sizeof(attr),
				      .port = port->number };

	if (!self->sniffer)
		self->sniffer = ibv_create_flow(mlx5_rss_qp(self->rss, 0, spread), &attr);
	if (!self->sniffer && errno == EOPNOTSUPP)
		return fail(err, errno, UPDATE_FIRMWARE, "%s refuses a sniffer flow", port->device);
	if (!self->sniffer)
		return mlx5_device_fail(self->device, errno, "create a sniffer flow", err);
	self->has_sniffed = true;
	return 0;
}

void flow_rules_stop(struct flow_rules *self)
{
	destroy_rule(self, &self->sniffer);
	while (self->entries.count)
		destroy_entry(self, &self->entries.list[--self->entries.count]);
}

void flow_rules_close(struct flow_rules *self)
{
	if (!self)
		return;
	flow_rules_stop(self);
	close_counter(self, &self->steered);
	close_counter(self, &self->discarded);
	for (enum table table = 0; table < TABLE_COUNT; table++)
		if (self->claim_fds[table] >= 0)
			close(self->claim_fds[table]);
	free(self->entries.list);
	free(self);
}

int flow_rules_check(const struct flow_rules *self, struct error *err)
{
	if (self->stuck_code)
		return mlx5_device_fail(self->device, self->stuck_code, "remove a flow rule", err);
	return 0;
}

static uint64_t read_counter(const struct rule_counter *counter)
{
	uint64_t packets = 0;

	if (counter->anchor.handle &&
	    (!counter->counters || ibv_read_counters(counter->counters, &packets, 1, 0)))
		return LOSS_UNKNOWN;
	return packets;
}

/* A sniffer rule ignores its actions, so it cannot be counted. */
uint64_t flow_rules_count_steered(const struct flow_rules *self)
{
	return self->has_sniffed ? LOSS_UNKNOWN : read_counter(&self->steered);
}

uint64_t flow_rules_count_discarded(const struct flow_rules *self)
{
	return read_counter(&self->discarded);
}
