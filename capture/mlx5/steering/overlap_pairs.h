/*
 * Pairs up the two copies of a frame that arrive while a change of rules moves it from one way to
 * another. They have different timestamps, and may reach different workers. Any thread may call. It
 * is asked only about frames that change their way, and only near the cut. Each bucket has its own
 * lock, so two workers meet only over copies that hash alike.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_OVERLAP_PAIRS_H
#define RCAP_CAPTURE_MLX5_STEERING_OVERLAP_PAIRS_H

#include <pthread.h>
#include <stdbool.h>

#include "base/net/packet.h"

enum { PAIR_BUCKETS = 4096, PAIR_BUCKET_COPIES = 15 };

struct overlap_pairs {
	struct pair_bucket {
		pthread_mutex_t lock;
		uint64_t count;
		/* Oldest first, so that equal frames pair up in order. */
		uint64_t copies[PAIR_BUCKET_COPIES];
	} buckets[PAIR_BUCKETS];
};

/* For the control thread, while no worker has the pairs. */
void overlap_pairs_init(struct overlap_pairs *pairs);
void overlap_pairs_destroy(struct overlap_pairs *pairs);

/*
 * Whether to keep this copy. If the frame has already come by the other way, the answer is the
 * opposite of the one given then. If not, it is `proposed`, which is remembered while there is
 * room.
 */
bool overlap_pairs_settle(struct overlap_pairs *pairs, const struct packet *packet, bool by_new_way,
			  bool proposed);

#endif
