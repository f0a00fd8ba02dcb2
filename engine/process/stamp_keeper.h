/*
 * Starts and ends the process that switches a card's timestamps on and back off
 * (capture/stamps/setting.h). It runs as the capture's user with CAP_NET_ADMIN alone, and never
 * sees a packet. For the main thread.
 */
#ifndef RCAP_ENGINE_PROCESS_STAMP_KEEPER_H
#define RCAP_ENGINE_PROCESS_STAMP_KEEPER_H

#include "engine/process/privilege.h"

/* Zeroed while there is none. */
struct stamp_keeper {
	pid_t pid;
	int fd;
};

/* Before privileges are dropped. Without CAP_NET_ADMIN it starts nothing, which is no failure. */
int stamp_keeper_start(struct stamp_keeper *keeper, const char *interface_name,
		       const struct identity *identity, struct error *err);
/* Returns once the setting is as it was. */
void stamp_keeper_end(struct stamp_keeper *keeper);

#endif
