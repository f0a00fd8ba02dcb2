#include "capture/mlx5/shape.h"

#include <unistd.h>

enum {
	/*
	 * Frames then lie end to end in the fewest cache lines, which the worker can prefetch
	 * before it knows their sizes. The price is a CQ as large as the ring: 64 bytes for each
	 * stride.
	 */
	LOG_STRIDE_BYTES = 6,
	/* The card gets nothing back until a whole WQE is read, so there should be many. */
	LOG_WQES = 5,
	LOG_WQES_MIN = 2,
	LOG_WQES_MAX = 13,
	LOG_WQE_BYTES_MIN = 14, /* holds the largest frame */
	LOG_STRIDES_MAX = 12,
};

static int log2_floor(uint64_t value)
{
	return 63 - __builtin_clzll(value | 1);
}

static int clamp(int value, int low, int high)
{
	return MAX(low, MIN(value, high));
}

struct ring_shape ring_shape_choose(size_t bytes, const struct mlx5dv_striding_rq_caps *caps,
				    uint32_t max_cqe)
{
	/* Every size here is a base-2 logarithm. */
	int strides_min = (int)caps->min_single_wqe_log_num_of_strides;
	int strides_max = MIN((int)caps->max_single_wqe_log_num_of_strides, LOG_STRIDES_MAX);
	int ring = log2_floor(bytes), cq_max = log2_floor((uint64_t)max_cqe + 1);
	int stride_bytes, strides, wqes;

	/* A huge ring needs larger strides, to fit its CQ. */
	stride_bytes = clamp(MAX(LOG_STRIDE_BYTES, ring - cq_max),
			     (int)caps->min_single_stride_log_num_of_bytes,
			     (int)caps->max_single_stride_log_num_of_bytes);
	strides = MAX(ring - LOG_WQES, LOG_WQE_BYTES_MIN) - stride_bytes;
	strides = clamp(strides, strides_min, strides_max);
	wqes = clamp(ring - strides - stride_bytes, LOG_WQES_MIN,
		     MIN(LOG_WQES_MAX, cq_max - strides));
	return (struct ring_shape){ (unsigned)wqes, (unsigned)strides, (unsigned)stride_bytes };
}

size_t ring_shape_locked_bytes(const struct ring_shape *shape)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	size_t cq = ring_shape_strides(shape) * sizeof(struct mlx5_cqe64);
	size_t wqes = sizeof(struct mlx5_mprq_wqe) << shape->log_wqes;

	/* The last page holds the doorbell records. */
	return ring_shape_bytes(shape) + ROUND_UP(cq, page) + ROUND_UP(wqes, page) + page;
}
