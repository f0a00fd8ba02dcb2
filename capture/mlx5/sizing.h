/*
 * How a source's buffer (-B) is shared out between its rings and its packet sockets, and how the
 * rings shrink to fit the locked-memory limit. It keeps no state. For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_SIZING_H
#define RCAP_CAPTURE_MLX5_SIZING_H

#include "capture/mlx5/ring.h"
#include "capture/source.h"

/* For all the sockets together. */
size_t sizing_socket_bytes(const struct live_config *config);

/* What the rings would lock if no size had been given. */
size_t sizing_default_locked_bytes(const struct mlx5_device *device,
				   const struct live_config *config);

/* *fitted becomes the rings' shape if they had to make do with less memory, and otherwise zero. */
struct mlx5_rings *sizing_open_rings(struct mlx5_device *device, const struct live_config *config,
				     const struct timebase *timebase, struct ring_shape *fitted,
				     struct error *err);

#endif
