#include "capture/mlx5/flows.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/mlx5/priority.h"
#include "capture/mlx5/spec.h"

struct mlx5_flows {
	struct mlx5_device *device;
	const struct mlx5_rss *rss;
	int claim_fd;
	uint16_t priority;
	struct ibv_counters *counters; /* NULL if the card cannot count */
	struct ibv_flow *anchor;
	size_t count;
	struct ibv_flow *installed[];
};

/*
 * Linux refuses to read a counter that no flow uses (uverbs_std_types_counters.c), and the final
 * count is wanted after the rules have gone. This rule keeps it in use. It matches no valid frame:
 * a source address is never broadcast, and the EtherType is reserved.
 */
static const struct match anchor_rule = {
	.value = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
	.mask = { .src_mac = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .ethertype = 0xffff },
};

static struct ibv_flow *create_flow(const struct mlx5_flows *flows, const struct match *rule)
{
	struct flow_request request;

	flow_request_build(&request, rule, flows->device->port.number, flows->priority,
			   flows->counters);
	return ibv_create_flow(mlx5_rss_choose(flows->rss, rule), &request.attr);
}

static void counting_end(struct mlx5_flows *flows)
{
	if (flows->anchor)
		ibv_destroy_flow(flows->anchor);
	if (flows->counters)
		ibv_destroy_counters(flows->counters);
	flows->anchor = NULL;
	flows->counters = NULL;
}

/* The anchor also shows whether this card can count a rule that copies. If not, we do without. */
static void counting_begin(struct mlx5_flows *flows)
{
	struct ibv_counters_init_attr init = { 0 };
	struct ibv_counter_attach_attr packets = { .counter_desc = IBV_COUNTER_PACKETS };

	flows->counters = ibv_create_counters(flows->device->context, &init);
	if (flows->counters && !ibv_attach_counters_point_flow(flows->counters, &packets, NULL))
		flows->anchor = create_flow(flows, &anchor_rule);
	if (!flows->anchor)
		counting_end(flows);
}

static void fail_rule(const struct mlx5_device *device, int code, struct error *err)
{
	if (code == EOPNOTSUPP)
		fail(err, code, "update the adapter's firmware, or " MLX5_USE_KERNEL,
		     "%s refuses rules that leave packets to the host (DONT_TRAP)",
		     device->port.device);
	else
		mlx5_device_fail(device, code, "create a flow rule", err);
}

struct mlx5_flows *mlx5_flows_install(struct mlx5_device *device, const struct mlx5_rss *rss,
				      const struct match *rules, size_t count, struct error *err)
{
	struct mlx5_flows *flows = calloc(1, sizeof(*flows) + count * sizeof(struct ibv_flow *));

	if (!flows) {
		fail(err, errno, NULL, "cannot allocate %zu flow rules", count);
		return NULL;
	}
	flows->device = device;
	flows->rss = rss;
	flows->claim_fd = priority_claim(device->port.device, &flows->priority, err);
	if (flows->claim_fd < 0)
		goto undo;
	counting_begin(flows);
	for (; flows->count < count; flows->count++) {
		flows->installed[flows->count] = create_flow(flows, &rules[flows->count]);
		if (!flows->installed[flows->count]) {
			fail_rule(device, errno, err);
			goto undo;
		}
	}
	return flows;
undo:
	mlx5_flows_close(flows);
	return NULL;
}

void mlx5_flows_stop(struct mlx5_flows *flows)
{
	while (flows->count)
		ibv_destroy_flow(flows->installed[--flows->count]);
}

void mlx5_flows_close(struct mlx5_flows *flows)
{
	if (!flows)
		return;
	mlx5_flows_stop(flows);
	counting_end(flows);
	if (flows->claim_fd >= 0)
		close(flows->claim_fd);
	free(flows);
}

bool mlx5_flows_count_matched(const struct mlx5_flows *flows, uint64_t *packets)
{
	return flows->counters && ibv_read_counters(flows->counters, packets, 1, 0) == 0;
}
