/*
 * The ConnectX source: flow rules steer frames into one striding receive queue for each worker.
 * These functions are for the control thread; capture/source.h gives the life cycle.
 */
#ifndef RCAP_CAPTURE_MLX5_MLX5_H
#define RCAP_CAPTURE_MLX5_MLX5_H

#include "capture/source.h"

/* Whether the interface has an adapter's RDMA device. Opens nothing; needs no privilege. */
bool mlx5_source_possible(const struct interface *interface);
/*
 * Whether the interface has any RDMA device, even one that does not suit. Its user then expects the
 * adapter to be used, and should be told why it is not.
 */
bool mlx5_source_expected(const struct interface *interface);

/* For a process that will fork while it captures. Call it before any source is opened. */
int mlx5_allow_fork(struct error *err);

/*
 * Opens config->tap, which is not TAP_DEFAULT. Needs CAP_NET_RAW, and CAP_IPC_LOCK or enough locked
 * memory, which steer() does not. Starts no thread. On failure the error says why this adapter
 * cannot be used.
 */
struct source *mlx5_source_open(const struct live_config *config, struct error *err);

#endif
