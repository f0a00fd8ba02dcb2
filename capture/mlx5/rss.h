/* Spreads packets over the rings, both directions of a connection to the same one. */
#ifndef RCAP_CAPTURE_MLX5_RSS_H
#define RCAP_CAPTURE_MLX5_RSS_H

#include "base/match.h"
#include "capture/mlx5/ring.h"

/* One QP hashes one IP version and one kind of port, so there is a QP for each pair. */
struct mlx5_rss {
	struct ibv_rwq_ind_table *table;
	struct ibv_qp *qps[2][2]; /* [is IPv6][is UDP] */
};

/* Needs CAP_NET_RAW. `rss` starts zeroed, and is closed whether or not this succeeds. */
int mlx5_rss_open(struct mlx5_rss *rss, struct mlx5_device *device, const struct mlx5_rings *rings,
		  unsigned ring_count, struct error *err);
/* Once no flow refers to it. */
void mlx5_rss_close(struct mlx5_rss *rss);

/* The QP that spreads the rule's packets best. Any of them delivers them all. */
struct ibv_qp *mlx5_rss_choose(const struct mlx5_rss *rss, const struct match *rule);

#endif
