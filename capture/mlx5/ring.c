/*
 * Sets up the rings through libibverbs and libmlx5, and then takes their memory over, because the
 * libraries cannot drive a striding queue: ibv_post_wq_recv() writes the wrong layout (libmlx5
 * qp.c:mlx5_post_wq_recv), and ibv_poll_cq() assumes one CQE for each WQE (cq.c:handle_responder).
 *
 *	pin_buffer()	1. register the buffer, once for all rings
 *	create_cq()	2. a CQ with an entry for every stride, and a channel to sleep on
 *	create_wq()	3. the striding queue, moved to its ready state
 *	take_over()	4. map both, write the WQEs, and post them all
 *
 * No frame arrives until rss.c has put the queues in a table and a flow rule points at that.
 */
#include "capture/mlx5/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/memory.h"
#include "capture/mlx5/bus/settings.h"
#include "capture/mlx5/receiver.h"
#include "capture/mlx5/shape.h"

#define RAISE_MEMLOCK \
	"raise the limit (ulimit -l, or LimitMEMLOCK= in a unit), grant CAP_IPC_LOCK, or lower -B"
#define SMALLER_BUFFER "use a smaller buffer (-B)"

enum { VAIN_RESETS_MAX = 3 };

struct ring {
	struct mlx5_receiver receiver;
	struct ibv_cq *cq;
	struct ibv_wq *wq;
	uint64_t packets_at_reset;
	unsigned vain_resets; /* resets in a row that no packet has followed */
	bool is_past_mending; /* so its last stop is an outage of the source */
};

struct mlx5_rings {
	struct mlx5_device *device;
	struct mlx5_rings_config config;
	uint8_t *buffer;
	size_t buffer_bytes; /* without the slack */
	struct ibv_mr *mr;
	struct ring each[];
};

size_t locked_memory_allowed(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) ? 0 : (size_t)limit.rlim_cur;
}

/*
 * For the verbs that pin memory. They need no CAP_NET_RAW, so their EPERM means a locked-memory
 * limit of 0, and ENOMEM may mean one that is too low (Linux core/umem.c:ib_umem_get).
 */
static int fail_pinning(const struct mlx5_rings *rings, int code, const char *action,
			struct error *err)
{
	size_t needed = rings->config.count * ring_shape_locked_bytes(&rings->config.shape);
	size_t allowed = locked_memory_allowed();
	const char *name = rings->device->port.device;

	if (code != ENOMEM && code != EPERM)
		return mlx5_device_fail(rings->device, code, action, err);
	if (needed <= allowed)
		return fail(err, code, SMALLER_BUFFER, "cannot %s on %s", action, name);
	return fail(
		err, ENOMEM, RAISE_MEMLOCK,
		"the rings of %s need %zu bytes of locked memory, and RLIMIT_MEMLOCK allows %zu",
		name, needed, allowed);
}

/*
 * The card writes by DMA, so the pages must stay in memory. Registering pins them, and gives the
 * key (lkey) by which a WQE refers to them. With relaxed ordering the frames' writes may pass
 * each other, but a CQE still follows its frame (ibv_reg_mr(3)). It is ignored where unsupported.
 */
static int pin_buffer(struct mlx5_rings *rings, struct error *err)
{
	unsigned ordering = rings->config.bus.no_relaxed_ordering ? 0 : IBV_ACCESS_RELAXED_ORDERING;

	rings->buffer_bytes = rings->config.count * ring_shape_bytes(&rings->config.shape);
	rings->buffer = memory_map(rings->buffer_bytes + PACKET_SLACK, rings->config.numa_node);
	if (!rings->buffer)
		return fail(err, errno, SMALLER_BUFFER, "cannot allocate %zu KiB for the rings",
			    rings->buffer_bytes / KIB);
	/* Since Linux 5.9 a fork copies pinned pages at once, which would take long. */
	madvise(rings->buffer, ROUND_UP(rings->buffer_bytes + PACKET_SLACK, HUGE_PAGE),
		MADV_DONTFORK);
	rings->mr = ibv_reg_mr(rings->device->pd, rings->buffer, rings->buffer_bytes,
			       IBV_ACCESS_LOCAL_WRITE | ordering);
	return rings->mr ? 0 : fail_pinning(rings, errno, "register the buffer", err);
}

/*
 * Every CQE uses up at least one stride, so a CQ with an entry for each stride cannot overrun (DPDK
 * mlx5_rxq.c:mlx5_rxq_cqe_num). An overrun would kill it (ibv_poll_cq(3)). The flags choose what a
 * CQE's timestamp holds (libmlx5 verbs.c:create_cq).
 */
