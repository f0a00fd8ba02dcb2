/* Raw packet QPs: where a rule sends frames. One has a queue of its own, or spreads over WQs. */
#ifndef NICSIM_CARD_QP_H
#define NICSIM_CARD_QP_H

#include "tests/nicsim/card/rq.h"

enum { RSS_KEY_BYTES = 40, RSS_INPUT_MAX = 36 };

enum {
	HASH_IPV4 = MLX5_RX_HASH_SRC_IPV4 | MLX5_RX_HASH_DST_IPV4,
	HASH_IPV6 = MLX5_RX_HASH_SRC_IPV6 | MLX5_RX_HASH_DST_IPV6,
	HASH_TCP = MLX5_RX_HASH_SRC_PORT_TCP | MLX5_RX_HASH_DST_PORT_TCP,
	HASH_UDP = MLX5_RX_HASH_SRC_PORT_UDP | MLX5_RX_HASH_DST_PORT_UDP,
};

struct qp {
	struct object object;
	const struct object *table; /* its `uses` are the WQs; NULL for a plain QP */
	struct rq rq;
	unsigned hash_fields;
	bool hashes_inner; /* and then no outer field, so all else goes to one queue */
	uint32_t byte_hashes[RSS_INPUT_MAX][256];
};

void qp_set_key(struct qp *qp, const uint8_t key[RSS_KEY_BYTES]);

/* Picks the queue, and fills in the arrival's hash. */
struct rq *qp_choose_queue(struct qp *qp, struct arrival *arrival);

bool qp_leads_to(const struct qp *qp, const struct rq *rq);

#endif
