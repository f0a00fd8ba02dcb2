/*
 * Turns a compressed block of CQEs into plain ones where it lies, so that nothing else needs to
 *know of blocks. A block of n CQEs takes n slots of the CQ, and may wrap round its end:
 *
 *	slot	0	1	  2 ... 7   8	       9 ... 15   16
 *		title	minis 0-7 holes	    minis 8-15 holes	  minis 16-23
 *
 * The title is a CQE with n for its byte_cnt. A mini CQE has only a frame's byte_cnt and first
 * stride, so the rest is the title's, the timestamp too. Only the title has an owner bit: arrays
 *lie over op_own, and the card does not write to holes. (Linux en_rx.c:mlx5e_decompress_cqes_start;
 * DPDK mlx5_rx.c:mlx5_rx_poll_len.)
 *
 * It keeps no state. Both functions take a CQE that is ours.
 */
#ifndef RCAP_CAPTURE_MLX5_BUS_COMPRESSED_H
#define RCAP_CAPTURE_MLX5_BUS_COMPRESSED_H

#include <infiniband/mlx5dv.h>

/*
 * How many slots of a CQ of that size the CQE stands for: 1, unless it is a sound title. Any thread
 * may call. If the block is being expanded meanwhile, 1 means that the rest of it is plain already.
 */
uint32_t cqe_slots(const struct mlx5_cqe64 *cqe, uint32_t cq_size);

/*
 * For the CQ's reader. `count` is what cqe_slots() gave for the title at `index`. Every slot gets
 * the owner bit of its lap, so none can be taken for a new CQE in the next.
 */
void cqe_block_expand(struct mlx5_cqe64 *cqes, uint32_t cq_size, uint64_t index, uint32_t count);

#endif
