/*
 * Tells a command line whose filter matched nothing that its source is mostly tunnels. It samples
 * only until the first match. For the control thread; a replay's worker calls its router.
 */
#ifndef RCAP_ENGINE_TUNNEL_HINT_H
#define RCAP_ENGINE_TUNNEL_HINT_H

#include "engine/input/tunnel_sample.h"
#include "engine/rules_setup.h"

/* Starts as all zeroes. */
struct tunnel_hint {
	struct router router, *next;
	bool is_wanted;
	struct tunnel_sample samples[SOURCES_MAX]; /* by interface; in a replay, the first */
};

/* Before privileges are dropped. Returns the router that the workers are to use. */
struct router *tunnel_hint_start(struct tunnel_hint *hint, const struct daemon_config *config,
				 const struct session *session, struct router *router);
/* Every SERVICE_PERIOD_MS. Once the session has ended, it gives the notice if one is due. */
void tunnel_hint_service(struct tunnel_hint *hint, const struct session *session);
void tunnel_hint_destroy(struct tunnel_hint *hint);

#endif
