/* Removes what is past `keep` from the tables and the store. For the thread of the channel. */
#ifndef RCAP_FLEET_SHIP_PRUNE_H
#define RCAP_FLEET_SHIP_PRUNE_H

#include "fleet/ship/channel.h"

/*
 * Prunes this recorder's files of the channel's kind that end before that time. Returns 0, -1, or 1
 * if it has stopped after a while to let shipping go on. No row may be waiting in the channel.
 */
int prune_files(struct ship_channel *channel, uint64_t before_ns);

#endif
