/*
 * Pairs up the two copies of a frame that arrive, with different stamps and perhaps at different
 * workers, while it changes from one way to another. For any thread. It takes a lock, and is asked
 * only about the frames that move, in the moments around a change of steering.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_TWINS_H
#define RCAP_CAPTURE_MLX5_STEERING_TWINS_H

#include <stdbool.h>

#include "base/net/packet.h"

struct twins;

/* NULL if there is no memory. */
struct twins *twins_new(void);
void twins_free(struct twins *twins);

/*
 * Whether to keep this copy. If its twin has come by the other way, the opposite of what that was
 * told. If not, `proposed`, which is remembered while there is room.
 */
bool twins_settle(struct twins *twins, const struct packet *packet, bool by_new_way, bool proposed);

#endif
