/* Receive queues: the striding and the ordinary kind, whether of a WQ or of a plain raw QP. */
#ifndef NICSIM_CARD_RQ_H
#define NICSIM_CARD_RQ_H

#include "tests/nicsim/card/cq.h"
#include "tests/nicsim/card/headers.h"

enum { WQE_COUNTER_MASK = 0xffff, CQE_STRIDES_MAX = 0x3fff };

enum rq_state { RQ_RESET, RQ_READY, RQ_ERROR };

/* A frame on its way into a queue. */
struct arrival {
	const uint8_t *data;
	unsigned length;
	const struct fields *fields;
	uint32_t tag, hash;
	uint8_t hash_type;
};

struct rq {
	TAILQ_ENTRY(rq) link;
	struct context *context;
	const struct object *pd;
	struct cq *cq;
	uint64_t buffer, doorbell;
	uint64_t cookie; /* of a WQ; 0 for a QP's queue */
	unsigned async_events;
	uint32_t number, user_index, wqe_count, log_wqe_bytes;
	uint32_t log_stride_bytes, strides; /* no strides: one frame for each WQE */
	bool pads_end;

	enum rq_state state;
	uint64_t posted, wqe; /* both run free */
	uint32_t stride;

	/* Read afresh in each batch. */
	bool knows_doorbell, knows_wqe;
	uint64_t wqe_address;
	uint32_t wqe_bytes;
	bool is_relaxed; /* its MR has relaxed ordering */

	/* Neighbouring strides are written together. */
	uint8_t *staged;
	size_t staged_bytes, staged_capacity;
	uint64_t staged_address;

	uint64_t drops_told; /* as of the last CQE */
	uint64_t packets, fillers, drops, discards, spoiled, resets;
};

struct wq {
	struct object object;
	struct rq rq;
	enum rq_state last_set; /* the kernel's idea of the state, which no failure changes */
};

/* Joins a filled-in queue to the card, and parts them. */
void rq_start(struct rq *rq);
void rq_stop(struct rq *rq);

/* False if firmware would refuse the transition. */
bool rq_set_state(struct rq *rq, enum rq_state state);

/* Stops a WQ's queue with IBV_EVENT_WQ_FATAL, and no completion. */
void rq_fail(struct rq *rq);

bool rq_is_working(const struct rq *rq);

/* Whether that many such frames would arrive without a drop for want of a WQE. */
bool rq_has_room(struct rq *rq, unsigned length, unsigned copies);

void rq_receive(struct rq *rq, const struct arrival *arrival);

/* Writes out the batch's frames. Comes before their CQEs are published. */
void rq_flush(struct rq *rq);

/* Reports posted buffers that lie in `leaving`, which may be NULL, or are no longer mapped. */
void rq_check_buffers(struct rq *rq, const struct mr *leaving);

/* The steps of rq_receive(). The first is false if no good WQE is posted. */
bool rq_load_wqe(struct rq *rq);
void rq_stage(struct rq *rq, uint32_t stride, const uint8_t *data, unsigned length);
struct cqe *rq_complete(struct rq *rq, unsigned strides, unsigned length);
void rq_complete_filler(struct rq *rq);

#endif
