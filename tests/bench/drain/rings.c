#include "tests/bench/drain/rings.h"

#include <err.h>
#include <string.h>

#include "base/memory.h"
#include "capture/mlx5/shape.h"
#include "format/pcap/record.h"

enum { FLOWS = 1024, VXLAN_HEAD_BYTES = 50 };

#define FILLER UINT32_C(0x80000000)

void *must_map(size_t bytes)
{
	void *memory = memory_map(bytes, NODE_ANY);

	if (!memory)
		err(1, "cannot map %zu bytes", bytes);
	return memset(memory, 0, bytes);
}

static void complete(const struct rings *rings, struct filled_ring *ring, uint32_t strides,
		     uint32_t rest, uint64_t ticks)
{
	unsigned log_strides = rings->shape.log_strides;

	ring->cqes[ring->cqe_count++] = (struct mlx5_cqe64){
		.wqe_id = htobe16((uint16_t)(ring->stride_count >> log_strides)),
		.byte_cnt = htobe32(strides << 16 | rest),
		.timestamp = htobe64(ticks),
		.wqe_counter = htobe16(ring->stride_count & ((1U << log_strides) - 1)),
		.op_own = MLX5_CQE_RESP_SEND << 4,
	};
	ring->stride_count += strides;
}

/* Writes the headers in front of a frame, from 10.0.0.1 to 10.0.0.2, with no checksums. */
static void put_vxlan(uint8_t head[VXLAN_HEAD_BYTES], uint32_t frame_bytes)
{
	static const uint8_t fixed[VXLAN_HEAD_BYTES] = {
		[12] = 0x08, [14] = 0x45, [22] = 64, [23] = 17,	  [26] = 10,
		[29] = 1,    [30] = 10,	  [33] = 2,  [42] = 0x08, [48] = 100
	};

	memcpy(head, fixed, sizeof(fixed));
	store_be16(head + 16, (uint16_t)(frame_bytes + 36));
	store_be16(head + 36, 4789);
	store_be16(head + 38, (uint16_t)(frame_bytes + 16));
}

static bool deliver(struct rings *rings, struct filled_ring *ring, uint64_t n)
{
	uint8_t frame[VXLAN_HEAD_BYTES + STREAM_FRAME_MAX];
	uint32_t head = rings->in_vxlan ? VXLAN_HEAD_BYTES : 0;
	uint32_t bytes = head + stream_build_frame(&rings->stream, n, frame + head);
	uint32_t strides = ((bytes - 1) >> rings->shape.log_stride_bytes) + 1;
	uint32_t per_wqe = 1U << rings->shape.log_strides;
	uint32_t left = per_wqe - ring->stride_count % per_wqe;

	if (head)
		put_vxlan(frame, bytes - head);
	if (left < strides)
		complete(rings, ring, left, FILLER, n * TICKS_PER_FRAME);
	if (ring->stride_count == ring_shape_strides(&rings->shape))
		return false;
	memcpy(ring->buffer + ((size_t)ring->stride_count << rings->shape.log_stride_bytes), frame,
	       bytes);
	complete(rings, ring, strides, bytes, n * TICKS_PER_FRAME);
	rings->record_bytes += PCAP_RECORD_HEAD + bytes - head;
	return true;
}

/* The product's geometry for a ring of the default size, with as many WQEs as it takes. */
static struct ring_shape shape_of(unsigned log_bytes)
{
	const struct mlx5dv_striding_rq_caps caps = { 6, 13, 9, 16, 0 };
	struct ring_shape shape = ring_shape_choose(32 * MIB, &caps, (1 << 22) - 1);

	shape.log_wqes = log_bytes - shape.log_strides - shape.log_stride_bytes;
	return shape;
}

static void fill(struct rings *rings, unsigned count, unsigned log_bytes, unsigned frame_bytes,
		 unsigned hosts, bool in_vxlan)
{
	uint64_t random = 1, n = 0;

	*rings = (struct rings){ .shape = shape_of(log_bytes - (unsigned)__builtin_ctz(count)),
				 .count = count,
				 .in_vxlan = in_vxlan };
	stream_init(&rings->stream);
	rings->stream.frame_bytes = frame_bytes;
	rings->stream.random_imix = true;
	rings->stream.flows = FLOWS;
	rings->stream.hosts = hosts;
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

void rings_fill(struct rings *rings, unsigned count, unsigned log_bytes, unsigned frame_bytes)
{
	rings_fill_to_hosts(rings, count, log_bytes, frame_bytes, 0);
}

void rings_fill_to_hosts(struct rings *rings, unsigned count, unsigned log_bytes,
			 unsigned frame_bytes, unsigned hosts)
{
	fill(rings, count, log_bytes, frame_bytes, hosts, false);
}

void rings_fill_in_vxlan(struct rings *rings, unsigned log_bytes, unsigned frame_bytes,
			 unsigned hosts)
{
	fill(rings, 1, log_bytes, frame_bytes, hosts, true);
}
