#include "tests/nicsim/host/forward.h"

#include <stdlib.h>
#include <sys/param.h>

/* So many CQEs stay in the cache between being made and being written. */
enum { STEP_CQES = 8192 };

struct forward_plan {
	uint32_t rq_number;
	bool is_made;
	uint64_t wqes, cqes; /* still to go */
	uint32_t cqes_per_wqe_max;
	uint64_t *written; /* for each slot, the buffer that holds the frames already */
};

/* With the EtherType for local experiments, so that a filter on anything real rejects it. */
static const uint8_t frame[ETH_ZLEN] = { 2, 0, 0, 0, 0, 0xfe, 2, 0, 0, 0, 0, 0xff, 0x88, 0xb5 };

bool forward_start(struct forward *forward, struct nic *nic, uint64_t wqes_short,
		   uint64_t cqes_short)
{
	struct rq *rq;

	*forward = (struct forward){ .wqes_short = wqes_short, .cqes_short = cqes_short };
	TAILQ_FOREACH(rq, &nic->rqs, link) {
		if (!rq->strides || !steering_find_feeder(&nic->steering, rq))
			continue;
		forward->plans = grow(forward->plans, &forward->plan_capacity,
				      forward->plan_count + 1, sizeof(*forward->plans));
		forward->plans[forward->plan_count++] = (struct forward_plan){
			.rq_number = rq->number,
			.written = allocate(rq->wqe_count * sizeof(uint64_t)),
		};
	}
	return forward->plan_count;
}

void forward_stop(struct forward *forward)
{
	for (size_t i = 0; i < forward->plan_count; i++)
		free(forward->plans[i].written);
	free(forward->plans);
	*forward = (struct forward){ 0 };
}

/* Where one counter cannot get there without passing the other's wrap, that one goes round. */
static void plan_make(const struct forward *forward, struct forward_plan *plan, const struct rq *rq)
{
	/* At least one frame, and enough of them for the filler's stride count to fit its field. */
	uint64_t fewest = rq->strides > CQE_STRIDES_MAX ? rq->strides - CQE_STRIDES_MAX + 1 : 2;

	plan->wqes = (0 - forward->wqes_short - rq->wqe) & WQE_COUNTER_MASK;
	plan->cqes = (0 - forward->cqes_short - rq->cq->produced) & CQ_INDEX_MASK;
	if (!forward->cqes_short)
		plan->cqes = plan->wqes * fewest;
	for (;;) {
		if (!forward->wqes_short)
			plan->wqes = howmany(plan->cqes, rq->strides);
		if (plan->cqes < plan->wqes * fewest)
			plan->cqes += CQ_INDEX_MASK + 1;
		else if (plan->cqes > plan->wqes * rq->strides)
			plan->wqes += WQE_COUNTER_MASK + 1;
		else
			break;
	}
	plan->cqes_per_wqe_max = plan->wqes ? howmany(plan->cqes, plan->wqes) : 0;
	plan->is_made = true;
}

static void frames_complete(struct rq *rq, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		rq->packets += !!rq_complete(rq, 1, sizeof(frame));
		rq->context->nic->batch_frames++;
	}
}

static void frames_write(struct rq *rq, uint32_t end_stride)
{
	for (uint32_t stride = rq->stride; stride < end_stride; stride++)
		rq_stage(rq, stride, frame, sizeof(frame));
}

static void wqe_fill(struct forward_plan *plan, struct rq *rq)
{
	uint64_t *written = &plan->written[rq->wqe & (rq->wqe_count - 1)];
	uint32_t cqes = plan->cqes / plan->wqes;

	if (*written != rq->wqe_address)
		frames_write(rq, plan->cqes_per_wqe_max);
	*written = rq->wqe_address;
	frames_complete(rq, cqes == rq->strides ? cqes : cqes - 1);
	if (rq->stride)
		rq_complete_filler(rq);
	plan->cqes -= cqes;
	plan->wqes--;
}

static void plan_step(struct forward *forward, struct forward_plan *plan, struct rq *rq,
		      struct flow *feeder)
{
	uint64_t before = rq->packets, frames;

	if (rq->stride && rq_load_wqe(rq)) {
		frames_write(rq, rq->strides);
		frames_complete(rq, rq->strides - rq->stride);
	}
	if (!plan->is_made)
		plan_make(forward, plan, rq);
	while (plan->wqes && rq->cq->pending_count < STEP_CQES && rq_load_wqe(rq))
		wqe_fill(plan, rq);
	/* A rule takes the credit, so that the client's statistics still add up. */
	frames = rq->packets - before;
	forward->frames += frames;
	feeder->hits += frames;
	if (feeder->rule.counters) {
		feeder->rule.counters->values[0] += frames;
		feeder->rule.counters->values[1] += frames * sizeof(frame);
	}
}

static struct rq *rq_find(const struct nic *nic, uint32_t number)
{
	struct rq *rq;

	TAILQ_FOREACH(rq, &nic->rqs, link)
		if (rq->number == number)
			break;
	return rq;
}

enum forward_result forward_step(struct forward *forward, struct nic *nic)
{
	uint64_t before = forward->frames;
	bool is_done = true, has_failed = false;

	for (size_t i = 0; i < forward->plan_count && !has_failed; i++) {
		struct forward_plan *plan = &forward->plans[i];
		struct rq *rq = rq_find(nic, plan->rq_number);
		struct flow *feeder = rq ? steering_find_feeder(&nic->steering, rq) : NULL;

		has_failed = !feeder || !rq_is_working(rq);
		if (has_failed)
			break;
		plan_step(forward, plan, rq, feeder);
		/* The end is an empty ring, so that what a test sends next finds room. */
		is_done &= !plan->wqes && !cq_count_unread(rq->cq);
	}
	nic_flush(nic);
	if (has_failed)
		return FORWARD_FAILED;
	if (is_done)
		return FORWARD_DONE;
	return forward->frames > before ? FORWARD_MOVED : FORWARD_WAITING;
}
