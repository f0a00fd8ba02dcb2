#include "capture/mlx5/receiver.h"

#include <endian.h>

#include "base/clock.h"
#include "capture/mlx5/barrier.h"

enum {
	/* A 100 Gb/s link can use a stride every 6.7 ns, so a nap fills under a third of a ring. */
	NAP_NS_PER_STRIDE = 2,
	NAP_MIN_NS = 20000,
	NAP_MAX_NS = 1000000,
};

/* The second word of a CQ's doorbell record (libmlx5 cq.c:mlx5_arm_cq). */
enum { ARM_RECORD = 1, ARM_SEQUENCE_MASK = 3, ARM_SEQUENCE_SHIFT = 28, ARM_INDEX_MASK = 0xffffff };

static struct mlx5_receiver *receiver_of(struct queue *queue)
{
	return CONTAINER_OF(queue, struct mlx5_receiver, queue);
}

static void refresh_scale(struct mlx5_receiver *receiver)
{
	if (receiver->clock) {
		card_clock_refresh(receiver->clock, &receiver->scale, &receiver->scale_version);
		return;
	}
	/*
	 * No card clock: a scale with no slope maps every tick to now. Counting a step lets the
	 * stamps follow the host's clock even backwards.
	 */
	receiver->scale.time_ns = clock_utc_ns();
	receiver->scale.steps++;
}

static enum receive_result receiver_end(struct mlx5_receiver *receiver, enum receive_result result)
{
	atomic_store(&receiver->ended, true);
	return result;
}

static void park(struct mlx5_receiver *receiver)
{
	counter_add(&receiver->stops, 1);
	receiver->strides_when_empty = 0; /* a reset starts the count again */
	atomic_store(&receiver->state, RING_PARKED);
}

/*
 * Called when the ring is found empty, to judge whether it can have been full since it last was.
 * That takes a backlog of all its WQEs but one. If the backlog also ends just at the end of a WQE,
 * no later CQE has reported what was dropped. losses.c needs both to say whether its count is
 * exact.
 */
static void note_end_of_backlog(struct mlx5_receiver *receiver)
{
	const struct drain *drain = &receiver->drain;
	uint64_t per_wqe = UINT64_C(1) << drain->shape.log_strides;
	uint64_t backlog = drain->strides_read - receiver->strides_when_empty;
	bool may_have_filled = backlog > ring_shape_strides(&drain->shape) - per_wqe;

	if (!backlog)
		return;
	receiver->strides_when_empty = drain->strides_read;
	counter_add(&receiver->fills, may_have_filled);
	atomic_store_explicit(&receiver->ended_full,
			      may_have_filled && !(drain->strides_read & (per_wqe - 1)),
			      memory_order_relaxed);
}

/* Reports an empty ring, with the present as its watermark. False if a CQE has come meanwhile. */
static bool report_idle(struct mlx5_receiver *receiver, enum ring_state state, struct batch *batch,
			enum receive_result *result)
{
	/*
	 * Read both before the look that finds the ring empty. Otherwise a frame could arrive in
	 * between, and be older than the watermark or be left behind at the end.
	 */
	bool stopped = atomic_load(&receiver->stopped);
	uint64_t now_ns = card_clock_now_ns(receiver->clock);

	if (state != RING_PARKED && drain_ready(&receiver->drain))
		return false;
	if (state != RING_PARKED)
		note_end_of_backlog(receiver);
	if (state == RING_ASKED_TO_PARK) {
		error_set(&receiver->fault, 0, NULL,
			  "the adapter reports that a receive queue failed");
		park(receiver);
	}
	batch->watermark_ns = receiver->watermark_ns = now_ns;
	*result = stopped ? receiver_end(receiver, RECEIVE_ENDED) : RECEIVE_IDLE;
	return true;
}

static enum receive_result receiver_fail(struct mlx5_receiver *receiver, const struct error *err)
{
	if (!receiver->drain.needs_reset)
		return receiver_end(receiver, RECEIVE_FAILED);
	receiver->fault = *err;
	park(receiver);
	return RECEIVE_IDLE;
}

static enum receive_result receiver_receive(struct queue *queue, struct batch *batch,
					    struct error *err)
{
	struct mlx5_receiver *receiver = receiver_of(queue);
	enum ring_state state = atomic_load(&receiver->state);
	enum receive_result result;

	batch->count = 0;
	batch->linktype = LINK_ETHERNET;
	batch->watermark_ns = receiver->watermark_ns;
	if ((state == RING_PARKED || !drain_ready(&receiver->drain)) &&
	    report_idle(receiver, state, batch, &result))
		return result;
	refresh_scale(receiver);
	if (drain_read(&receiver->drain, &receiver->scale, batch, err) < 0)
		return receiver_fail(receiver, err);
	if (batch->count)
		batch->watermark_ns = receiver->watermark_ns =
			batch->packets[batch->count - 1].time_ns;
	return RECEIVE_MORE;
}

static void receiver_release(struct queue *queue)
{
	drain_release(&receiver_of(queue)->drain);
}

/*
 * Asks the card for one event at the next CQE. ibv_req_notify_cq() would arm at the library's
 * consumer index, which we never move, so this does its steps by hand: the request goes into the
 * doorbell record, and then with the CQ's number into the card's register (DPDK
 * mlx5_rxq.c:mlx5_arm_cq). Its sequence number is the count of events received.
 */
static void request_event(struct mlx5_receiver *receiver)
{
	uint32_t request = (receiver->events & ARM_SEQUENCE_MASK) << ARM_SEQUENCE_SHIFT |
			   MLX5_CQ_DB_REQ_NOT | (receiver->drain.cqes_read & ARM_INDEX_MASK);
	uint64_t *doorbell = (uint64_t *)((uint8_t *)receiver->cq.cq_uar + MLX5_CQ_DOORBELL);

	__atomic_store_n(&receiver->cq.dbrec[ARM_RECORD], htobe32(request), __ATOMIC_RELAXED);
	barrier_around_register();
	/* All CQs share the register, so this has to be a single store. */
	__atomic_store_n(doorbell, htobe64((uint64_t)request << 32 | receiver->cq.cqn),
			 __ATOMIC_RELAXED);
	barrier_around_register();
}

static int receiver_arm(struct queue *queue)
{
	struct mlx5_receiver *receiver = receiver_of(queue);
	struct ibv_cq *cq;
	void *context;

	/* One request brings at most one event. */
	if (ibv_get_cq_event(receiver->channel, &cq, &context) == 0) {
		ibv_ack_cq_events(cq, 1);
		receiver->events++;
	}
	if (atomic_load(&receiver->state) == RING_PARKED)
		return atomic_load(&receiver->stopped) ? -1 : receiver->channel->fd;
	request_event(receiver);
	/* Look once more, so as not to sleep on a CQE that came while we were arming. */
	if (drain_ready(&receiver->drain) || atomic_load(&receiver->stopped))
		return -1;
	return receiver->channel->fd;
}

void mlx5_receiver_start(struct mlx5_receiver *receiver)
{
	static const struct queue_ops ops = { receiver_receive, receiver_release, receiver_arm };
	uint64_t nap_ns = (uint64_t)ring_shape_strides(&receiver->drain.shape) * NAP_NS_PER_STRIDE;

	receiver->queue.ops = &ops;
	receiver->queue.nap_ns = MIN(MAX(nap_ns, NAP_MIN_NS), NAP_MAX_NS);
	/* A worker's refresh may meet a change in progress, and must have a scale to keep. */
	refresh_scale(receiver);
	drain_release(&receiver->drain);
}
