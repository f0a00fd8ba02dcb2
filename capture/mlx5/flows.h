/* The mirror tap's rules in the adapter, and the count of what they match. */
#ifndef RCAP_CAPTURE_MLX5_FLOWS_H
#define RCAP_CAPTURE_MLX5_FLOWS_H

#include "capture/mlx5/rss.h"

struct mlx5_flows;

/* Starts delivery; the host keeps every packet. Needs CAP_NET_RAW. Keeps no pointer to `rules`. */
struct mlx5_flows *mlx5_flows_install(struct mlx5_device *device, const struct mlx5_rss *rss,
				      const struct match *rules, size_t count, struct error *err);

/* Ends delivery. The count can still be read. */
void mlx5_flows_stop(struct mlx5_flows *flows);

/* Accepts NULL. */
void mlx5_flows_close(struct mlx5_flows *flows);

/* Asks the firmware how many packets the rules have matched. False if it cannot tell. */
bool mlx5_flows_count_matched(const struct mlx5_flows *flows, uint64_t *packets);

#endif
