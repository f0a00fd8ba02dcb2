/* Striding receive queues in ordinary memory, filled as a card would fill them. */
#ifndef TESTS_BENCH_DRAIN_RINGS_H
#define TESTS_BENCH_DRAIN_RINGS_H

#include "capture/mlx5/drain.h"
#include "tests/tools/support/stream.h"

enum { QUEUES_MAX = 4, TICKS_PER_FRAME = 7 };

#define FILTER "udp port 5201"

struct filled_ring {
	uint8_t *buffer;
	struct mlx5_cqe64 *cqes;
	uint32_t cqe_count, stride_count;
};

/* Frame n of the stream is stamped n * TICKS_PER_FRAME, and is in a ring picked at random. */
struct rings {
	struct stream stream; /* its count is what fitted */
	struct ring_shape shape;
	size_t record_bytes; /* of the whole stream in pcap */
	unsigned count;
	bool in_vxlan;
	struct filled_ring each[QUEUES_MAX];
};

/* Together they hold 2^log_bytes. `count` is a power of two. A frame size of 0 means IMIX. */
void rings_fill(struct rings *rings, unsigned count, unsigned log_bytes, unsigned frame_bytes);
/* The same, with 1,024 flows to each of that many addresses. */
void rings_fill_to_hosts(struct rings *rings, unsigned count, unsigned log_bytes,
			 unsigned frame_bytes, unsigned hosts);
/* One such ring, with each frame inside a tunnel. */
void rings_fill_in_vxlan(struct rings *rings, unsigned log_bytes, unsigned frame_bytes,
			 unsigned hosts);

/* Touched memory on huge pages, or the program exits. */
void *must_map(size_t bytes);

#endif
