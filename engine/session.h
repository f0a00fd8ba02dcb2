/*
 * Sources, workers and outputs, from start-up to the final statistics: all of a capture but the
 * choice of which packet goes where, which is the router's. For the control thread, which is the
 * main one.
 *
 * Call session_init(), session_prepare(), session_add_output() and session_start(), and then
 * session_wait() and session_service() in turn until it has ended.
 */
#ifndef RCAP_ENGINE_SESSION_H
#define RCAP_ENGINE_SESSION_H

#include "engine/input/sources.h"
#include "engine/output/set.h"

enum precision { PRECISION_DEFAULT, PRECISION_MICRO, PRECISION_NANO };

/* Everything it points to must outlive the session. */
struct session_config {
	struct sources_config sources;
	enum flush_policy flush_policy;
	enum precision precision;
	const char *user;     /* NULL for the default */
	uint64_t duration_ns; /* 0 for no limit */
	const struct notifier *notifier;
};

/* What its outputs, now and later, will ask of a session. */
struct session_needs {
	struct destination destination;
	size_t pool_bytes, pool_bytes_per_worker; /* at least */
	bool hooks;
};

/* A session goes through these in order. */
enum phase {
	PHASE_PREPARING, /* no worker has started */
	PHASE_RUNNING,
	PHASE_DRAINING,	 /* the sources have stopped, and the workers are emptying their queues */
	PHASE_FINISHING, /* the workers have ended; writers and hooks are finishing */
	PHASE_ENDED,
};

struct session {
	struct session_config config;
	struct sources sources;
	struct workers workers;
	struct output_set outputs;
	bool needs_hooks;
	struct hooks *hooks;
	struct identity identity;
	struct queue_stats queue_stats[WORKERS_MAX];

	enum phase phase;
	uint64_t started_ns, stop_at_ns, started_utc_ns;
	unsigned interruptions; /* calls of session_interrupt() */
	bool failed;
	struct error failure; /* the first */
};

/*
 * Finds the sources; may block on an input pipe. The session starts as all zeroes, and is to be
 * destroyed even after a failure.
 */
int session_init(struct session *session, const struct session_config *config, struct error *err);
/* Stops it first if need be. */
void session_destroy(struct session *session);

/* Checks privileges, chooses the user and makes the workers. Touches no file. */
int session_prepare(struct session *session, const struct session_needs *needs, struct error *err);

static inline bool session_is_replay(const struct session *session)
{
	return session->config.sources.file_count;
}

/* Who it will run as, or NULL if that does not change. */
const struct identity *session_identity(const struct session *session);
/* The link of an interface or a file, by its index in the configuration. */
const struct link *session_link(const struct session *session, unsigned source);

/* Sets the encoding and the links, and the snap length unless the output cuts packets. */
void session_complete_format(const struct session *session, struct output_config *config,
			     bool pcapng);
/* The session owns it, and starts it at its own start or next service. */
struct output *session_add_output(struct session *session, const struct output_config *config,
				  struct error *err);

/*
 * Drops privileges, opens the sources and the outputs, and starts the threads, which inherit the
 * signal mask. Every queue is live when it returns. The planner is kept.
 */
int session_start(struct session *session, struct router *router, struct planner planner,
		  struct error *err);

enum { SESSION_WAIT_FDS_MAX = 2 };

/* Sleeps until session_service() is due or one of the descriptors, which may be -1, is readable. */
void session_wait(struct session *session, const int *fds, unsigned count);
/* Returns false once the session has ended: files closed, hooks run. */
bool session_service(struct session *session);

/*
 * Ends the session after draining it. An output whose reader takes nothing for a few seconds is
 * given up. A second call gives it up at once, and does not wait for hooks.
 */
void session_interrupt(struct session *session);

/* A snapshot, which borrows from the session until the next call. */
void session_stats(struct session *session, struct stats *stats);

#endif
