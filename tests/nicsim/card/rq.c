#include "tests/nicsim/card/rq.h"

#include <endian.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/nicsim/card/nic.h"
#include "tests/nicsim/state.h"
#include "tests/nicsim/verbs/events.h"

enum { SYNDROME_LENGTH = 1, SYNDROME_OPERATION = 2, SYNDROME_PROTECTION = 4, SYNDROME_FLUSHED = 5 };
enum { NEXT_SEGMENT_BYTES = 16, STAGED_BYTES_MAX = 256 << 10, CACHE_LINE_BYTES = 64 };
enum { L2_OK = 1, L3_OK = 2, L4_OK = 4, L3_IPV6 = 1 << 2, L3_IPV4 = 2 << 2 };
enum { L4_TCP = 1 << 4, L4_UDP = 2 << 4 };

/* What nothing defines is given values that show up any reader who relies on it. */
enum { SLACK_BYTE = 0xa5, PADDING_BYTE = 0x5a, FILLER_LENGTH = 0xffff };

struct data_segment {
	uint32_t byte_count, lkey;
	uint64_t address;
};

void rq_start(struct rq *rq)
{
	rq->number = ++rq->context->nic->last_number;
	TAILQ_INSERT_TAIL(&rq->context->nic->rqs, rq, link);
}

void rq_stop(struct rq *rq)
{
	struct nic *nic = rq->context->nic;

	state_print_queue(journal_next(&nic->old_queues), rq, false);
	TAILQ_REMOVE(&nic->rqs, rq, link);
	free(rq->staged);
}

bool rq_is_working(const struct rq *rq)
{
	return rq->state == RQ_READY && !rq->cq->has_failed && !rq->context->owner_is_gone;
}

static void complete_in_error(struct rq *rq, uint8_t syndrome)
{
	struct cqe *cqe = cq_add(rq->cq, CQE_RECEIVE_ERROR);

	rq->state = RQ_ERROR;
	if (!cqe)
		return;
	cqe->timestamp = htobe64(syndrome);
	cqe->srqn_uidx = htobe32(rq->user_index);
	cqe->sop_drop_qpn = htobe32(rq->number);
	cqe->wqe_counter = htobe16(rq->wqe);
}

/* The WQEs that the card owns, the part-filled one among them. */
static uint64_t wqes_posted(struct rq *rq)
{
	uint32_t counter, ahead;

	if (rq->knows_doorbell)
		return rq->posted - rq->wqe;
	rq->knows_doorbell = true;
	if (!dma_read_doorbell(rq->context, rq->doorbell, &counter)) {
		rq->state = RQ_ERROR;
		return 0;
	}
	ahead = (counter - rq->wqe) & WQE_COUNTER_MASK;
	if (ahead > rq->wqe_count || rq->wqe + ahead < rq->posted) {
		violation(rq->context, "rq_doorbell",
			  "RQ %u: the doorbell %u went backwards or posts more than the ring's %u "
			  "WQEs; the card is at %u",
			  rq->number, counter, rq->wqe_count, (unsigned)rq->wqe & WQE_COUNTER_MASK);
		rq->state = RQ_ERROR;
		return 0;
	}
	rq->posted = rq->wqe + ahead;
	return ahead;
}

static void wqes_flush(struct rq *rq)
{
	for (; wqes_posted(rq); rq->wqe++)
		complete_in_error(rq, SYNDROME_FLUSHED);
	rq->state = RQ_ERROR;
}

void rq_fail(struct rq *rq)
{
	rq->state = RQ_ERROR;
	rq->async_events +=
		events_send_async(rq->context->async_fd, rq->cookie, IBV_EVENT_WQ_FATAL);
}

bool rq_set_state(struct rq *rq, enum rq_state state)
{
	if ((state == RQ_READY && rq->state == RQ_ERROR) ||
	    (state == RQ_ERROR && rq->state == RQ_RESET))
		return false;
	rq->resets += state == RQ_RESET && rq->state != RQ_RESET;
	if (state == RQ_RESET)
		rq->posted = rq->wqe = rq->stride = 0;
	if (state == RQ_ERROR && rq->state == RQ_READY)
		wqes_flush(rq);
	rq->state = state;
	return true;
}

