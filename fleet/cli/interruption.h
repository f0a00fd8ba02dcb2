/* Ctrl-C, for the commands that read shipped captures. For the main thread. */
#ifndef RCAP_FLEET_CLI_INTERRUPTION_H
#define RCAP_FLEET_CLI_INTERRUPTION_H

#include "cli/main_loop.h"
#include "fleet/http/http.h"

/* The `service` of a main loop, whose worker may be waiting for a store that does not answer. */
static inline void cancel_if_interrupted(struct main_loop *loop)
{
	if (loop->session->interruptions && clock_steady_ns() > loop->interrupted_ns + NS_PER_S)
		http_cancel();
}

#endif
