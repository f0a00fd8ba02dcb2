/* The command line's capture: a session with one filter and one output. For the control thread. */
#ifndef RCAP_ENGINE_CAPTURE_H
#define RCAP_ENGINE_CAPTURE_H

#include "engine/session.h"

/* Everything it points to must outlive the capture. */
struct capture_config {
	struct session_config session;
	const char *filter;
	bool literal_vlan;
	struct output_config output; /* the capture completes its format */
	bool pcapng;
};

struct capture;

/* Checks all that can be checked, and touches no output. May block on an input pipe. */
struct capture *capture_prepare(const struct capture_config *config, struct error *err);
void capture_free(struct capture *capture);

struct session *capture_session(struct capture *capture);
/* As session_start(). */
int capture_start(struct capture *capture, struct error *err);

#endif
