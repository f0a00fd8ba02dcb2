#include "capture/mlx5/sizing.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "capture/mlx5/shape.h"

/* A third of the buffer goes to the sockets, the rest to the rings. */
#define DEFAULT_BYTES_PER_WORKER (48 * MIB)
#define DEFAULT_BYTES_MAX (4 * DEFAULT_BYTES_PER_WORKER)
/* A CQ may be as large as its ring. This allows 128 MiB of the two, and their descriptors. */
#define DEFAULT_LOCKED_BYTES_MAX (144 * MIB)

/* To fit a locked-memory limit, a default ring shrinks as far as this. */
#define FITTED_RING_BYTES_MIN MIB
/* Before that, any ring gets strides so long that its CQ adds only a quarter. */
enum { FITTED_LOG_STRIDE_BYTES = 8 };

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

/*
 * Where a cache line has 128 bytes, the card takes no shorter stride, whatever its capabilities say
 * (Linux en.h, MLX5_MPWRQ_MIN_LOG_STRIDE_SZ).
 */
static unsigned least_log_stride_bytes(void)
{
	return sysconf(_SC_LEVEL1_DCACHE_LINESIZE) >= 128 ? 7 : 6;
}

static struct ring_shape shape_with_strides(const struct mlx5_device *device, size_t bytes,
					    unsigned log_stride_bytes_min)
{
	struct mlx5dv_striding_rq_caps caps = device->striding;

	caps.min_single_stride_log_num_of_bytes =
		MAX(caps.min_single_stride_log_num_of_bytes, log_stride_bytes_min);
	return ring_shape_choose(bytes, &caps, (uint32_t)device->attr.orig_attr.max_cqe);
}

/* The largest ring within `bytes` that this card allows, or else its smallest. */
static struct ring_shape sizing_shape(const struct mlx5_device *device, size_t bytes)
{
	return shape_with_strides(device, bytes, least_log_stride_bytes());
}

static size_t locked_bytes(const struct live_config *config, const struct ring_shape *shape)
{
	return config->workers * ring_shape_locked_bytes(shape);
}

static struct ring_shape shape_for(const struct mlx5_device *device,
				   const struct live_config *config, size_t buffer_bytes)
{
	size_t share = bytes_per_worker(buffer_bytes, config->workers);
	size_t bytes = config->tap == TAP_SNIFF ? share : share - share / 3;
	struct ring_shape shape = sizing_shape(device, bytes);

	while (!buffer_bytes && locked_bytes(config, &shape) > DEFAULT_LOCKED_BYTES_MAX &&
	       (bytes /= 2))
		shape = sizing_shape(device, bytes);
	return shape;
}

size_t sizing_default_locked_bytes(const struct mlx5_device *device,
				   const struct live_config *config)
{
	struct ring_shape shape = shape_for(device, config, 0);

	return locked_bytes(config, &shape);
}

static bool fits(const struct live_config *config, const struct ring_shape *shape)
{
	return locked_bytes(config, shape) <= locked_memory_allowed();
}

/*
 * A user who asked for no size is better served by smaller rings than by an error. The limit is
 * shared with this process's other adapters, so a size that is within it may still be refused.
 */
struct mlx5_rings *sizing_open_rings(struct mlx5_device *device, const struct live_config *config,
				     const struct timebase *timebase, struct ring_shape *fitted,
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
	size_t bytes = ring_shape_bytes(&wanted.shape), least = bytes;
	struct ring_shape first = wanted.shape;

	if (config->may_shrink || !config->buffer_bytes)
		least = MIN(bytes, FITTED_RING_BYTES_MIN);
	for (; !rings && err->code == ENOMEM && bytes >= least; bytes /= 2) {
		wanted.shape = sizing_shape(device, bytes);
		if (!fits(config, &wanted.shape) || bytes == ring_shape_bytes(&first))
			wanted.shape = shape_with_strides(device, bytes, FITTED_LOG_STRIDE_BYTES);
		if (fits(config, &wanted.shape))
			rings = mlx5_rings_open(device, &wanted, err);
	}
	*fitted = (struct ring_shape){ 0 };
	if (memcmp(&first, &wanted.shape, sizeof(first)) != 0)
		*fitted = wanted.shape;
	return rings;
}
