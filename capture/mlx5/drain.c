/*
 * The hot path of the adapter. For each batch, drain_read() and drain_release() do this:
 *
 *	1. Count the CQEs that the card has finished, by their owner bits.
 *	2. A barrier, so that nothing else in them is read too early.
 *	3. Check each, and turn it into a struct packet (cqe.c).
 *	4. Convert the card's timestamps.
 *	5. When the worker is done with the packets, write the two doorbell records.
 *
 * None of it takes a lock or a system call, or touches a register of the card: the doorbell records
 * are ordinary memory, which the card reads when it needs to.
 */
#include "capture/mlx5/drain.h"

#include <endian.h>
#include <inttypes.h>

#include "base/clock.h"
#include "capture/mlx5/barrier.h"

/* op_own: the opcode in bits 7:4, the format in 3:2, the owner in 0 (mlx5dv_get_cqe_*()). */
enum { OPCODE_SHIFT = 4, OPCODE_AND_FORMAT = 0xfc, ALL_BUT_SOLICITED = 0xfd };
enum { PLAIN_RECEIVE = MLX5_CQE_RESP_SEND << OPCODE_SHIFT };

/* The widths of the two counters (libmlx5 cq.c:update_cons_index, qp.c:mlx5_post_wq_recv). */
enum { CQ_COUNTER_MASK = 0xffffff, RQ_COUNTER_MASK = 0xffff };

#define RESTART "start the capture again; if it recurs, use --backend kernel and report this line"

static inline const struct mlx5_cqe64 *cqe_at(const struct drain *drain, uint64_t index)
{
	return &drain->cqes[index & (ring_shape_strides(&drain->shape) - 1)];
}

/*
 * The card hands a CQE over by its last byte, op_own. The owner bit there flips with each lap of
 * the CQ, so we never have to clear an entry; a new CQ is filled with the invalid opcode (libmlx5
 * cq.c:get_sw_cqe, mlx5_alloc_cq_buf). The size is a power of two, so that bit of the index is the
 * lap's parity.
 */
static inline bool cqe_is_ours(const struct drain *drain, uint64_t index)
{
	uint8_t op_own = __atomic_load_n(&cqe_at(drain, index)->op_own, __ATOMIC_ACQUIRE);
	bool odd_lap = index & ring_shape_strides(&drain->shape);

	return op_own >> OPCODE_SHIFT != MLX5_CQE_INVALID &&
	       (op_own & MLX5_CQE_OWNER_MASK) == odd_lap;
}

bool drain_ready(const struct drain *drain)
{
	return cqe_is_ours(drain, drain->cqes_read);
}

/*
 * How many CQEs in a row are ours and report no error, up to a batch or the end of the CQ. Within
 * one lap they all have the same opcode, format and owner, so one comparison tests all three.
 */
static inline unsigned count_received(const struct drain *drain)
{
	uint32_t size = ring_shape_strides(&drain->shape), first = drain->cqes_read & (size - 1);
	uint8_t expected = PLAIN_RECEIVE | !!(drain->cqes_read & size);
	unsigned most = MIN(size - first, BATCH_MAX), count = 0;

#pragma GCC unroll 8
	for (const struct mlx5_cqe64 *cqe = &drain->cqes[first]; count < most; cqe++, count++)
		if ((__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) & ALL_BUT_SOLICITED) !=
		    expected)
			break;
	return count;
}

static uint32_t strides_left_in_wqe(const struct drain *drain)
{
	uint32_t per_wqe = UINT32_C(1) << drain->shape.log_strides;

	return per_wqe - (drain->strides_read & (per_wqe - 1));
}

/* Decodes up to `count` CQEs of the current WQE, and advances past those that were sound. */
static inline unsigned decode_packets(struct drain *drain, unsigned count, struct packet *packets)
{
	const struct ring_shape *shape = &drain->shape;
	/* WQEs lie end to end and fill in order, so the count of strides gives the address. */
	uint32_t position = drain->strides_read & (ring_shape_strides(shape) - 1);
	uint32_t per_wqe = UINT32_C(1) << shape->log_strides, first = position & (per_wqe - 1);
	struct wqe_cursor cursor = {
		.buffer = drain->buffer + ((size_t)(position - first) << shape->log_stride_bytes),
		.stride = first,
		.strides = per_wqe,
		.log_stride_bytes = shape->log_stride_bytes,
		.id = (uint16_t)(position >> shape->log_strides),
		.id_bits = (uint16_t)((UINT32_C(1) << shape->log_wqes) - 1),
		.link = drain->link,
		.direction = drain->direction,
		/*
		 * After a full batch more CQEs are surely waiting. Otherwise a prefetch would take
		 * the cache lines that the card is about to write.
		 */
		.prefetch_cqes = count == BATCH_MAX ? 2 * BATCH_MAX : 0,
	};

	count = cqes_decode(&cursor, cqe_at(drain, drain->cqes_read), count, packets);
	drain->strides_read += cursor.stride - first;
	drain->cqes_read += count;
	if (UNLIKELY(cursor.dropped))
		counter_add(&drain->dropped, cursor.dropped);
	return count;
}

