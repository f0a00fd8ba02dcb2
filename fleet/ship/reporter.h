/*
 * The thread that tells ClickHouse how the shipper is doing. So it also finds out when that server
 * is back, has lost its tables, or hears from another shipper of this name.
 */
#ifndef RCAP_FLEET_SHIP_REPORTER_H
#define RCAP_FLEET_SHIP_REPORTER_H

#include "fleet/clickhouse/recorders.h"
#include "fleet/ship/state.h"

/* The owner sets the first two, and zeroes the rest. */
struct ship_reporter {
	struct ship_state *state;
	struct clickhouse *db;

	/* The server refused it from the start, as for a wrong password. Read it after the end. */
	bool was_refused;
	struct error refusal;

	struct recorder_report last; /* that arrived; heard_ns is 0 before the first */
	uint64_t instance, sent_ns, rival_ns;
};

/* The body of its thread. It sends a last report at a stop, or once the followers have ended. */
void reporter_run(void *argument);

#endif
