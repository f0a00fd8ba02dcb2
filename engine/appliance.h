/*
 * A session that rules steer: those of a file, which it can read again without a gap, or the one
 * rule of a command line. Every command that captures goes through here. For the control thread.
 *
 * Where these fail, the reason is in the diagnostics if those hold an error, and otherwise in err.
 */
#ifndef RCAP_ENGINE_APPLIANCE_H
#define RCAP_ENGINE_APPLIANCE_H

#include "engine/rules_setup.h"

struct appliance;

/* Checks all that can be checked, and touches no output. May block on an input pipe. */
struct appliance *appliance_prepare(const struct appliance_config *config,
				    struct diagnostics *diagnostics, struct error *err);
void appliance_free(struct appliance *appliance);

struct session *appliance_session(struct appliance *appliance);
/* Those in force, until the next reload. */
const struct rules *appliance_rules(const struct appliance *appliance);

/* As session_start(), session_service() and session_accounts(). */
int appliance_start(struct appliance *appliance, struct error *err);
bool appliance_service(struct appliance *appliance);
void appliance_accounts(struct appliance *appliance, struct accounts *accounts);
/* As metrics_text(). */
char *appliance_metrics(struct appliance *appliance);

enum reload_result {
	RELOAD_DONE,
	RELOAD_REFUSED, /* everything is as it was */
	RELOAD_PARTIAL, /* the new rules are in force, but new take and drop rules may not trap */
	RELOAD_FATAL,	/* the new rules are in force, but the capture has failed and is ending */
};

enum reload_result appliance_reload(struct appliance *appliance, struct diagnostics *diagnostics,
				    struct error *err);

#endif
