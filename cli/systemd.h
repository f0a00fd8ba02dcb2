/*
 * What `rcap run` tells the service manager: readiness, a status line, and that its workers are
 * alive. With no manager, nothing. For the control thread.
 */
#ifndef RCAP_CLI_SYSTEMD_H
#define RCAP_CLI_SYSTEMD_H

#include "engine/session.h"

/* Starts as all zeroes. */
struct systemd {
	struct session *session; /* NULL with no manager */
	uint64_t status_due_ns, stopping_since_ns;
	bool last_reload_failed;

	/* The watchdog has a thread of its own, so that a long reload does not starve it. */
	struct thread watchdog;
	uint64_t ping_period_ns;
	int dismiss_fd;
};

/* Once the session has started. */
int systemd_begin(struct systemd *systemd, struct session *session, struct error *err);
/* Along with session_service(). */
void systemd_service(struct systemd *systemd);
/* A failure stays in the status line, since a restart would meet the same file. */
void systemd_note_reload(struct systemd *systemd, bool succeeded);
/* Before the session is destroyed. Accepts one that never began. */
void systemd_end(struct systemd *systemd);

#endif