/* After these the queue has stopped (DPDK mlx5_rx.c:mlx5_rx_err_handle). */
static bool syndrome_stops_queue(uint8_t syndrome)
{
	return syndrome == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR ||
	       syndrome == MLX5_CQE_SYNDROME_LOCAL_PROT_ERR ||
	       syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
}

/*
 * Steps over an error that spoiled one frame. Such a CQE has a count of strides as a packet's has,
 * which is how Linux reads it (en_rx.c:mlx5e_handle_rx_cqe_mpwrq).
 */
static int pass_error(struct drain *drain, const struct mlx5_cqe64 *cqe, struct error *err)
{
	const struct mlx5_err_cqe *error = (const void *)cqe;
	uint32_t strides = COUNT_STRIDES(be32toh(cqe->byte_cnt));

	if (syndrome_stops_queue(error->syndrome) || strides > strides_left_in_wqe(drain)) {
		drain->needs_reset = true;
		return fail(
			err, 0, RESTART,
			"the adapter reports a receive error: syndrome %#x, vendor syndrome %#x",
			error->syndrome, error->vendor_err_synd);
	}
	drain->strides_read += strides;
	drain->fillers_read++;
	counter_add(&drain->spoiled, 1);
	drain->after_error = ++drain->cqes_read;
	return 1;
}

/* For a CQE that is ours and that decode_packets() refused: a filler, an error or nonsense. */
static int read_odd_cqe(struct drain *drain, struct error *err)
{
	const struct mlx5_cqe64 *cqe = cqe_at(drain, drain->cqes_read);
	uint32_t word = be32toh(cqe->byte_cnt);

	/* A filler uses up the tail of a WQE that the next frame did not fit. Neither Linux nor
	 * DPDK trusts anything in it but its strides; XLIO also takes its drop count. */
	if ((cqe->op_own & OPCODE_AND_FORMAT) == PLAIN_RECEIVE && word & COUNT_FILLER &&
	    COUNT_STRIDES(word) - 1 < strides_left_in_wqe(drain)) {
		counter_add(&drain->dropped, be32toh(cqe->sop_drop_qpn) >> DROP_COUNT_SHIFT);
		drain->strides_read += COUNT_STRIDES(word);
		drain->fillers_read++;
		drain->cqes_read++;
		return 1;
	}
	if (cqe->op_own >> OPCODE_SHIFT == MLX5_CQE_RESP_ERR)
		return pass_error(drain, cqe, err);
	/*
	 * Right after an error, the likely cause is that its count of strides was wrong. A reset
	 * brings us and the card back in step.
	 */
	drain->needs_reset = drain->after_error && drain->after_error == drain->cqes_read;
	return fail(err, 0, RESTART,
		    "the adapter's completion makes no sense after %" PRIu64
		    " strides: op_own %#x, byte_cnt %#x, wqe_id %u, wqe_counter %u",
		    drain->strides_read, cqe->op_own, be32toh(cqe->byte_cnt), be16toh(cqe->wqe_id),
		    be16toh(cqe->wqe_counter));
}

/*
 * Converts one timestamp in full. A new scale may put a tick slightly before the old one did, so
 * the result is held at the last one unless the ticks went back too, or a clock was stepped.
 */
static inline uint64_t stamp(struct drain *drain, const struct tick_scale *scale, uint64_t ticks)
{
	uint64_t time_ns = tick_scale_apply(scale, ticks);

	if (UNLIKELY(time_ns < drain->last_time_ns) && scale->steps == drain->last_steps &&
	    tick_scale_span(scale, drain->last_ticks, ticks) >= 0)
		time_ns = drain->last_time_ns;
	drain->last_ticks = ticks;
	drain->last_time_ns = time_ns;
	drain->last_steps = scale->steps;
	return time_ns;
}

