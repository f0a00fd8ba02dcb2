#include "capture/mlx5/steering/flow_rules.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/mlx5/steering/priority.h"
#include "capture/mlx5/steering/spec.h"

#define UPDATE_FIRMWARE "update the adapter's firmware, or " MLX5_USE_KERNEL

struct flow_rules_flow {
	struct match rule;
	struct ibv_flow *handle;
	bool is_new;
};

/*
 * Linux refuses to read a counter that no flow uses (uverbs_std_types_counters.c), and the final
 * count is wanted after the rules have gone. The anchor keeps it in use, and also shows whether the
 * card takes such rules at all.
 */
struct tally {
	struct ibv_counters *counters; /* NULL if the card cannot count */
	struct ibv_flow *anchor;       /* NULL until it is prepared */
};

struct mlx5_flows {
	struct mlx5_device *device;
	const struct mlx5_rss *rss;
	int claim_fds[TABLE_COUNT];
	uint16_t priorities[TABLE_COUNT];
	struct tally steered, discarded;
	bool has_sniffed;
	struct ibv_flow *sniffer;
	int stuck_code; /* why a rule could not be removed, or 0 */
	size_t count;
	struct flow_rules_flow *installed; /* in the order of rule_compare() */
};

/* Matches no valid frame: a source address is never broadcast, and the EtherType is reserved. */
static const struct match anchor_rule = {
	.value = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
	.mask = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
};

struct mlx5_flows *mlx5_flows_new(struct mlx5_device *device, const struct mlx5_rss *rss,
				  struct error *err)
{
	struct mlx5_flows *flows = calloc(1, sizeof(*flows));

	if (!flows) {
		fail(err, errno, NULL, "cannot allocate the flow rules");
		return NULL;
	}
	flows->device = device;
	flows->rss = rss;
	for (enum table table = 0; table < TABLE_COUNT; table++)
		flows->claim_fds[table] = -1;
	/* A trap hides its packets from every later table, so all captures share the last ones. */
	flows->priorities[TAKE_GROUP] = FLOW_PRIORITIES - 3;
	flows->priorities[TAKE_COMMON] = FLOW_PRIORITIES - 2;
	flows->priorities[DROP_ALL] = FLOW_PRIORITIES - 1;
	return flows;
}

static struct tally *tally_of(struct mlx5_flows *flows, enum match_action action)
{
	return action == MATCH_DROP ? &flows->discarded : &flows->steered;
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

static struct ibv_flow *create_flow(struct mlx5_flows *flows, const struct match *rule,
				    struct error *err)
{
	const struct rdma_port *port = &flows->device->port;
	enum table table = table_of(rule);
	struct flow_request request;
	struct ibv_flow *handle;

