/*
 * Decides how the card writes across PCIe, from what the user asked and what the card and the
 * processor allow. It keeps no state. For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_BUS_SETTINGS_H
#define RCAP_CAPTURE_MLX5_BUS_SETTINGS_H

#include "capture/mlx5/device.h"
#include "capture/source.h"

/* As much of `wanted` as can be had. */
struct bus_settings bus_settings_allowed(const struct mlx5_device *device,
					 struct bus_settings wanted);

/* If the user asked for CQE compression, says what it costs, or that the card has none. */
void bus_settings_tell(const struct mlx5_device *device, const struct live_config *config);

#endif