static bool segment_read(struct rq *rq, uint64_t wqe, struct data_segment *segment)
{
	uint64_t at = rq->buffer + ((wqe & (rq->wqe_count - 1)) << rq->log_wqe_bytes);

	if (!dma_read(rq->context, segment, at + (rq->strides ? NEXT_SEGMENT_BYTES : 0),
		      sizeof(*segment), "a WQE"))
		return false;
	*segment = (struct data_segment){ be32toh(segment->byte_count), be32toh(segment->lkey),
					  be64toh(segment->address) };
	return true;
}

/* Why the card may not write through the segment, or NULL. */
static const char *segment_fault(const struct rq *rq, const struct data_segment *segment,
				 const struct mr *mr)
{
	if (!mr)
		return "its lkey names no MR";
	if (mr->pd != rq->pd)
		return "its MR belongs to another PD";
	if (!mr->is_writable)
		return "its MR lacks IBV_ACCESS_LOCAL_WRITE";
	if (segment->address - mr->iova > mr->bytes ||
	    segment->byte_count > mr->bytes - (segment->address - mr->iova))
		return "its buffer lies outside its MR";
	return NULL;
}

static void wqe_refuse(struct rq *rq, uint8_t syndrome, const char *why)
{
	violation(rq->context, "bad_wqe", "RQ %u: WQE %u is unusable: %s", rq->number,
		  (unsigned)rq->wqe & WQE_COUNTER_MASK, why);
	complete_in_error(rq, syndrome);
}

bool rq_load_wqe(struct rq *rq)
{
	struct data_segment segment;
	const struct mr *mr;
	const char *fault;

	if (rq->knows_wqe)
		return true;
	if (!wqes_posted(rq))
		return false;
	if (!segment_read(rq, rq->wqe, &segment)) {
		rq->state = RQ_ERROR;
		return false;
	}
	mr = mr_find(rq->context, segment.lkey);
	fault = segment_fault(rq, &segment, mr);
	if (fault) {
		wqe_refuse(rq, SYNDROME_PROTECTION, fault);
		return false;
	}
	if (segment.byte_count < (uint64_t)rq->strides << rq->log_stride_bytes) {
		wqe_refuse(rq, SYNDROME_LENGTH, "its byte count is less than its strides");
		return false;
	}
	rq->wqe_address = mr->start + (segment.address - mr->iova);
	rq->wqe_bytes = rq->strides ? rq->strides << rq->log_stride_bytes : segment.byte_count;
	rq->is_relaxed = mr->is_relaxed;
	rq->knows_wqe = true;
	return true;
}

static void staged_write(struct rq *rq)
{
	if (rq->staged_bytes && !dma_write(rq->context, rq->staged_address, rq->staged,
					   rq->staged_bytes, "a receive buffer"))
		rq->state = RQ_ERROR;
	rq->staged_bytes = 0;
}

static unsigned strides_needed(const struct rq *rq, unsigned length)
{
	return rq->strides ? ((length - 1) >> rq->log_stride_bytes) + 1 : 0;
}

/* How much is written for a frame. Padding heeds the cache line, and not the end of the buffer. */
static unsigned padded_length(const struct rq *rq, uint64_t address, unsigned length)
{
	return rq->pads_end ? roundup(address + length, CACHE_LINE_BYTES) - address : length;
}

static bool spoils_last_byte(const struct rq *rq)
{
	const int64_t *switches = rq->context->nic->switches;

	return (switches[SW_RELAXED_DATA_LAGS] && rq->is_relaxed) ||
	       (switches[SW_SMALL_STRIDES_CORRUPT] &&
		1 << rq->log_stride_bytes == CACHE_LINE_BYTES);
}

