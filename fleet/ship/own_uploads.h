/*
 * Notices a recorder that captures its shipper's uploads. Each file then fills the next, until they
 * have pushed the real recording off the disk. For the thread that ships captures.
 */
#ifndef RCAP_FLEET_SHIP_OWN_UPLOADS_H
#define RCAP_FLEET_SHIP_OWN_UPLOADS_H

#include "fleet/ship/channel.h"

/* Warns, once in a run, if the capture begins with an upload. Call it after the store answered. */
void own_uploads_look_in(struct ship_channel *channel, const char *path);

#endif
