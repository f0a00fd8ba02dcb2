/*
 * One receive queue, as a worker sees every kind of source. The source owns the queue and its
 * buffers, and one worker thread at a time calls it: receive() borrows a batch of packets where
 * they lie, release() returns the buffers, and arm() prepares to sleep.
 */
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
	/*
	 * How long the queue can go unread at full rate. Between bursts a worker sleeps this long,
	 * which is cheaper than being woken. It calls arm() only once such a nap has brought
	 * nothing.
	 */
	uint64_t nap_ns;
	/* Set by arm(), or 0: the worker must look again this soon, even if nothing wakes it. */
	uint64_t sleep_max_ns;
};

struct queue_ops {
	/*
	 * Lends packets until release(). Never blocks. Always sets the batch's watermark, with no
	 * safety margin (the merge adds one): about the last timestamp while busy, and when idle
	 * the time read just before looking.
	 */
	enum receive_result (*receive)(struct queue *queue, struct batch *batch, struct error *err);
	/* Hands the last batch's buffers back. Follows every RECEIVE_MORE. */
	void (*release)(struct queue *queue);
	/* Returns a descriptor that becomes readable when packets arrive, or -1 if some already
	 * have. Also clears whatever made it readable the last time. */
	int (*arm)(struct queue *queue);
};

#endif