void rq_stage(struct rq *rq, uint32_t stride, const uint8_t *data, unsigned length)
{
	uint64_t address = rq->wqe_address + ((uint64_t)stride << rq->log_stride_bytes);
	size_t padded = padded_length(rq, address, length);
	size_t room = MAX(padded, strides_needed(rq, length) << rq->log_stride_bytes);
	uint8_t *to;

	if (address != rq->staged_address + rq->staged_bytes ||
	    rq->staged_bytes > STAGED_BYTES_MAX) {
		staged_write(rq);
		rq->staged_address = address;
	}
	rq->staged = grow(rq->staged, &rq->staged_capacity, rq->staged_bytes + room, 1);
	to = rq->staged + rq->staged_bytes;
	memcpy(to, data, length);
	memset(to + length, PADDING_BYTE, padded - length);
	memset(to + padded, SLACK_BYTE, room - padded);
	to[length - 1] ^= spoils_last_byte(rq);
	rq->staged_bytes += room;
}

static void wqe_finish(struct rq *rq)
{
	rq->stride = 0;
	rq->wqe++;
	rq->knows_wqe = false;
}

/* The frames that found no WQE since the last CQE, for its one byte. */
static uint32_t drops_tell(struct rq *rq)
{
	const int64_t *switches = rq->context->nic->switches;
	uint64_t drops = rq->drops - rq->drops_told;

	rq->drops_told = rq->drops;
	if (switches[SW_NO_DROP_COUNT])
		return 0;
	return switches[SW_DROP_COUNT_WRAPS] ? (uint8_t)drops : MIN(drops, UINT8_MAX);
}

struct cqe *rq_complete(struct rq *rq, unsigned strides, unsigned length)
{
	const int64_t *switches = rq->context->nic->switches;
	struct cqe *cqe = cq_add(rq->cq, CQE_RECEIVE);
	bool counts_strides = rq->strides && !switches[SW_WRONG_WQE_COUNTER];

	if (cqe) {
		cqe->srqn_uidx = htobe32(rq->user_index);
		cqe->sop_drop_qpn = htobe32(drops_tell(rq) << 24);
		cqe->byte_cnt = htobe32(strides << 16 | length);
		cqe->wqe_id = htobe16(rq->strides ? rq->wqe + switches[SW_WRONG_WQE_ID] : 0);
		cqe->wqe_counter = htobe16(counts_strides ? rq->stride : rq->wqe);
	}
	rq->stride += strides;
	if (rq->stride == rq->strides)
		wqe_finish(rq);
	return cqe;
}

void rq_complete_filler(struct rq *rq)
{
	struct cqe *cqe = rq_complete(rq, rq->strides - rq->stride, FILLER_LENGTH);

	if (!cqe)
		return;
	cqe->byte_cnt |= htobe32(CQE_FILLER);
	rq->fillers++;
}

bool rq_has_room(struct rq *rq, unsigned length, unsigned copies)
{
	unsigned need = strides_needed(rq, length), wqes = copies;

	if (!rq_is_working(rq) || need > rq->strides)
		return true;
	if (need) {
		unsigned here = MIN(copies, (rq->strides - rq->stride) / need);

		wqes = 1 + howmany(copies - here, rq->strides / need);
	}
	return wqes_posted(rq) >= MIN(wqes, rq->wqe_count) || !rq_is_working(rq);
}

/*
 * An empty queue only drops. But WQEs that were written and never posted are a violation, except
 * after a reset, when frames can come between the move to RDY and the doorbell.
 */
static void drop(struct rq *rq)
{
	struct data_segment segment;

	if (!rq->drops && !rq->resets && !rq->posted && rq->strides &&
	    segment_read(rq, 0, &segment) && segment.byte_count)
		violation(rq->context, "no_doorbell",
			  "RQ %u has WQEs but its doorbell is 0; post after the move to RDY, which "
			  "clears it",
			  rq->number);
	rq->drops++;
	rq->context->nic->out_of_buffer += !rq->context->nic->switches[SW_OUT_OF_BUFFER_STUCK];
}

