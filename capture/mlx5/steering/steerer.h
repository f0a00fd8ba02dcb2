/*
 * Takes the flow rules and the socket filter from one steering to the next under traffic, with no
 * frame lost or doubled. It owns only its copy of the socket filter. For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_STEERER_H
#define RCAP_CAPTURE_MLX5_STEERING_STEERER_H

#include "capture/mlx5/steering/flow_rules.h"
#include "capture/mlx5/steering/overlap.h"

/* Set the first group, which is borrowed, and zero the rest. */
struct steerer {
	struct flow_rules *flow_rules;
	const struct mlx5_rss *rss;
	struct overlap *overlap;
	struct source *sockets;
	const struct card_clock *clock; /* of the stamps; may be NULL */

	struct sock_fprog program; /* the socket filter in force; empty before the first steering */
};

/* As source_ops.steer(). */
int steerer_steer(struct steerer *steerer, const struct steering *steering, struct error *err);
void steerer_destroy(struct steerer *steerer);

#endif
