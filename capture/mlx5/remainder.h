/*
 * The mirror tap's packet socket takes what no flow rule sees: sent frames, and fragments. Its
 * filter may pass more, so this queue drops the received frames that a rule delivers.
 */
#ifndef RCAP_CAPTURE_MLX5_REMAINDER_H
#define RCAP_CAPTURE_MLX5_REMAINDER_H

#include <stdatomic.h>

#include "base/match.h"
#include "capture/queue.h"

/* The rules in the adapter. The count is stored last, since workers may be running already. */
struct installed_rules {
	struct match *rules;
	_Atomic size_t count;
};

struct remainder_queue {
	struct queue queue;
	struct queue *socket;
	const struct installed_rules *installed;
};

/* Borrows both. */
void remainder_queue_init(struct remainder_queue *remainder, struct queue *socket,
			  const struct installed_rules *installed);

#endif
