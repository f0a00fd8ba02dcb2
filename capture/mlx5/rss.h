/*
 * Receive-side scaling: the card hashes each frame's addresses and ports to pick a ring, with both
 * directions of a connection on the same one. A flow rule can reach a striding queue only through
 * such a queue pair (QP). Each group of workers has a table of its rings, and QPs over that table.
 * The rings are borrowed. For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_RSS_H
#define RCAP_CAPTURE_MLX5_RSS_H

#include "base/net/match.h"
#include "capture/mlx5/ring.h"
#include "capture/source.h"

/*
 * One QP can hash only one IP version and one kind of port (Linux
 * hw/mlx5/qp.c:create_rss_raw_qp_tir), so there is a QP for each pair.
 */
struct rss_group {
	uint8_t number;
	struct ibv_rwq_ind_table *table;
	struct ibv_qp *qps[2][2]; /* [is IPv6][is UDP] */
};

struct mlx5_rss {
	unsigned count;
	struct rss_group groups[WORKERS_MAX];
};

/* Needs CAP_NET_RAW. `rss` starts zeroed, and is closed whether or not this succeeds. */
int mlx5_rss_open(struct mlx5_rss *rss, struct mlx5_device *device, const struct mlx5_rings *rings,
		  const uint8_t *ring_groups, unsigned ring_count, struct error *err);
/* Once no flow rule refers to it. */
void mlx5_rss_close(struct mlx5_rss *rss);

bool mlx5_rss_has_group(const struct mlx5_rss *rss, uint8_t group);

/* The QP of the rule's group that spreads its packets best. Any of them delivers them all. */
struct ibv_qp *mlx5_rss_choose(const struct mlx5_rss *rss, const struct match *rule);

#endif
