/*
 * Receive-side scaling: the card hashes each frame's addresses and ports to pick a ring, with both
 * directions of a connection on the same one. A flow rule can reach a striding queue only through
 * such a queue pair (QP). Each group of workers has a table of its rings, and over it a QP for
 * each class of packets. The rings are borrowed. For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_RSS_H
#define RCAP_CAPTURE_MLX5_RSS_H

#include "base/net/rss_class.h"
#include "capture/mlx5/ring.h"
#include "capture/mlx5/rss_key.h"
#include "capture/source.h"

struct rss_group {
	uint8_t number;
	struct ibv_rwq_ind_table *table;
	struct ibv_qp *qps[RSS_CLASSES];
};

struct mlx5_rss {
	unsigned count;
	bool spreads; /* some group has several rings */
	struct rss_group groups[WORKERS_MAX];
	struct ibv_qp *inner_qps[RSS_CLASSES]; /* of the common group; NULL until needed */
};

/* Needs CAP_NET_RAW. `rss` starts zeroed, and is closed whether or not this succeeds. */
int mlx5_rss_open(struct mlx5_rss *rss, struct mlx5_device *device, const struct mlx5_rings *rings,
		  const uint8_t *ring_groups, unsigned ring_count, struct error *err);
/* Once no flow rule refers to it. */
void mlx5_rss_close(struct mlx5_rss *rss);

bool mlx5_rss_has_group(const struct mlx5_rss *rss, uint8_t group);

/* Any QP of a group delivers all that it is given, but spreads only its own class by ports. */
struct ibv_qp *mlx5_rss_qp(const struct mlx5_rss *rss, uint8_t group, enum rss_class rss_class);

/*
 * The common group's QP that hashes the packet inside a tunnel, and no outer header. It is made at
 * the first call, which needs CAP_NET_RAW. NULL, with errno set, if the adapter refuses.
 */
struct ibv_qp *mlx5_rss_inner_qp(struct mlx5_rss *rss, struct mlx5_device *device,
				 enum rss_class rss_class);

/* Writes a fanout program that picks the same common worker as the card, and returns its length. */
unsigned short mlx5_rss_fanout(struct sock_filter code[RSS_PROGRAM_MAX],
			       const struct mlx5_device *device, const uint8_t *ring_groups,
			       unsigned ring_count);

#endif
