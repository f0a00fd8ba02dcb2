/* How a ring's memory is cut into WQEs and strides, within a card's limits. Pure arithmetic. */
#ifndef RCAP_CAPTURE_MLX5_SHAPE_H
#define RCAP_CAPTURE_MLX5_SHAPE_H

#include "capture/mlx5/drain.h"

/*
 * The largest ring within `bytes` that the card allows, or else its smallest. max_cqe is the
 * device attribute of that name.
 */
struct ring_shape ring_shape_choose(size_t bytes, const struct mlx5dv_striding_rq_caps *caps,
				    uint32_t max_cqe);

/* The locked memory that one ring takes, its CQ and descriptors included. */
size_t ring_shape_locked_bytes(const struct ring_shape *shape);

#endif