static int create_cq(struct mlx5_rings *rings, unsigned index, struct error *err)
{
	static const uint64_t stamp_flags[] = {
		[STAMPS_TICKS] = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
		[STAMPS_TIME_OF_DAY] = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_context *context = rings->device->context;
	struct ring *ring = &rings->each[index];
	struct ibv_cq_init_attr_ex attr = {
		.cqe = ring_shape_strides(&rings->config.shape) - 1, /* libmlx5 adds one */
		.comp_vector = index % (unsigned)MAX(context->num_comp_vectors, 1),
		.wc_flags = stamp_flags[rings->config.timebase->stamps],
	};
	/*
	 * Stated, or MLX5_CQE_SIZE in the environment would decide (libmlx5 verbs.c:get_cqe_size).
	 */
	struct mlx5dv_cq_init_attr direct = {
		.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
		.cqe_size = sizeof(struct mlx5_cqe64),
	};
	struct memory_policy policy;
	struct ibv_cq_ex *cq;

	if (rings->config.bus.cqe_compression) {
		direct.comp_mask |= MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE;
		direct.cqe_comp_res_format = MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX;
	}
	attr.channel = ring->receiver.channel = ibv_create_comp_channel(context);
	if (!attr.channel)
		return mlx5_device_fail(rings->device, errno, "create a completion channel", err);
	if (mlx5_device_unblock(rings->device, attr.channel->fd, err))
		return -1;
	/* libmlx5 allocates the CQ and writes to all of it (cq.c:mlx5_alloc_cq_buf). */
	policy = memory_prefer_node(rings->config.numa_node);
	cq = mlx5dv_create_cq(context, &attr, &direct);
	memory_restore_policy(&policy);
	if (!cq)
		return fail_pinning(rings, errno, "create a completion queue", err);
	ring->cq = ibv_cq_ex_to_cq(cq);
	return 0;
}

static int set_state(const struct ring *ring, enum ibv_wq_state state)
{
	struct ibv_wq_attr attr = { .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state };

	return ibv_modify_wq(ring->wq, &attr);
}

/*
 * In an ordinary queue each frame takes a whole WQE, sized for the largest frame. In a striding one
 * a WQE is a long row of small strides, and a frame takes only as many as it needs.
 */
static int create_wq(struct mlx5_rings *rings, unsigned index, struct error *err)
{
	const struct ring_shape *shape = &rings->config.shape;
	struct ring *ring = &rings->each[index];
	struct ibv_wq_init_attr attr = {
		.wq_type = IBV_WQT_RQ,
		.max_wr = UINT32_C(1) << shape->log_wqes,
		.max_sge = 1,
		.pd = rings->device->pd,
		.cq = ring->cq,
	};
	struct mlx5dv_wq_init_attr direct = {
		.comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
		.striding_rq_attrs.single_stride_log_num_of_bytes = shape->log_stride_bytes,
		.striding_rq_attrs.single_wqe_log_num_of_strides = shape->log_strides,
	};
	int code;

	/* A whole cache line is written without first being read from memory. */
	if (!rings->config.bus.no_end_padding) {
		attr.comp_mask = IBV_WQ_INIT_ATTR_FLAGS;
		attr.create_flags = IBV_WQ_FLAGS_PCI_WRITE_END_PADDING;
	}
	ring->wq = mlx5dv_create_wq(rings->device->context, &attr, &direct);
	if (!ring->wq)
		return fail_pinning(rings, errno, "create a striding receive queue", err);
	/*
	 * This zeroes the doorbell record (libmlx5 verbs.c:mlx5_modify_wq), so it precedes posting.
	 */
	code = set_state(ring, IBV_WQS_RDY);
	return code ? mlx5_device_fail(rings->device, code, "start a receive queue", err) : 0;
}

/*
 * A striding WQE is an unused link, all zeros, and then one data segment: address, length and key
 * (DPDK mlx5_rx.c:mlx5_rxq_initialize). WQE i points at the i-th part of the buffer for good, so
 * this is the only time that they are written.
 */
static void write_wqes(struct mlx5_mprq_wqe *wqes, const struct drain *drain, uint32_t lkey)
{
	uint32_t wqe_bytes = UINT32_C(1)
			     << (drain->shape.log_strides + drain->shape.log_stride_bytes);

	for (size_t i = 0; i < (size_t)1 << drain->shape.log_wqes; i++) {
		memset(&wqes[i].nseg, 0, sizeof(wqes[i].nseg));
		mlx5dv_set_data_seg(&wqes[i].dseg, wqe_bytes, lkey,
				    (uintptr_t)(drain->buffer + i * wqe_bytes));
	}
}

/* From here on the rings' memory is ours, and the library must not poll or post. */
static int take_over(struct mlx5_rings *rings, unsigned index, struct error *err)
{
	const struct ring_shape *shape = &rings->config.shape;
	struct ring *ring = &rings->each[index];
	struct mlx5_receiver *receiver = &ring->receiver;
	struct mlx5dv_rwq rwq = { 0 };
	struct mlx5dv_obj objects = { .cq = { ring->cq, &receiver->cq },
				      .rwq = { ring->wq, &rwq } };
	int code = mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ | MLX5DV_OBJ_RWQ);

	if (code)
		return mlx5_device_fail(rings->device, code, "map a receive queue", err);
	/* The drain computes every address from the shape, so the library must have kept to it. */
	if (rwq.stride != sizeof(struct mlx5_mprq_wqe) || rwq.wqe_cnt != 1U << shape->log_wqes ||
	    receiver->cq.cqe_cnt != ring_shape_strides(shape))
		return fail(
			err, 0, "unset MLX5_RWQ_SIGNATURE, or " MLX5_USE_KERNEL,
			"libmlx5 made another ring than was asked: %u WQEs of %u bytes, %u CQEs",
			rwq.wqe_cnt, rwq.stride, receiver->cq.cqe_cnt);

	receiver->clock = timebase_clock(rings->config.timebase);
	receiver->drain.stamps_are_split = rings->config.timebase->stamps == STAMPS_TIME_OF_DAY;
	receiver->drain.is_compressed = rings->config.bus.cqe_compression;
	receiver->drain.shape = *shape;
	receiver->drain.buffer = rings->buffer + index * ring_shape_bytes(shape);
	receiver->drain.cqes = receiver->cq.buf;
	receiver->drain.cq_record = receiver->cq.dbrec;
	receiver->drain.rq_record = &rwq.dbrec[MLX5_RCV_DBR];
	receiver->drain.link = rings->config.link;
	receiver->drain.direction = rings->config.direction;
	write_wqes(rwq.buf, &receiver->drain, rings->mr->lkey);
	mlx5_receiver_start(receiver);
	return 0;
}

