/*
 * Turns receive CQEs into packets, checking each against where the next frame must lie. It keeps no
 * state. mlx5dv.h gives the layout of a CQE, but not what its fields mean on a striding queue. For
 * that the sources are Linux (mlx5/device.h; en_rx.c:mlx5e_handle_rx_cqe_mpwrq) and DPDK
 * (mlx5_prm.h; mlx5_rx.c:mlx5_rx_burst_mprq). These are read, all big-endian:
 *
 *	wqe_id		the WQE that holds the frame
 *	wqe_counter	the frame's first stride in that WQE
 *	byte_cnt	a filler flag, the number of strides and the frame's length
 *	timestamp	by the card's clock
 *	sop_drop_qpn	a count of dropped frames, and the tag of the flow rule that matched
 */
#ifndef RCAP_CAPTURE_MLX5_CQE_H
#define RCAP_CAPTURE_MLX5_CQE_H

#include <infiniband/mlx5dv.h>

#include "base/net/packet.h"
#include "base/vector/isa.h"
#include "capture/mlx5/clock.h"

/* byte_cnt (DPDK mlx5_prm.h, MLX5_MPRQ_*). */
#define COUNT_FILLER UINT32_C(0x80000000)
#define COUNT_STRIDES_MASK UINT32_C(0x3fff0000)
#define COUNT_STRIDES_SHIFT 16
#define COUNT_STRIDES(word) (((word)&COUNT_STRIDES_MASK) >> COUNT_STRIDES_SHIFT)
#define COUNT_LENGTH(word) ((word)&0xffff)

enum {
	FLOW_TAG_MASK = 0xffffff, /* in sop_drop_qpn (libmlx5 cq.c:mlx5_cq_read_flow_tag) */
	FLOW_TAG_TRAPPED = 1,	  /* of the rules that take a packet from the host */
	/* Above the tag: the frames that found no WQE since the last CQE, as far as a byte can say
	 * (XLIO cq_mgr_rx_strq.cpp:strq_cqe_to_mem_buff_desc). */
	DROP_COUNT_SHIFT = 24,
};

/* op_own: the opcode in bits 7:4, the format in 3:2, the owner in 0 (mlx5dv_get_cqe_*()). */
enum { OPCODE_SHIFT = 4, OPCODE_AND_FORMAT = 0xfc, ALL_BUT_SOLICITED = 0xfd };
enum { PLAIN_RECEIVE = MLX5_CQE_RESP_SEND << OPCODE_SHIFT };

/* The WQE that is being read, where in it the next packet must lie, and how it is stamped. */
struct wqe_cursor {
	/* Aligned, or clearing it could straddle two pages: see struct stream_window. */
	_Alignas(128) const uint8_t *buffer; /* the WQE's first stride */
	uint32_t stride, strides, log_stride_bytes;
	uint16_t id, id_bits; /* of wqe_id only the bits that index the ring are sure (DPDK) */
	uint16_t link;
	uint8_t direction;
	uint8_t op_own;	  /* of a packet's CQE in this lap */
	bool has_backlog; /* the card is far ahead, so a prefetch will not be in its way */

	/* The card's stamps are converted along a line that starts at `anchor`. */
	struct tick_line line;
	uint64_t anchor, last_span;

	/* These rise with the CQEs that are taken. */
	uint32_t dropped;     /* by their drop counts */
	uint32_t misnumbered; /* by those that name another WQE */
};

/*
 * Describes the packets of up to `count` CQEs that the card has written, and moves the cursor past
 * them. It stops before any CQE that is not a packet in just the strides that come next in this
 * WQE, or whose stamp goes back or leaves the line. Returns how many it took.
 */
unsigned cqes_decode(enum isa isa, struct wqe_cursor *cursor, const struct mlx5_cqe64 *cqes,
		     unsigned count, struct packet *packets);

#endif
