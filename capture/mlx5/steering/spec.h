/*
 * Writes a flow entry in the form that ibv_create_flow(3) takes: a header, a spec for each layer
 * of the frame, and a spec for each action. Linux reads them in hw/mlx5/fs.c:parse_flow_attr. It
 * keeps no state.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_SPEC_H
#define RCAP_CAPTURE_MLX5_STEERING_SPEC_H

#include <infiniband/verbs.h>

#include "capture/mlx5/discover.h"
#include "capture/mlx5/steering/entries.h"

/* The specs follow the header with no padding, so they may be misaligned. */
struct flow_rule_spec {
	struct ibv_flow_attr attr;
	uint8_t specs[2 * sizeof(struct ibv_flow_spec_eth) +
		      sizeof(struct ibv_flow_spec_action_tag) +
		      2 * sizeof(struct ibv_flow_spec_ipv6) + sizeof(struct ibv_flow_spec_tcp_udp) +
		      sizeof(struct ibv_flow_spec_counter_action)];
};

/* `counters` may be NULL. */
void flow_rule_spec_build(struct flow_rule_spec *request, const struct flow_entry *entry,
			  const struct rdma_port *port, uint16_t priority,
			  struct ibv_counters *counters);

#endif
