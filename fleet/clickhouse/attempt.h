/* Runs the requests of a call, until they succeed or there is no hope that they will. */
#ifndef RCAP_FLEET_CLICKHOUSE_ATTEMPT_H
#define RCAP_FLEET_CLICKHOUSE_ATTEMPT_H

#include "fleet/clickhouse/connection.h"

/*
 * Makes sure of the tables, and calls `attempt`. It does both again while the last request failed
 * in a way that may pass. An attempt that must not be repeated clears `may_recover`.
 */
int clickhouse_try(struct clickhouse *db,
		   int (*attempt)(struct clickhouse *db, void *context, struct error *err),
		   void *context, struct error *err);

#endif