struct mlx5_rings *mlx5_rings_open(struct mlx5_device *device,
				   const struct mlx5_rings_config *config, struct error *err)
{
	size_t bytes = sizeof(struct mlx5_rings) + config->count * sizeof(struct ring);
	struct mlx5_rings *rings = aligned_alloc(CACHE_LINE, bytes);

	if (!rings) {
		fail(err, errno, NULL, "cannot allocate the rings");
		return NULL;
	}
	memset(rings, 0, bytes);
	rings->device = device;
	rings->config = *config;
	rings->config.bus = bus_settings_allowed(device, config->bus);
	if (pin_buffer(rings, err))
		goto undo;
	for (unsigned i = 0; i < config->count; i++)
		if (create_cq(rings, i, err) || create_wq(rings, i, err) ||
		    take_over(rings, i, err))
			goto undo;
	return rings;
undo:
	mlx5_rings_close(rings);
	return NULL;
}

void mlx5_rings_close(struct mlx5_rings *rings)
{
	if (!rings)
		return;
	for (struct ring *ring = rings->each; ring < rings->each + rings->config.count; ring++) {
		if (ring->wq)
			ibv_destroy_wq(ring->wq);
		if (ring->cq)
			ibv_destroy_cq(ring->cq);
		if (ring->receiver.channel)
			ibv_destroy_comp_channel(ring->receiver.channel);
	}
	/* Last, when the card has no way left to write to it. */
	if (rings->mr)
		ibv_dereg_mr(rings->mr);
	memory_unmap(rings->buffer, rings->buffer_bytes + PACKET_SLACK);
	free(rings);
}

struct queue *mlx5_rings_queue(struct mlx5_rings *rings, unsigned index)
{
	return &rings->each[index].receiver.queue;
}

struct ibv_wq *mlx5_rings_wq(const struct mlx5_rings *rings, unsigned index)
{
	return rings->each[index].wq;
}

static void note_failed(struct mlx5_rings *rings, const struct ibv_wq *wq)
{
	for (unsigned i = 0; i < rings->config.count; i++) {
		enum ring_state going = RING_GOING;

		if (rings->each[i].wq == wq)
			atomic_compare_exchange_strong(&rings->each[i].receiver.state, &going,
						       RING_ASKED_TO_PARK);
	}
}

