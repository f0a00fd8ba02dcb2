/*
 * A source's receive rings, one for each worker. A ring is a striding receive queue (a WQ, to
 * verbs), the completion queue (CQ) that reports on it, and its share of one pinned buffer. This
 * module creates, resets and destroys them; drain.h says how one is read.
 *
 * The functions are for the control thread. A worker uses only its ring's struct queue.
 */
#ifndef RCAP_CAPTURE_MLX5_RING_H
#define RCAP_CAPTURE_MLX5_RING_H

#include "capture/mlx5/device.h"
#include "capture/mlx5/drain.h"
#include "capture/mlx5/timebase.h"
#include "capture/source.h"

/* Far longer than a packet takes from its rule to its CQE. */
enum { RING_SETTLE_NS = 1000000 };

/* Owns the buffer and the queues, and borrows the device. */
struct mlx5_rings;

struct mlx5_rings_config {
	unsigned count;
	struct ring_shape shape;
	int numa_node;
	struct bus_settings bus; /* what the card does not allow is left off */
	uint16_t link;
	enum direction direction;
	const struct timebase *timebase; /* borrowed */
};

/* Every WQE is posted on return. The code is ENOMEM if memory, or locked memory, ran short. */
struct mlx5_rings *mlx5_rings_open(struct mlx5_device *device,
				   const struct mlx5_rings_config *config, struct error *err);
/* Once no table refers to them. Accepts NULL. */
void mlx5_rings_close(struct mlx5_rings *rings);

struct queue *mlx5_rings_queue(struct mlx5_rings *rings, unsigned index);
struct ibv_wq *mlx5_rings_wq(const struct mlx5_rings *rings, unsigned index);

/*
 * Takes all the device's events; the rings may be NULL. The worker of a queue that has failed is
 * asked to park it, which it does once it has read what is left.
 */
void mlx5_rings_take_events(struct mlx5_rings *rings, struct mlx5_device *device);
/* Resets the queues that their workers have parked, and says so. Fails if that does not help. */
int mlx5_rings_mend(struct mlx5_rings *rings, const char *interface,
		    const struct notifier *notifier, struct error *err);

/* Once nothing more can arrive: each queue ends when it is next empty. */
void mlx5_rings_stop(struct mlx5_rings *rings);

/*
 * The packets that reached the rings before this call. It may be too high while a queue is in use;
 * once they have all ended it is just what the workers got.
 */
uint64_t mlx5_rings_count_received(const struct mlx5_rings *rings);

/* What the rings themselves show of loss, as far as they have been read. */
struct ring_losses {
	uint64_t dropped;      /* at least so many found no WQE */
	uint64_t spoiled;      /* each got an error CQE */
	uint64_t stops;	       /* times that a queue failed, and took nothing until its reset */
	uint64_t fills;	       /* times that a ring may have been full, and so have dropped */
	uint64_t untold_fills; /* rings that ended full: no later CQE reported their drops */
	uint64_t misnumbered, compressed; /* no loss; see struct losses */
	bool have_ended;
};

/* Also gives each ring's dropped and spoiled frames. */
struct ring_losses mlx5_rings_count_losses(const struct mlx5_rings *rings, uint64_t *each);

/* RLIMIT_MEMLOCK, which binds a process without CAP_IPC_LOCK. */
size_t locked_memory_allowed(void);

#endif
