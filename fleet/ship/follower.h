/* The thread that ships one kind of file: it scans, delivers what waits, and prunes. */
#ifndef RCAP_FLEET_SHIP_FOLLOWER_H
#define RCAP_FLEET_SHIP_FOLLOWER_H

#include "fleet/ship/state.h"

struct follower;

/* Borrows the state. It sends nothing yet. */
struct follower *follower_new(struct ship_state *state, enum ship_kind kind, struct error *err);
/* The body of a follower's thread. It returns at a stop, or with `once` when it can do no more. */
void follower_run(void *argument);
void follower_free(struct follower *follower);

#endif