	if (rule->action == MATCH_COPY && flows->claim_fds[table] < 0) {
		flows->claim_fds[table] =
			priority_claim(port->device, &flows->priorities[table], err);
		if (flows->claim_fds[table] < 0)
			return NULL;
	}
	flow_request_build(&request, rule, port, flows->priorities[table],
			   tally_of(flows, rule->action)->counters);
	handle = ibv_create_flow(mlx5_rss_choose(flows->rss, rule), &request.attr);
	if (!handle)
		fail_rule(flows->device, rule, errno, err);
	return handle;
}

static void destroy_flow(struct mlx5_flows *flows, struct ibv_flow **handle)
{
	int code = *handle ? ibv_destroy_flow(*handle) : 0;

	if (code)
		flows->stuck_code = code;
	*handle = NULL;
}

static void tally_close(struct mlx5_flows *flows, struct tally *tally)
{
	destroy_flow(flows, &tally->anchor);
	if (tally->counters)
		ibv_destroy_counters(tally->counters);
	tally->counters = NULL;
}

int mlx5_flows_prepare(struct mlx5_flows *flows, enum match_action action, struct error *err)
{
	struct ibv_counters_init_attr init = { 0 };
	struct ibv_counter_attach_attr packets = { .counter_desc = IBV_COUNTER_PACKETS };
	struct tally *tally = tally_of(flows, action);
	struct match rule = anchor_rule;

	if (tally->anchor)
		return 0;
	rule.action = action;
	tally->counters = ibv_create_counters(flows->device->context, &init);
	if (tally->counters && !ibv_attach_counters_point_flow(tally->counters, &packets, NULL))
		tally->anchor = create_flow(flows, &rule, err);
	if (!tally->anchor) {
		tally_close(flows, tally);
		tally->anchor = create_flow(flows, &rule, err);
	}
	return tally->anchor ? 0 : -1;
}

/* Backwards, and closes the gaps. With no `kept`, it removes the new ones. */
static void remove_flows(struct mlx5_flows *flows, const struct rule_set *kept)
{
	size_t count = 0;

	for (size_t i = flows->count; i--;) {
		struct flow_rules_flow *flow = &flows->installed[i];

		if (kept ? !rule_set_find(kept, &flow->rule) : flow->is_new)
			destroy_flow(flows, &flow->handle);
	}
	for (size_t i = 0; i < flows->count; i++)
		if (flows->installed[i].handle)
			flows->installed[count++] = flows->installed[i];
	flows->count = count;
}

/* Gives each rule that is not installed its place in the list. */
static int list_new_flows(struct mlx5_flows *flows, const struct rule_set *rules, struct error *err)
{
	struct flow_rules_flow *list = calloc(flows->count + rules->count + 1, sizeof(*list));
	size_t count = 0, old = 0;

	if (!list)
		return fail(err, errno, NULL, "cannot allocate %zu flow rules", rules->count);
	for (size_t i = 0; i < rules->count || old < flows->count; count++) {
		int order = old == flows->count ? 1 : -1;

		if (i < rules->count && old < flows->count)
			order = rule_compare(&flows->installed[old].rule, &rules->rules[i]);
		if (order > 0)
			list[count].rule = rules->rules[i];
		else
			list[count] = flows->installed[old++];
		list[count].is_new = order > 0;
		i += order >= 0;
	}
	free(flows->installed);
	flows->installed = list;
	flows->count = count;
	return 0;
}

int mlx5_flows_add(struct mlx5_flows *flows, const struct rule_set *rules, struct error *err)
{
	if (list_new_flows(flows, rules, err))
		return -1;
	for (struct flow_rules_flow *flow = flows->installed;
	     flow < flows->installed + flows->count; flow++) {
		if (flow->is_new && (mlx5_flows_prepare(flows, flow->rule.action, err) ||
				     !(flow->handle = create_flow(flows, &flow->rule, err)))) {
			remove_flows(flows, NULL);
			return -1;
		}
	}
	return 0;
}

void mlx5_flows_keep(struct mlx5_flows *flows, const struct rule_set *rules)
{
	remove_flows(flows, rules);
}

int mlx5_flows_sniff(struct mlx5_flows *flows, const struct match *like, struct error *err)
{
	const struct rdma_port *port = &flows->device->port;
	struct match common = { .value = like->value };
	struct ibv_flow_attr attr = { .type = IBV_FLOW_ATTR_SNIFFER,
				      .size = sizeof(attr),
				      .port = port->number };

	if (!flows->sniffer)
		flows->sniffer = ibv_create_flow(mlx5_rss_choose(flows->rss, &common), &attr);
	if (!flows->sniffer && errno == EOPNOTSUPP)
		return fail(err, errno, UPDATE_FIRMWARE, "%s refuses a sniffer flow", port->device);
	if (!flows->sniffer)
		return mlx5_device_fail(flows->device, errno, "create a sniffer flow", err);
	flows->has_sniffed = true;
	return 0;
}

void mlx5_flows_stop(struct mlx5_flows *flows)
{
	destroy_flow(flows, &flows->sniffer);
	while (flows->count)
		destroy_flow(flows, &flows->installed[--flows->count].handle);
}

void mlx5_flows_close(struct mlx5_flows *flows)
{
	if (!flows)
		return;
	mlx5_flows_stop(flows);
	tally_close(flows, &flows->steered);
	tally_close(flows, &flows->discarded);
	for (enum table table = 0; table < TABLE_COUNT; table++)
		if (flows->claim_fds[table] >= 0)
			close(flows->claim_fds[table]);
	free(flows->installed);
	free(flows);
}

int mlx5_flows_check(const struct mlx5_flows *flows, struct error *err)
{
	if (flows->stuck_code)
		return mlx5_device_fail(flows->device, flows->stuck_code, "remove a flow rule",
					err);
	return 0;
}

static uint64_t tally_read(const struct tally *tally)
{
	uint64_t packets = 0;

	if (tally->anchor &&
	    (!tally->counters || ibv_read_counters(tally->counters, &packets, 1, 0)))
		return LOSS_UNKNOWN;
	return packets;
}

/* A sniffer flow ignores its actions, so it cannot be counted. */
uint64_t mlx5_flows_count_steered(const struct mlx5_flows *flows)
{
	return flows->has_sniffed ? LOSS_UNKNOWN : tally_read(&flows->steered);
}

uint64_t mlx5_flows_count_discarded(const struct mlx5_flows *flows)
{
	return tally_read(&flows->discarded);
}
