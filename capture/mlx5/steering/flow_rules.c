#include "capture/mlx5/steering/flow_rules.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/mlx5/steering/priority.h"
#include "capture/mlx5/steering/spec.h"

#define UPDATE_FIRMWARE "update the adapter's firmware, or " MLX5_USE_KERNEL

struct installed_rule {
	struct match rule;
	struct ibv_flow *handle;
	bool is_new;
};

/*
 * Linux refuses to read a counter that no rule uses (core/uverbs_std_types_counters.c), and the
 * final count is wanted after the rules have gone. The anchor is a rule that matches nothing and
 * keeps the counter in use. Creating it also shows whether the card takes rules with that action at
 * all.
 */
struct rule_counter {
	struct ibv_counters *counters; /* NULL if the card cannot count */
	struct ibv_flow *anchor;       /* NULL until it is prepared */
};

struct flow_rules {
	struct mlx5_device *device;
	const struct mlx5_rss *rss;
	int claim_fds[TABLE_COUNT];
	uint16_t priorities[TABLE_COUNT];
	struct rule_counter steered, discarded;
	bool has_sniffed;
	struct ibv_flow *sniffer;
	int stuck_code; /* why a rule could not be removed, or 0 */
	size_t count;
	struct installed_rule *installed; /* in the order of rule_compare() */
};

/* Matches no valid frame: a source address is never broadcast, and the EtherType is reserved. */
static const struct match anchor_rule = {
	.value = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
	.mask = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
};

struct flow_rules *flow_rules_new(struct mlx5_device *device, const struct mlx5_rss *rss,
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

static struct ibv_flow *create_rule(struct flow_rules *self, const struct match *rule,
				    struct error *err)
{
	const struct rdma_port *port = &self->device->port;
	enum table table = table_of(rule);
	struct flow_rule_spec request;
	struct ibv_flow *handle;

	if (rule->action == MATCH_COPY && self->claim_fds[table] < 0) {
		self->claim_fds[table] =
			priority_claim(port->device, &self->priorities[table], err);
		if (self->claim_fds[table] < 0)
			return NULL;
	}
	flow_rule_spec_build(&request, rule, port, self->priorities[table],
			     counter_of(self, rule->action)->counters);
	handle = ibv_create_flow(mlx5_rss_choose(self->rss, rule), &request.attr);
	if (!handle)
		fail_rule(self->device, rule, errno, err);
	return handle;
}

static void destroy_rule(struct flow_rules *self, struct ibv_flow **handle)
{
	int code = *handle ? ibv_destroy_flow(*handle) : 0;

	if (code)
		self->stuck_code = code;
	*handle = NULL;
}

static void close_counter(struct flow_rules *self, struct rule_counter *counter)
{
	destroy_rule(self, &counter->anchor);
	if (counter->counters)
		ibv_destroy_counters(counter->counters);
	counter->counters = NULL;
}

int flow_rules_prepare(struct flow_rules *self, enum match_action action, struct error *err)
{
	struct ibv_counters_init_attr init = { 0 };
	struct ibv_counter_attach_attr packets = { .counter_desc = IBV_COUNTER_PACKETS };
	struct rule_counter *counter = counter_of(self, action);
	struct match rule = anchor_rule;

	if (counter->anchor)
		return 0;
	rule.action = action;
	counter->counters = ibv_create_counters(self->device->context, &init);
	if (counter->counters && !ibv_attach_counters_point_flow(counter->counters, &packets, NULL))
		counter->anchor = create_rule(self, &rule, err);
	/* The card may take the rule but not a counter on it, so try again without. */
	if (!counter->anchor) {
		close_counter(self, counter);
		counter->anchor = create_rule(self, &rule, err);
	}
	return counter->anchor ? 0 : -1;
}

/* Rules leave in the reverse of the order in which they go in; see enum table. */
void flow_rules_keep(struct flow_rules *self, const struct rule_set *kept)
{
	size_t count = 0;

	for (size_t i = self->count; i--;) {
		struct installed_rule *entry = &self->installed[i];

		if (kept ? !rule_set_find(kept, &entry->rule) : entry->is_new)
			destroy_rule(self, &entry->handle);
	}
	for (size_t i = 0; i < self->count; i++)
		if (self->installed[i].handle)
			self->installed[count++] = self->installed[i];
	self->count = count;
}

/* Merges the rules into the sorted list, and marks those that are not installed yet as new. */
static int list_new_rules(struct flow_rules *self, const struct rule_set *rules, struct error *err)
{
	struct installed_rule *list = calloc(self->count + rules->count + 1, sizeof(*list));
	size_t count = 0, old = 0;

	if (!list)
		return fail(err, errno, NULL, "cannot allocate %zu flow rules", rules->count);
	for (size_t i = 0; i < rules->count || old < self->count; count++) {
		int order = old == self->count ? 1 : -1;

		if (i < rules->count && old < self->count)
			order = rule_compare(&self->installed[old].rule, &rules->rules[i]);
		if (order > 0)
			list[count].rule = rules->rules[i];
		else
			list[count] = self->installed[old++];
		list[count].is_new = order > 0;
		i += order >= 0;
	}
	free(self->installed);
	self->installed = list;
	self->count = count;
	return 0;
}

int flow_rules_add(struct flow_rules *self, const struct rule_set *rules, struct error *err)
{
	if (list_new_rules(self, rules, err))
		return -1;
	for (struct installed_rule *entry = self->installed; entry < self->installed + self->count;
	     entry++) {
		if (entry->is_new && (flow_rules_prepare(self, entry->rule.action, err) ||
				      !(entry->handle = create_rule(self, &entry->rule, err)))) {
			flow_rules_keep(self, NULL);
			return -1;
		}
	}
	return 0;
}

int flow_rules_sniff(struct flow_rules *self, const struct match *like, struct error *err)
{
	const struct rdma_port *port = &self->device->port;
	struct match common = { .value = like->value };
	struct ibv_flow_attr attr = { .type = IBV_FLOW_ATTR_SNIFFER,
				      .size = sizeof(attr),
				      .port = port->number };

	if (!self->sniffer)
		self->sniffer = ibv_create_flow(mlx5_rss_choose(self->rss, &common), &attr);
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
	while (self->count)
		destroy_rule(self, &self->installed[--self->count].handle);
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
	free(self->installed);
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

	if (counter->anchor &&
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
