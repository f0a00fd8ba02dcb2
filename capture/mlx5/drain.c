/*
 * The hot path of the adapter. For each batch, drain_read() and drain_release() do this:
 *
 *	1. Count the CQEs that the card has finished, by their owner bits.
 *	2. A barrier, so that nothing else in them is read too early.
 *	3. Check each, convert its timestamp, and turn it into a struct packet (cqe.c).
 *	4. When the worker is done with the packets, write the two doorbell records.
 *
 * None of it takes a lock or a system call, or touches a register of the card: the doorbell records
 * are ordinary memory, which the card reads when it needs to.
 */
#include "capture/mlx5/drain.h"

#include <endian.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/vector/prefetch.h"
#include "capture/mlx5/barrier.h"
#include "capture/mlx5/bus/compressed.h"

/* The widths of the two counters (libmlx5 cq.c:update_cons_index, qp.c:mlx5_post_wq_recv). */
enum { CQ_COUNTER_MASK = 0xffffff, RQ_COUNTER_MASK = 0xffff };

/* Each CQE stands for at least a cache line of the buffer too. */
enum { BACKLOG_CQES = BATCH_MAX + PREFETCH_REACH_BYTES / CACHE_LINE, BACKLOG_LOOK_CQES = 2048 };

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

/* Within one lap, the CQEs of packets all have the same opcode, format and owner. */
static inline uint8_t op_own_of_packets(const struct drain *drain)
{
	return PLAIN_RECEIVE | !!(drain->cqes_read & ring_shape_strides(&drain->shape));
}

/* A batch never crosses the end of the CQ. */
static inline unsigned batch_limit(const struct drain *drain)
{
	uint32_t size = ring_shape_strides(&drain->shape);

	return MIN(size - (uint32_t)(drain->cqes_read & (size - 1)), BATCH_MAX);
}

/* How many CQEs in a row are ours and report no error, up to a batch. */
static inline unsigned count_received(const struct drain *drain)
{
	const struct mlx5_cqe64 *cqe = cqe_at(drain, drain->cqes_read);
	uint8_t expected = op_own_of_packets(drain);
	unsigned most = batch_limit(drain), count = 0;

#pragma GCC unroll 8
	for (; count < most; cqe++, count++)
		if ((__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) & ALL_BUT_SOLICITED) !=
		    expected)
			break;
	return count;
}

/*
 * The card writes CQEs in order. So if one far ahead is ours, all before it have been written, and
 * many batches need neither a look at their owners nor a barrier.
 */
static inline void look_for_backlog(struct drain *drain)
{
	uint64_t far = drain->cqes_read + BACKLOG_LOOK_CQES;

	if (BACKLOG_LOOK_CQES < ring_shape_strides(&drain->shape) && cqe_is_ours(drain, far))
		drain->cqes_written = far;
}

/*
 * Takes the place of that look in a compressed CQ, where the owner bits inside a block mean
 * nothing. All that it passes is plain afterwards.
 */
static void expand_blocks(struct drain *drain)
{
	uint64_t index = MAX(drain->cqes_written, drain->cqes_read);
	uint32_t size = ring_shape_strides(&drain->shape);

	while (index < drain->cqes_read + BACKLOG_LOOK_CQES && cqe_is_ours(drain, index)) {
		uint32_t slots = cqe_slots(cqe_at(drain, index), size);

		if (slots > 1) {
			cqe_block_expand(drain->cqes, size, index, slots);
			counter_add(&drain->compressed, slots);
		}
		index += slots;
	}
	drain->cqes_written = index;
}

/* Whether the card is so far ahead that a prefetch cannot take lines that it is about to write. */
static inline bool has_backlog(const struct drain *drain)
{
	return drain->cqes_written >= drain->cqes_read + BACKLOG_CQES;
}

static uint32_t strides_left_in_wqe(const struct drain *drain)
{
	uint32_t per_wqe = UINT32_C(1) << drain->shape.log_strides;

	return per_wqe - (drain->strides_read & (per_wqe - 1));
}

static bool is_at_start_of_wqe(const struct drain *drain)
{
	return strides_left_in_wqe(drain) >> drain->shape.log_strides;
}

/* WQEs lie end to end and fill in order, so the count of strides gives the address. */
static inline struct wqe_cursor cursor_at_next_stride(const struct drain *drain)
{
	const struct ring_shape *shape = &drain->shape;
	uint32_t position = drain->strides_read & (ring_shape_strides(shape) - 1);
	uint32_t per_wqe = UINT32_C(1) << shape->log_strides, first = position & (per_wqe - 1);

	return (struct wqe_cursor){
		.buffer = drain->buffer + ((size_t)(position - first) << shape->log_stride_bytes),
		.stride = first,
		.strides = per_wqe,
		.log_stride_bytes = shape->log_stride_bytes,
		.id = (uint16_t)(position >> shape->log_strides),
		.id_bits = (uint16_t)((UINT32_C(1) << shape->log_wqes) - 1),
		.link = drain->link,
		.direction = drain->direction,
		.op_own = op_own_of_packets(drain),
		.has_backlog = has_backlog(drain),
	};
}

/*
 * A stamp is in ticks, or else has seconds in the high half and nanoseconds in the low (Linux
 * hw/mlx5/qp.c:get_ts_format, lib/clock.h).
 */
