/*
 * Pairs up the two copies of a frame that arrive, with different stamps and perhaps at different
 * workers, while it changes from one way to another. For any thread. It takes a lock, and is asked
 * only about the frames that move, in the moments around a change of steering.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_OVERLAP_PAIRS_H
#define RCAP_CAPTURE_MLX5_STEERING_OVERLAP_PAIRS_H

#include <stdbool.h>

#include "base/net/packet.h"

struct overlap_pairs;

/* NULL if there is no memory. */
struct overlap_pairs *overlap_pairs_new(void);
void overlap_pairs_free(struct overlap_pairs *overlap_pairs);

/*
 * Whether to keep this copy. If its twin has come by the other way, the opposite of what that was
 * told. If not, `proposed`, which is remembered while there is room.
 */
bool overlap_pairs_settle(struct overlap_pairs *overlap_pairs, const struct packet *packet,
			  bool by_new_way, bool proposed);

#endif
