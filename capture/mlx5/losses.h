/*
 * Counts the frames that an adapter dropped on their way to a source's rings. For the control
 * thread.
 */
#ifndef RCAP_CAPTURE_MLX5_LOSSES_H
#define RCAP_CAPTURE_MLX5_LOSSES_H

#include "capture/mlx5/steering/flow_rules.h"
#include "capture/source.h"

/* Starts zeroed, which suits a source with no rings. */
struct mlx5_losses {
	struct mlx5_device *device;
	struct mlx5_rings *rings;
	struct flow_rules *flow_rules;

	uint64_t steered, discarded; /* the flow counters, as last read */
	uint64_t lost, out_of_buffer, stopped_ns;
	uint32_t out_of_buffer_reading;
	uint64_t ring_drops[WORKERS_MAX];
};

/* Before any rule is installed. Borrows all three. */
void mlx5_losses_start(struct mlx5_losses *counts, struct mlx5_device *device,
		       struct mlx5_rings *rings, struct flow_rules *flow_rules);
/* Reads the flow counters, since the device may fail before it is next asked. */
void mlx5_losses_refresh(struct mlx5_losses *counts);
/* Nothing more can arrive. */
void mlx5_losses_stop(struct mlx5_losses *counts);

/* Sets the adapter's part of the losses, and ring_drops. */
void mlx5_losses_read(struct mlx5_losses *counts, struct losses *losses);

#endif
