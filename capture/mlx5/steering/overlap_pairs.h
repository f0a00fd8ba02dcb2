/*
 * Pairs up the two copies of a frame that arrive, with different stamps and perhaps at different
 * workers, while it changes from one way to another. For any thread. It takes a lock, and is asked
 * only about the frames that move, in the moments around a change of steering.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_OVERLAP_PAIRS_H
#define RCAP_CAPTURE_MLX5_STEERING_OVERLAP_PAIRS_H

#include <pthread.h>
#include <stdbool.h>

#include "base/net/packet.h"

enum { PAIR_BUCKETS = 4096, PAIR_BUCKET_COPIES = 15 };

/* Starts zeroed, but for the lock. */
struct overlap_pairs {
	pthread_mutex_t lock;
	struct pair_bucket {
		uint64_t count;
		uint64_t copies[PAIR_BUCKET_COPIES]; /* oldest first, so equal frames pair up in
							order */
	} buckets[PAIR_BUCKETS];
};

/*
 * Whether to keep this copy. If its twin has come by the other way, the opposite of what that was
 * told. If not, `proposed`, which is remembered while there is room.
 */
bool overlap_pairs_settle(struct overlap_pairs *pairs, const struct packet *packet, bool by_new_way,
			  bool proposed);

#endif
