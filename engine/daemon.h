/*
 * A capture as a whole: a session (sources, workers and outputs) together with the rules that route
 * its packets. The rules are those of a file, which can be reloaded without a gap, or the one rule
 * of a command line. Every command that captures goes through here. For the control thread.
 *
 * A function that takes diagnostics leaves the reason for a failure there if the rules are at
 * fault, and otherwise in err.
 */
#ifndef RCAP_ENGINE_DAEMON_H
#define RCAP_ENGINE_DAEMON_H

#include "engine/rules_setup.h"

struct daemon;

/*
 * Checks all that can be checked, and touches no output. May block on an input pipe. It copies the
 * configuration, but what that points to must outlive the daemon.
 */
struct daemon *daemon_prepare(const struct daemon_config *config, struct diagnostics *diagnostics,
			      struct error *err);
void daemon_free(struct daemon *daemon);

struct session *daemon_session(struct daemon *daemon);
/* The rules in force. A reload frees them. */
const struct rules *daemon_rules(const struct daemon *daemon);

/* As session_start(), session_service() and session_stats(). */
int daemon_start(struct daemon *daemon, struct error *err);
bool daemon_service(struct daemon *daemon);
void daemon_stats(struct daemon *daemon, struct stats *stats);
/* The statistics as Prometheus text, for the caller to free; or NULL. Needs a rules file. */
char *daemon_metrics(struct daemon *daemon);

enum reload_result {
	RELOAD_DONE,
	RELOAD_REFUSED, /* everything is as it was */
	RELOAD_PARTIAL, /* the new rules are in force, but new take and drop rules may only copy */
	RELOAD_FATAL,	/* the new rules are in force, but the capture has failed and is ending */
};

/* Reads the rules file again. It blocks the control thread, while the workers go on. */
enum reload_result daemon_reload(struct daemon *daemon, struct diagnostics *diagnostics,
				 struct error *err);

/* Fires the trigger output of this name now. */
int daemon_trigger(struct daemon *daemon, const char *name, struct error *err);

#endif
