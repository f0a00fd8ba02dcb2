/*
 * Follows a recording, and ships its closed files: flow records to ClickHouse, and captures to the
 * store. It keeps no state of its own, since the tables say what has been shipped. So it may be
 * killed at any moment, and only reads the recording. For the thread that started it.
 */
#ifndef RCAP_FLEET_SHIP_SHIPPER_H
#define RCAP_FLEET_SHIP_SHIPPER_H

#include "engine/process/thread.h"
#include "fleet/ship/follower.h"
#include "fleet/ship/reporter.h"

/* The caller owns it, and may read `state`. */
struct shipper {
	struct ship_state state;
	struct follower *followers[SHIP_KINDS];
	struct ship_reporter reporter;
	struct thread threads[THREAD_OWNER];
};

/* After http_start(). Borrows the configuration's strings. Finish it even after a failure. */
int shipper_start(struct shipper *shipper, const struct ship_config *config, struct error *err);
/* Returns early when something has happened, and false once it has ended or been told to stop. */
bool shipper_wait(struct shipper *shipper, uint64_t wait_ns);
/* A signal handler may call it. */
void shipper_stop(struct shipper *shipper);
/* Whether no thread hangs. A server that is down or slow does not count. */
bool shipper_is_alive(const struct shipper *shipper);
/* Cancels all requests. Fails if ClickHouse refused it from the start. `state` stays readable. */
int shipper_finish(struct shipper *shipper, struct error *err);

#endif
