/* A source's rules in the adapter, and the counts of what they match. For the control thread. */
#ifndef RCAP_CAPTURE_MLX5_STEERING_FLOW_RULES_H
#define RCAP_CAPTURE_MLX5_STEERING_FLOW_RULES_H

#include "capture/mlx5/rss.h"
#include "capture/mlx5/steering/rule_set.h"

struct mlx5_flows;

/* Borrows both, and installs nothing. */
struct mlx5_flows *mlx5_flows_new(struct mlx5_device *device, const struct mlx5_rss *rss,
				  struct error *err);
/* Accepts NULL. */
void mlx5_flows_close(struct mlx5_flows *flows);

/* Fails if the adapter refuses rules with this action. Delivers nothing. Needs CAP_NET_RAW. */
int mlx5_flows_prepare(struct mlx5_flows *flows, enum match_action action, struct error *err);

/*
 * Installs those of the rules that are not there yet, or on failure none. None may equal an
 * installed rule of another group. Needs CAP_NET_RAW. Keeps no pointer to `rules`.
 */
int mlx5_flows_add(struct mlx5_flows *flows, const struct rule_set *rules, struct error *err);
/* Removes every rule but these. */
void mlx5_flows_keep(struct mlx5_flows *flows, const struct rule_set *rules);

/* Copies all that the port receives and sends, spread as this rule's packets would best be. */
int mlx5_flows_sniff(struct mlx5_flows *flows, const struct match *like, struct error *err);

/* Ends delivery. The counts can still be read. */
void mlx5_flows_stop(struct mlx5_flows *flows);

/* Fails if a rule that should have gone is still in the adapter. */
int mlx5_flows_check(const struct mlx5_flows *flows, struct error *err);

/* Each asks the firmware, and gives LOSS_UNKNOWN if it cannot tell. */
uint64_t mlx5_flows_count_steered(const struct mlx5_flows *flows);
uint64_t mlx5_flows_count_discarded(const struct mlx5_flows *flows);

#endif
