/*
 * A session that rules steer: those of a file, which it can read again without a gap, or the one
 * rule of a command line. Every command that captures goes through here. For the control thread.
 *
 * Where these fail, the reason is in the diagnostics if those hold an error, and otherwise in err.
 */
#ifndef RCAP_ENGINE_DAEMON_H
#define RCAP_ENGINE_DAEMON_H

#include "engine/rules_setup.h"

struct daemon;

/* Checks all that can be checked, and touches no output. May block on an input pipe. */
struct daemon *daemon_prepare(const struct daemon_config *config, struct diagnostics *diagnostics,
			      struct error *err);
void daemon_free(struct daemon *daemon);

struct session *daemon_session(struct daemon *daemon);
/* Those in force, until the next reload. */
const struct rules *daemon_rules(const struct daemon *daemon);

/* As session_start(), session_service() and session_stats(). */
int daemon_start(struct daemon *daemon, struct error *err);
bool daemon_service(struct daemon *daemon);
void daemon_stats(struct daemon *daemon, struct stats *stats);
/* As metrics_text(). */
char *daemon_metrics(struct daemon *daemon);

enum reload_result {
	RELOAD_DONE,
	RELOAD_REFUSED, /* everything is as it was */
	RELOAD_PARTIAL, /* the new rules are in force, but new take and drop rules may not trap */
	RELOAD_FATAL,	/* the new rules are in force, but the capture has failed and is ending */
};

enum reload_result daemon_reload(struct daemon *daemon, struct diagnostics *diagnostics,
				 struct error *err);

#endif
