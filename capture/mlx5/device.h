/*
 * An open mlx5 device, checked for all that rcap needs: an Ethernet port, striding receive queues
 * and RSS. It owns the verbs context and the protection domain, so it must be closed after
 * everything that was made on them. For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_DEVICE_H
#define RCAP_CAPTURE_MLX5_DEVICE_H

#include <infiniband/mlx5dv.h>

#include "capture/mlx5/discover.h"
#include "capture/netdev/phc.h"

#define MLX5_SEE_DMESG "see the kernel log for the cause, then start the capture again"

/* What a CQE's stamp holds. */
enum stamps { STAMPS_NONE, STAMPS_TICKS, STAMPS_TIME_OF_DAY };

struct mlx5_device {
	struct rdma_port port;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr_ex attr;
	struct mlx5dv_striding_rq_caps striding;
	bool parses_tunnels;	  /* some kind, at least */
	enum stamps other_stamps; /* to use if the card refuses STAMPS_TICKS */
	struct phc phc;		  /* that of port.netdev, if the caller lends it */

	bool has_failed, is_gone; /* one that is gone has no counters left to read */
	struct error failure;
};

/* The device starts zeroed, and is closed whether or not this succeeds. */
int mlx5_device_open(struct mlx5_device *device, const char *interface_name, struct error *err);
void mlx5_device_close(struct mlx5_device *device);

/*
 * Takes the device's asynchronous events. Stops at one that reports a failed receive queue, and
 * returns that queue; returns NULL when none is left. An event that ends delivery for good sets
 * `failure`: the rings would only fall silent.
 */
const struct ibv_wq *mlx5_device_take_events(struct mlx5_device *device);

/* Reads the card's free-running clock. False if it cannot be read. */
bool mlx5_device_read_ticks(const struct mlx5_device *device, uint64_t *ticks);

/* Reports a failed verb as "cannot ACTION on DEVICE", with a remedy for the code. Returns -1. */
int mlx5_device_fail(const struct mlx5_device *device, int code, const char *action,
		     struct error *err);

/* For the descriptors that verbs opens, which block. */
int mlx5_device_unblock(const struct mlx5_device *device, int fd, struct error *err);

#endif