static inline uint64_t ticks_of(const struct drain *drain, uint64_t stamp)
{
	return drain->stamps_are_split ? (stamp >> 32) * NS_PER_S + (uint32_t)stamp : stamp;
}

/*
 * The full conversion of a stamp takes 128-bit arithmetic, so only one CQE gets it. Those close
 * behind it cost a multiplication each, along a straight line from there.
 *
 * A new scale may put a tick slightly before the old one did. Time is then held where it was,
 * unless the ticks went back too, or a clock was stepped.
 */
static inline struct tick_line line_from(const struct drain *drain, const struct tick_scale *scale,
					 uint64_t ticks)
{
	struct tick_line line = tick_scale_line(scale, ticks);

	if (UNLIKELY(line.time_ns < drain->last_time_ns) && scale->steps == drain->last_steps &&
	    tick_scale_span(scale, drain->last_ticks, ticks) >= 0)
		line = (struct tick_line){ .time_ns = drain->last_time_ns };
	line.span_limit = MAX(line.span_limit, 1);
	return line;
}

/*
 * Decodes up to `count` CQEs along one line, advances past those that were sound, and counts them.
 */
static inline unsigned decode_packets(struct drain *drain, const struct tick_scale *scale,
				      unsigned count, struct batch *batch)
{
	const struct mlx5_cqe64 *cqes = cqe_at(drain, drain->cqes_read);
	struct wqe_cursor cursor = cursor_at_next_stride(drain);
	uint32_t first = cursor.stride;
	uint64_t ticks;

	cursor.anchor = be64toh(cqes->timestamp);
	ticks = ticks_of(drain, cursor.anchor);
	cursor.line = line_from(drain, scale, ticks);
	count = cqes_decode(isa_best(), &cursor, cqes, count, batch->packets + batch->count);
	if (!count)
		return 0;
	batch->count += count;
	drain->cqes_read += count;
	drain->strides_read += cursor.stride - first;
	drain->last_ticks = ticks + cursor.last_span;
	drain->last_time_ns = batch->packets[batch->count - 1].time_ns;
	drain->last_steps = scale->steps;
	if (UNLIKELY(cursor.dropped | cursor.misnumbered)) {
		counter_add(&drain->dropped, cursor.dropped);
		counter_add(&drain->misnumbered, cursor.misnumbered);
	}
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

int drain_read(struct drain *restrict drain, const struct tick_scale *restrict scale,
	       struct batch *restrict batch, struct error *err)
{
	unsigned count = batch_limit(drain);

	batch->count = 0;
	if (!has_backlog(drain)) {
		if (!drain_ready(drain))
			return 0;
		if (UNLIKELY(drain->is_compressed))
			expand_blocks(drain);
		count = count_received(drain);
		/* Only then, since the look itself takes a line that the card is going to write. */
		if (count == BATCH_MAX && !drain->is_compressed)
			look_for_backlog(drain);
		/*
		 * Without this the processor could read a CQE's fields, or its frame, before the
		 * card had written them.
		 */
		barrier_after_ownership();
	}
	batch->has_backlog = has_backlog(drain);
	while (batch->count < count && decode_packets(drain, scale, count - batch->count, batch) &&
	       !is_at_start_of_wqe(drain))
		;
	return batch->count ? (int)batch->count : read_odd_cqe(drain, err);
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
	for (; drain_ready(drain); drain->cqes_read++) {
		if (drain->is_compressed)
			expand_blocks(drain);
		drain->fillers_read++;
	}
	drain->strides_read = 0;
	drain->needs_reset = false;
}

uint64_t drain_count_released(const struct drain *drain)
{
	uint64_t fillers = atomic_load(&drain->fillers_released);

	return atomic_load(&drain->cqes_released) - fillers;
}

/* The card writes CQEs in order, so a binary search finds the first that it has yet to write. */
static uint64_t search_for_end(const struct drain *drain, uint64_t low, uint64_t high)
{
	while (low < high) {
		uint64_t middle = low + (high - low) / 2;

		/* The reader may have passed it meanwhile, and the card written over it. */
		if (cqe_is_ours(drain, middle) || middle < atomic_load(&drain->cqes_released))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* A search could land inside a block, so in a compressed CQ this goes from title to title. */
static uint64_t walk_to_end(const struct drain *drain, uint64_t index, uint64_t high)
{
	uint32_t size = ring_shape_strides(&drain->shape);

	while (index < high) {
		bool is_ours = cqe_is_ours(drain, index);
		uint32_t slots = is_ours ? cqe_slots(cqe_at(drain, index), size) : 0;
		uint64_t released = atomic_load(&drain->cqes_released);

		/* What was just read may be of the next lap, if the reader has passed it. */
		if (index < released)
			index = released;
		else if (is_ours)
			index += slots;
		else
			break;
	}
	return MIN(index, high);
}

/* Unread fillers are counted as packets, which is why this may be too high. */
uint64_t drain_count_delivered(const struct drain *drain)
{
	uint64_t fillers = atomic_load(&drain->fillers_released);
	uint64_t low = atomic_load(&drain->cqes_released);
	uint64_t high = low + ring_shape_strides(&drain->shape);

	return (drain->is_compressed ? walk_to_end : search_for_end)(drain, low, high) - fillers;
}