void mlx5_rings_take_events(struct mlx5_rings *rings, struct mlx5_device *device)
{
	const struct ibv_wq *failed;

	while ((failed = mlx5_device_take_events(device)))
		note_failed(rings, failed);
}

/*
 * Firmware must be told which state the queue is leaving. Linux does not learn that a queue has
 * failed, and would say RDY (core/uverbs_cmd.c:ib_uverbs_ex_modify_wq), so we say ERR, as it does
 * for its own queues (en/reporter_rx.c). If only our reading went wrong, the queue is still in RDY
 * and that is refused.
 */
static int reset_wq(const struct ring *ring)
{
	struct ibv_wq_attr attr = {
		.attr_mask = IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE,
		.wq_state = IBV_WQS_RESET,
		.curr_wq_state = IBV_WQS_ERR,
	};
	int code = ibv_modify_wq(ring->wq, &attr);

	return code == EINVAL ? set_state(ring, IBV_WQS_RESET) : code;
}

/*
 * Reset the queue, skip the CQEs that are left, make it ready and post every WQE again, as DPDK
 * does (mlx5_rx.c:mlx5_rx_err_handle). The worker has parked the ring, so its drain is ours.
 */
static int mend(struct mlx5_rings *rings, struct ring *ring, struct error *err)
{
	struct drain *drain = &ring->receiver.drain;
	uint64_t packets = drain_count_released(drain);
	int code;

	ring->vain_resets = packets == ring->packets_at_reset ? ring->vain_resets + 1 : 0;
	ring->packets_at_reset = packets;
	if (ring->vain_resets > VAIN_RESETS_MAX)
		return fail(err, 0, MLX5_SEE_DMESG, "resets do not mend a queue of %s: %s",
			    rings->device->port.device, ring->receiver.fault.what);
	code = reset_wq(ring);
	if (!code) {
		drain_restart(drain);
		code = set_state(ring, IBV_WQS_RDY);
	}
	if (code)
		return fail(err, code, MLX5_SEE_DMESG, "%s, and %s cannot reset the queue",
			    ring->receiver.fault.what, rings->device->port.device);
	drain_release(drain);
	return 0;
}

int mlx5_rings_mend(struct mlx5_rings *rings, const char *interface,
		    const struct notifier *notifier, struct error *err)
{
	for (unsigned i = 0; i < rings->config.count; i++) {
		struct mlx5_receiver *receiver = &rings->each[i].receiver;

		if (atomic_load(&receiver->state) != RING_PARKED || atomic_load(&receiver->stopped))
			continue;
		if (mend(rings, &rings->each[i], err)) {
			rings->each[i].is_past_mending = true;
			return -1;
		}
		notify(notifier, "%s: %s; queue %u has been reset", interface, receiver->fault.what,
		       i);
		atomic_store(&receiver->state, RING_GOING);
	}
	return 0;
}

void mlx5_rings_stop(struct mlx5_rings *rings)
{
	for (unsigned i = 0; i < rings->config.count; i++)
		atomic_store(&rings->each[i].receiver.stopped, true);
}

uint64_t mlx5_rings_count_received(const struct mlx5_rings *rings)
{
	uint64_t packets = 0;

	for (unsigned i = 0; i < rings->config.count; i++) {
		const struct mlx5_receiver *receiver = &rings->each[i].receiver;

		packets += atomic_load(&receiver->ended) ? drain_count_released(&receiver->drain)
							 : drain_count_delivered(&receiver->drain);
	}
	return packets;
}

struct ring_losses mlx5_rings_count_losses(const struct mlx5_rings *rings, uint64_t *each)
{
	struct ring_losses losses = { .have_ended = true };

	for (unsigned i = 0; i < rings->config.count; i++) {
		const struct mlx5_receiver *receiver = &rings->each[i].receiver;
		bool has_ended = atomic_load(&receiver->ended);
		uint64_t dropped = counter_read(&receiver->drain.dropped);
		uint64_t spoiled = counter_read(&receiver->drain.spoiled);

		each[i] = dropped + spoiled;
		losses.have_ended &= has_ended;
		losses.dropped += dropped;
		losses.spoiled += spoiled;
		losses.misnumbered += counter_read(&receiver->drain.misnumbered);
		losses.compressed += counter_read(&receiver->drain.compressed);
		losses.stops += counter_read(&receiver->stops) - rings->each[i].is_past_mending;
		losses.fills += counter_read(&receiver->fills);
		losses.untold_fills += atomic_load(&receiver->ended_full);
	}
	return losses;
}
