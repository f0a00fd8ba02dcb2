#include "tests/bench/drain/rings.h"

#include <err.h>
#include <string.h>

#include "base/memory.h"

/* The product's default geometry. */
enum { LOG_STRIDE_BYTES = 8, LOG_STRIDES = 12, WQE_STRIDES = 1 << LOG_STRIDES, FLOWS = 1024 };

#define FILLER UINT32_C(0x80000000)

void *must_map(size_t bytes)
{
	void *memory = memory_map(bytes, NODE_ANY);

	if (!memory)
		err(1, "cannot map %zu bytes", bytes);
	return memset(memory, 0, bytes);
}

static void complete(struct filled_ring *ring, uint32_t strides, uint32_t rest, uint64_t ticks)
{
	ring->cqes[ring->cqe_count++] = (struct mlx5_cqe64){
		.wqe_id = htobe16((uint16_t)(ring->stride_count / WQE_STRIDES)),
		.byte_cnt = htobe32(strides << 16 | rest),
		.timestamp = htobe64(ticks),
		.wqe_counter = htobe16(ring->stride_count % WQE_STRIDES),
		.op_own = MLX5_CQE_RESP_SEND << 4,
	};
	ring->stride_count += strides;
}

static bool deliver(struct rings *rings, struct filled_ring *ring, uint64_t n)
{
	uint32_t bytes = rings->stream.frame_bytes, strides = ((bytes - 1) >> LOG_STRIDE_BYTES) + 1;
	uint32_t left = WQE_STRIDES - ring->stride_count % WQE_STRIDES;

	if (left < strides)
		complete(ring, left, FILLER, n * TICKS_PER_FRAME);
	if (ring->stride_count == ring_shape_strides(&rings->shape))
		return false;
	stream_build_frame(&rings->stream, n,
			   ring->buffer + ((size_t)ring->stride_count << LOG_STRIDE_BYTES));
	complete(ring, strides, bytes, n * TICKS_PER_FRAME);
	return true;
}

void rings_fill(struct rings *rings, unsigned count, unsigned log_bytes, unsigned frame_bytes)
{
	unsigned log_wqes =
		log_bytes - LOG_STRIDES - LOG_STRIDE_BYTES - (unsigned)__builtin_ctz(count);
	uint64_t random = 1, n = 0;

	*rings = (struct rings){ .shape = { log_wqes, LOG_STRIDES, LOG_STRIDE_BYTES },
				 .count = count };
	stream_init(&rings->stream);
	rings->stream.frame_bytes = frame_bytes;
	rings->stream.flows = FLOWS;
	for (struct filled_ring *ring = rings->each; ring < rings->each + count; ring++) {
		uint32_t strides = ring_shape_strides(&rings->shape);

		ring->buffer = must_map(ring_shape_bytes(&rings->shape) + PACKET_SLACK);
		ring->cqes = must_map(strides * sizeof(*ring->cqes));
		for (uint32_t i = 0; i < strides; i++)
			ring->cqes[i].op_own = MLX5_CQE_INVALID << 4;
	}
	/* No pattern, or the merge's branches would be predicted as no real traffic allows. */
	do
		random = random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	while (deliver(rings, &rings->each[(random >> 40) & (count - 1)], n) && ++n);
	rings->stream.count = n;
}
