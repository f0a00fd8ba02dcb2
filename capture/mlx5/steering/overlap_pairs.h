/*
 * Pairs up the two copies of a frame that arrive while a change of rules moves it from one way to
 * another. They have different timestamps, and may reach different workers. Any thread may call. It
 * takes a lock, but is asked only about frames that change their way, and only near the cut.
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
 * Whether to keep this copy. If the frame has already come by the other way, the answer is the
 * opposite of the one given then. If not, it is `proposed`, which is remembered while there is
 * room.
 */
bool overlap_pairs_settle(struct overlap_pairs *pairs, const struct packet *packet, bool by_new_way,
			  bool proposed);

#endif