static void cqe_describe(struct cqe *cqe, const struct arrival *arrival)
{
	const struct fields *fields = arrival->fields;

	cqe->sop_drop_qpn |= htobe32(arrival->tag);
	cqe->rss_hash = htobe32(arrival->hash);
	cqe->rss_hash_type = arrival->hash_type;
	cqe->hds_ip_ext = L2_OK;
	if (fields->ip_version) {
		cqe->hds_ip_ext |= L3_OK;
		cqe->l4_hdr_type_etc = fields->ip_version == 4 ? L3_IPV4 : L3_IPV6;
	}
	if (fields->has_ports) {
		cqe->hds_ip_ext |= L4_OK;
		cqe->l4_hdr_type_etc |= fields->protocol == IPPROTO_TCP ? L4_TCP : L4_UDP;
	}
}

/* The frame's CQE, or NULL. */
static struct cqe *frame_place(struct rq *rq, const struct arrival *arrival)
{
	unsigned need = strides_needed(rq, arrival->length), length = arrival->length;
	struct cqe *cqe;

	if (!rq_is_working(rq) || !rq_load_wqe(rq))
		return NULL;
	if (arrival->length > rq->wqe_bytes) {
		wqe_refuse(rq, SYNDROME_LENGTH, "a frame is longer than its whole buffer");
		return NULL;
	}
	if (need > rq->strides - rq->stride) {
		if (rq->context->nic->switches[SW_NO_FILLERS])
			wqe_finish(rq);
		else
			rq_complete_filler(rq);
		if (!rq_load_wqe(rq))
			return NULL;
	}
	rq_stage(rq, rq->stride, arrival->data, arrival->length);
	if (rq->context->nic->switches[SW_PADS_LENGTH])
		length = padded_length(rq, 0, length);
	cqe = rq_complete(rq, need, length);
	if (cqe)
		cqe_describe(cqe, arrival);
	return cqe;
}

/* Returns whether an error was on order that stops the queue, and has now done so. */
static bool fatal_error_strike(struct rq *rq, struct faults *faults)
{
	uint8_t syndrome = faults->syndrome;

	if ((syndrome != SYNDROME_OPERATION && syndrome != SYNDROME_PROTECTION &&
	     syndrome != SYNDROME_FLUSHED) ||
	    !rq_is_working(rq) || !wqes_posted(rq))
		return false;
	faults->syndrome = 0;
	complete_in_error(rq, syndrome);
	wqe_finish(rq);
	wqes_flush(rq);
	return true;
}

void rq_receive(struct rq *rq, const struct arrival *arrival)
{
	struct faults *faults = &rq->context->nic->faults;
	struct cqe *cqe;

	if (fatal_error_strike(rq, faults)) {
		rq->spoiled++;
		return;
	}
	cqe = frame_place(rq, arrival);
	if (cqe && faults_spoil(faults, cqe))
		rq->spoiled++;
	else if (cqe)
		rq->packets++;
	else if (rq_is_working(rq))
		drop(rq);
	else
		rq->discards++;
}

void rq_flush(struct rq *rq)
{
	staged_write(rq);
	rq->knows_doorbell = rq->knows_wqe = false;
}

void rq_check_buffers(struct rq *rq, const struct mr *leaving)
{
	uint64_t end = rq_is_working(rq) ? rq->wqe + wqes_posted(rq) : 0;
	struct data_segment segment;

	for (uint64_t wqe = rq->wqe; wqe < end && segment_read(rq, wqe, &segment); wqe++) {
		const struct mr *mr = mr_find(rq->context, segment.lkey);
		uint8_t byte;

		if (segment_fault(rq, &segment, mr))
			continue;
		if (mr == leaving) {
			violation(rq->context, "memory_deregistered",
				  "an MR was deregistered while a rule still delivers into it, "
				  "through RQ %u",
				  rq->number);
			return;
		}
		if (!dma_read(rq->context, &byte, mr->start + (segment.address - mr->iova), 1,
			      "a receive buffer"))
			return;
	}
}
