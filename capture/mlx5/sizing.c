#include "capture/mlx5/sizing.h"

#include <errno.h>

#include "capture/mlx5/shape.h"

/* A third of the buffer goes to the sockets, the rest to the rings. CQs add a quarter to those. */
#define DEFAULT_BYTES_PER_WORKER (48 * MIB)
#define DEFAULT_BYTES_MAX (4 * DEFAULT_BYTES_PER_WORKER)
/* To fit a locked-memory limit, a default ring shrinks as far as this. */
#define FITTED_RING_BYTES_MIN MIB

static size_t bytes_per_worker(size_t buffer_bytes, unsigned workers)
{
	if (buffer_bytes)
		return buffer_bytes / workers;
	return MIN(DEFAULT_BYTES_PER_WORKER, DEFAULT_BYTES_MAX / workers);
}

size_t sizing_socket_bytes(const struct live_config *config)
{
	size_t bytes = config->workers * bytes_per_worker(config->buffer_bytes, config->workers);

	if (config->tap == TAP_SNIFF)
		return 1; /* the least that can be had; 0 would mean the default */
	return MAX(config->direction == DIRECTION_OUT ? bytes : bytes / 3, 1);
}

struct ring_shape sizing_shape(const struct mlx5_device *device, size_t bytes)
{
	return ring_shape_choose(bytes, &device->striding,
				 (uint32_t)device->attr.orig_attr.max_cqe);
}

static struct ring_shape shape_for(const struct mlx5_device *device,
				   const struct live_config *config, size_t buffer_bytes)
{
	size_t share = bytes_per_worker(buffer_bytes, config->workers);

	return sizing_shape(device, config->tap == TAP_SNIFF ? share : share - share / 3);
}

size_t sizing_default_locked_bytes(const struct mlx5_device *device,
				   const struct live_config *config)
{
	struct ring_shape shape = shape_for(device, config, 0);

	return config->workers * ring_shape_locked_bytes(&shape);
}

/*
 * A user who asked for no size is better served by smaller rings than by an error. The limit is
 * shared with this process's other adapters, so a size that is within it may still be refused.
 */
struct mlx5_rings *sizing_open_rings(struct mlx5_device *device, const struct live_config *config,
				     const struct timebase *timebase, size_t *shrunk_bytes,
				     struct error *err)
{
	struct mlx5_rings_config wanted = {
		.count = config->workers,
		.shape = shape_for(device, config, config->buffer_bytes),
		.numa_node = config->interface.numa_node,
		.bus = config->bus,
		.link = config->link,
		/* No field of a CQE is known to tell a sniffer's two directions apart. */
		.direction = config->tap == TAP_SNIFF ? DIRECTION_ANY : DIRECTION_IN,
		.timebase = timebase,
	};
	struct mlx5_rings *rings = mlx5_rings_open(device, &wanted, err);
	bool may_shrink = config->may_shrink || !config->buffer_bytes;

	*shrunk_bytes = 0;
	for (size_t bytes = ring_shape_bytes(&wanted.shape) / 2;
	     !rings && err->code == ENOMEM && may_shrink && bytes >= FITTED_RING_BYTES_MIN;
	     bytes /= 2) {
		wanted.shape = sizing_shape(device, bytes);
		if (wanted.count * ring_shape_locked_bytes(&wanted.shape) > locked_memory_allowed())
			continue;
		rings = mlx5_rings_open(device, &wanted, err);
		*shrunk_bytes = bytes;
	}
	return rings;
}
