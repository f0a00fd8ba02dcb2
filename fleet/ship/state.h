/*
 * What the threads of one shipper share: its settings, its counts, and whether the servers answer.
 * Any thread may call.
 */
#ifndef RCAP_FLEET_SHIP_STATE_H
#define RCAP_FLEET_SHIP_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/wakeup.h"
#include "fleet/ship/backlog.h"

struct ship_config {
	char *const *directories;
	unsigned directory_count;
	const char *recorder, *clickhouse;
	const char *store; /* or NULL */
	uint64_t keep_ns;  /* 0 for ever */
	bool once;
	const struct notifier *notifier;
};

/* Each has a thread, so that neither server holds up the other. */
enum ship_kind { SHIP_FLOWS, SHIP_CAPTURES, SHIP_KINDS };
enum ship_server { SERVER_CLICKHOUSE, SERVER_STORE, SERVER_COUNT };
enum server_health { HEALTH_UNKNOWN, HEALTH_UP, HEALTH_DOWN };

/* Since the start, but for the backlog. */
struct ship_counts {
	struct backlog_sums backlog;
	uint64_t files, bytes, records;
	uint64_t damaged_files, lost_files, pruned_files;
	uint64_t expired_files; /* not shipped, since `keep` would prune them */
	bool has_scanned, has_met_files;
	bool has_given_up; /* with `once`, on a server */
};

struct server_state {
	enum server_health health;
	uint64_t failures;
	char error[ERROR_TEXT_MAX]; /* "" while all is well */
};

struct ship_stats {
	struct ship_counts kinds[SHIP_KINDS];
	struct server_state servers[SERVER_COUNT];
	bool is_name_shared;
};

enum { THREAD_REPORTER = SHIP_KINDS, THREAD_OWNER, SHIP_THREADS };

struct ship_state {
	struct ship_config config;
	pthread_mutex_t lock;
	struct ship_stats stats; /* under the lock */

	/* The reporter sets these three. Searches have been told of this much pruning: */
	_Atomic uint64_t prunable_ns;
	atomic_bool lacks_captures; /* the tables are new, and the store may not be */
	_Atomic unsigned table_losses;

	atomic_bool is_stopping;
	atomic_bool has_ended[SHIP_THREADS];
	_Atomic uint64_t alive_ns[SHIP_THREADS];
	struct wakeup wakeups[SHIP_THREADS];
};

struct ship_stats ship_state_read(struct ship_state *state);
void ship_state_publish(struct ship_state *state, enum ship_kind kind,
			const struct ship_counts *counts);
void ship_state_wake(struct ship_state *state);

enum server_health ship_server_health(struct ship_state *state, enum ship_server server);
/* These tell the user, once for each change. With HEALTH_UNKNOWN, the reporter finds out. */
void ship_server_failed(struct ship_state *state, enum ship_server server,
			enum server_health health, const struct error *err);
void ship_server_answered(struct ship_state *state, enum ship_server server);

/* A warning with the error's cause and remedy, and then what follows from it. */
void ship_warn(const struct ship_config *config, const struct error *err, const char *consequence);
/* What ends before this is past `keep`. */
uint64_t ship_expiry_ns(const struct ship_config *config);

#endif
