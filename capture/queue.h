/* One receive queue, used by one worker thread at a time. */
#ifndef RCAP_CAPTURE_QUEUE_H
#define RCAP_CAPTURE_QUEUE_H

#include <stdbool.h>

#include "base/error.h"
#include "base/net/packet.h"

enum receive_result {
	RECEIVE_FAILED = -1, /* the queue is dead, and the error says why */
	RECEIVE_IDLE,	     /* nothing is waiting; the batch is empty */
	RECEIVE_MORE,	     /* call again at once; the batch may be empty all the same */
	RECEIVE_ENDED,	     /* a file's end, or a stopped source fully drained; empty batch */
};

struct queue {
	const struct queue_ops *ops;
	/* How long the queue can go unwatched at full rate. Between bursts a worker naps this long,
	 * which is cheaper than being woken; it calls arm() once a nap has brought nothing. */
	uint64_t nap_ns;
	/* Set by arm(), or 0: something will be due this soon, though the descriptor stays silent.
	 */
	uint64_t sleep_max_ns;
};

struct queue_ops {
	/*
	 * Lends packets until release(). Never blocks. Always sets the horizon, with no safety
	 * margin (the merge adds one): about the last stamp while busy, and when idle the time
	 * read just before looking.
	 */
	enum receive_result (*receive)(struct queue *queue, struct batch *batch, struct error *err);
	/* Hands the last batch's buffers back. Follows every RECEIVE_MORE. */
	void (*release)(struct queue *queue);
	/* Returns a descriptor that becomes readable when packets arrive, or -1 if some already
	 * have. Also clears whatever made it readable the last time. */
	int (*arm)(struct queue *queue);
};

#endif
