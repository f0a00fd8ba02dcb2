#include "tests/nicsim/card/cq.h"

#include <endian.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/param.h>

#include "tests/nicsim/card/blocks.h"
#include "tests/nicsim/card/nic.h"
#include "tests/nicsim/verbs/events.h"

_Static_assert(sizeof(struct cqe) == 64, "a CQE has 64 bytes");

enum { ARM_RECORD_OFFSET = 4, ARM_SEQUENCE_SHIFT = 28, ARM_SOLICITED_ONLY = 1 << 24 };

/* Put in a new CQ's arm record, because a first arming writes all zeroes. */
static const uint32_t never_armed = UINT32_MAX;

static void cq_release(struct object *object)
{
	struct cq *cq = (struct cq *)object;

	TAILQ_REMOVE(&object->context->nic->cqs, cq, link);
	free(cq->pending);
}

void cq_start(struct cq *cq)
{
	struct context *context = cq->object.context;

	cq->number = ++context->nic->last_number;
	cq->object.release = cq_release;
	TAILQ_INSERT_TAIL(&context->nic->cqs, cq, link);
	dma_write(context, cq->object.doorbell + ARM_RECORD_OFFSET, &never_armed,
		  sizeof(never_armed), "a doorbell");
}

void cq_fail(struct cq *cq)
{
	cq->has_failed = true;
	cq->async_events +=
		events_send_async(cq->object.context->async_fd, cq->cookie, IBV_EVENT_CQ_ERR);
}

uint64_t cq_count_unread(struct cq *cq)
{
	uint64_t shown = cq->produced - cq->pending_count;
	uint32_t index, advance;

	if (cq->has_failed || !dma_read_doorbell(cq->object.context, cq->object.doorbell, &index))
		return cq->produced - cq->consumed;
	advance = (index - cq->consumed) & CQ_INDEX_MASK;
	if (advance <= shown - cq->consumed) {
		cq->consumed += advance;
	} else {
		violation(cq->object.context, "cq_index",
			  "CQ %u: the consumer index %u went backwards or past the producer's, %u",
			  cq->number, index & CQ_INDEX_MASK, (unsigned)shown & CQ_INDEX_MASK);
		cq_fail(cq);
	}
	return cq->produced - cq->consumed;
}

static void cq_overrun(struct cq *cq)
{
	if (!cq->has_overrun)
		violation(cq->object.context, "cq_overrun",
			  "CQ %u overran its %u entries; it needs one for each stride, and its "
			  "index published before each RQ doorbell",
			  cq->number, cq->size);
	cq->has_overrun = true;
	if (!cq->ignores_overrun)
		cq_fail(cq);
}

struct cqe *cq_add(struct cq *cq, unsigned opcode)
{
	struct context *context = cq->object.context;
	struct cqe *cqe;

	if (cq->produced - cq->consumed >= cq->size && cq_count_unread(cq) >= cq->size &&
	    !cq->has_failed && !context->owner_is_gone)
		cq_overrun(cq);
	if (cq->has_failed)
		return NULL;
	if (cq->pending_count == cq->pending_capacity)
		cq->pending = grow(cq->pending, &cq->pending_capacity, cq->pending_count + 1,
				   sizeof(*cqe));
	cqe = &cq->pending[cq->pending_count++];
	*cqe = (struct cqe){ .timestamp = context->nic->batch_frames,
			     .op_own = opcode << 4 | !!(cq->produced & cq->size) };
	cq->produced++;
	return cqe;
}

/*
 * Writes at most a ring of entries. The first one's ownership byte goes last, so a reader that
 * takes entries in order finds all of them at once, and whole.
 */
static bool entries_write(struct cq *cq, uint64_t index, const struct cqe *entries, size_t count)
{
	struct context *context = cq->object.context;
	size_t slot = index & (cq->size - 1), before_end = MIN(count, cq->size - slot);
	uint64_t first = cq->buffer + slot * sizeof(*entries);

	if (count > before_end && !dma_write(context, cq->buffer, entries + before_end,
					     (count - before_end) * sizeof(*entries), "a CQ"))
		return false;
	if (before_end > 1 && !dma_write(context, first + sizeof(*entries), entries + 1,
					 (before_end - 1) * sizeof(*entries), "a CQ"))
		return false;
	if (!dma_write(context, first, entries, offsetof(struct cqe, op_own), "a CQ"))
		return false;
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	return dma_write(context, first + offsetof(struct cqe, op_own), &entries->op_own, 1,
			 "a CQ");
}

static void entries_stamp(struct cq *cq, const struct stamping *stamping)
{
	const struct nic *nic = cq->object.context->nic;
	bool is_real_time = cq->wants_real_time || nic->switches[SW_NO_FREE_RUNNING] ||
			    nic->switches[SW_REAL_TIME_STAMPS];
	uint64_t first_ns =
		is_real_time ? clock_ticks_to_ns(&nic->clock, stamping->first_ticks) : 0;

	for (struct cqe *cqe = cq->pending; cqe < cq->pending + cq->pending_count; cqe++) {
		uint64_t ticks, stamp;

		if (cqe->op_own >> 4 == CQE_RECEIVE_ERROR)
			continue;
		ticks = MIN(cqe->timestamp * stamping->gap_microticks / 1000000,
			    stamping->last_ticks - stamping->first_ticks);
		stamp = stamping->first_ticks + ticks;
		if (is_real_time) {
			uint64_t time_ns = first_ns + ticks * 1000000 / nic->clock.khz;

			stamp = time_ns / 1000000000 << 32 | time_ns % 1000000000;
		}
		cqe->timestamp = htobe64(stamp);
	}
}

void cq_publish(struct cq *cq, const struct stamping *stamping)
{
	size_t count = cq->pending_count;

	entries_stamp(cq, stamping);
	for (size_t at = 0; at < count; at += cq->size) {
		uint64_t index = cq->produced - count + at;
		size_t part = MIN(count - at, cq->size);

		if ((cq->compresses && !blocks_compress(cq, index, cq->pending + at, part)) ||
		    !entries_write(cq, index, cq->pending + at, part))
			cq->has_failed = true;
	}
	cq->pending_count = 0;
	cq->is_caught_up = false;
}

/*
 * Arming takes a store to the UAR too. The model sees only the context's latest one, so it can
 * miss the lack of that store only after one for another CQ.
 */
static bool uar_was_rung(const struct cq *cq, uint32_t record)
{
	uint64_t word = context_read_uar(cq->object.context);
	uint32_t number = (uint32_t)word;

	if (number == cq->number)
		return word >> 32 == record;
	return number && number <= cq->object.context->nic->last_number;
}

void cq_notify(struct cq *cq)
{
	uint32_t record;

	if (!cq->channel || cq->is_caught_up || cq->has_failed || !cq->produced ||
	    cq->object.context->nic->switches[SW_ARMING_IGNORED])
		return;
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!dma_read_doorbell(cq->object.context, cq->object.doorbell + ARM_RECORD_OFFSET,
			       &record))
		return;
	/* Armed means that the record carries the sequence number of the next event. */
	if (record == never_armed || record & ARM_SOLICITED_ONLY ||
	    (record >> ARM_SEQUENCE_SHIFT & 3) != (cq->events & 3))
		return;
	if (!((record ^ cq->produced) & CQ_INDEX_MASK))
		cq->is_caught_up = true;
	else if (uar_was_rung(cq, record))
		cq->events += events_send_completion(cq->channel->fd, cq->cookie);
}