/*
 * Replaces the card's timestamps by nanoseconds. They are ticks, or else seconds in the high half
 * and nanoseconds in the low (Linux hw/mlx5/qp.c:get_ts_format, lib/clock.h). The full conversion
 * takes 128-bit arithmetic, so only the first packet gets it. Those close behind it cost one 64-bit
 * multiplication each, along a straight line from there.
 */
static inline void stamp_packets(struct drain *drain, const struct tick_scale *scale,
				 struct packet *packet, const struct packet *end)
{
	while (packet < end) {
		uint64_t anchor = packet->time_ns, ticks = anchor, last_span = 0, last_ns;
		struct tick_line line;

		if (drain->stamps_are_split)
			ticks = (anchor >> 32) * NS_PER_S + (uint32_t)anchor;
		line = tick_scale_line(scale, ticks);
		last_ns = packet->time_ns = stamp(drain, scale, ticks);
#pragma GCC unroll 4
		for (packet++; packet < end; packet++) {
			uint64_t span = packet->time_ns - anchor,
				 time_ns = tick_line_apply(&line, span);

			if (UNLIKELY(span >= line.span_limit || time_ns < last_ns))
				break;
			last_ns = packet->time_ns = time_ns;
			last_span = span;
		}
		drain->last_ticks = ticks + last_span;
		drain->last_time_ns = last_ns;
	}
}

int drain_read(struct drain *restrict drain, const struct tick_scale *restrict scale,
	       struct batch *restrict batch, struct error *err)
{
	/*
	 * Ownership of the whole batch comes first, so that one barrier serves it. Without the
	 * barrier the processor could read a CQE's fields, or its frame, before the card had
	 * written them.
	 */
	bool ready = drain_ready(drain);
	unsigned count = ready ? count_received(drain) : 0;

	barrier_after_ownership();
	batch->count = count = decode_packets(drain, count, batch->packets);
	if (!count)
		return ready ? read_odd_cqe(drain, err) : 0;
	/* In a flood the next batch lies about as far on again, and the worker can prefetch it. */
	if (count == BATCH_MAX)
		batch->ahead_bytes =
			2 * (uint32_t)(batch->packets[BATCH_MAX / 2].data - batch->packets[0].data);
	stamp_packets(drain, scale, batch->packets, batch->packets + count);
	return (int)count;
}

void drain_release(struct drain *drain)
{
	/* The card may always have a whole ring's worth of WQEs beyond the last finished one. */
	uint64_t wqes_finished = drain->strides_read >> drain->shape.log_strides;
	uint64_t wqes_posted = wqes_finished + (UINT64_C(1) << drain->shape.log_wqes);

	/* Before the card can reuse a CQE, which drain_count_delivered() relies on. */
	atomic_store_explicit(&drain->cqes_released, drain->cqes_read, memory_order_release);
	atomic_store_explicit(&drain->fillers_released, drain->fillers_read, memory_order_release);

	/*
	 * The CQ's record goes first. If strides came back before their CQEs did, the card could
	 * overrun the CQ (DPDK mlx5_rx.c:mlx5_rx_burst_mprq).
	 */
	barrier_before_record();
	__atomic_store_n(drain->cq_record, htobe32(drain->cqes_read & CQ_COUNTER_MASK),
			 __ATOMIC_RELEASE);
	/* A WQE never changes, so counting it again posts it again. */
	barrier_before_record();
	__atomic_store_n(drain->rq_record, htobe32(wqes_posted & RQ_COUNTER_MASK),
			 __ATOMIC_RELEASE);
}

void drain_restart(struct drain *drain)
{
	for (; drain_ready(drain); drain->cqes_read++)
		drain->fillers_read++;
	drain->strides_read = 0;
	drain->needs_reset = false;
}

uint64_t drain_count_released(const struct drain *drain)
{
	uint64_t fillers = atomic_load(&drain->fillers_released);

	return atomic_load(&drain->cqes_released) - fillers;
}

/*
 * The card writes CQEs in order, so a binary search of the lap ahead of the reader finds the first
 * that it has yet to write. Unread fillers are counted as packets, which is why this may be too
 * high.
 */
uint64_t drain_count_delivered(const struct drain *drain)
{
	uint64_t fillers = atomic_load(&drain->fillers_released);
	uint64_t low = atomic_load(&drain->cqes_released);
	uint64_t high = low + ring_shape_strides(&drain->shape);

	while (low < high) {
		uint64_t middle = low + (high - low) / 2;

		/* The reader may have passed it meanwhile, and the card written over it. */
		if (cqe_is_ours(drain, middle) || middle < atomic_load(&drain->cqes_released))
			low = middle + 1;
		else
			high = middle;
	}
	return low - fillers;
}
