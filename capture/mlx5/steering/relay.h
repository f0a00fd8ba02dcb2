/*
 * Queues that wrap another queue and alter its batches. A relay borrows the inner queue. The
 * control thread sets it up, and from then on it belongs to that queue's worker.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_RELAY_H
#define RCAP_CAPTURE_MLX5_STEERING_RELAY_H

#include "capture/mlx5/clock.h"
#include "capture/queue.h"

struct relay {
	struct queue queue;
	struct queue *inner;
};

/* For the ops of any queue that is a relay. */
void relay_release(struct queue *queue);
int relay_arm(struct queue *queue);

struct shift_relay {
	struct relay relay;
	const struct card_clock *clock;
	struct tick_scale scale; /* the worker's copy */
	uint64_t version;
};

/*
 * Converts the kernel's timestamps to the clock's scale, taking them as its ticks. Borrows the
 * clock, and returns the queue to read.
 */
struct queue *shift_relay_init(struct shift_relay *shift, struct queue *inner,
			       const struct card_clock *clock);

struct vlan_relay {
	struct relay relay;
	uint16_t id;
};

/* Shows a port's frames as a VLAN device does: only those with its tag, and without that. */
struct queue *vlan_relay_init(struct vlan_relay *vlan, struct queue *inner, uint16_t id);

#endif
