/*
 * One named output. Workers append packets to its lanes; each of its streams has a writer thread
 * that merges lanes into one sink. What the sink is depends on the kind (kind.h).
 *
 * An output is made in steps, so that a reload can fail and leave everything as it was:
 * output_new(), its kind's prepare(), output_reserve(), and only then output_start(). Its set
 * (set.h) owns it and takes it through them, on the control thread.
 */
#ifndef RCAP_ENGINE_OUTPUT_OUTPUT_H
#define RCAP_ENGINE_OUTPUT_OUTPUT_H

#include <semaphore.h>

#include "base/flow/meter.h"
#include "engine/output/stages.h"
#include "engine/process/hooks.h"
#include "engine/process/identity.h"
#include "engine/workers.h"
#include "writer/writer.h"

/* Finds the volume that is already open in a directory, or returns NULL. */
struct volume_finder {
	struct volume *(*find)(const void *context, const struct stat *directory);
	const void *context;
};

/* One writer and its sink. */
struct output_stream {
	struct output *output;
	unsigned first_worker; /* with per_queue, its only one */
	unsigned stripe;
	struct writer *writer;
	struct sink *sink; /* the writer owns it; NULL if packets are only counted */
	struct thread thread;
	int preopened_fd; /* or -1 */
	struct counter flows_ended_early;
};

/* Only this folder uses the fields. */
struct output {
	struct output_config config;
	struct workers *workers;
	const struct notifier *notifier;
	_Atomic uint64_t packets_left, bytes_left; /* of the limits, which its streams share */
	sem_t gate;		      /* its threads wait here until it is started or freed */
	bool started;		      /* tells them which */
	struct output_stages *stages; /* by worker; or NULL */
	struct trigger *trigger;      /* or NULL */

	/* For the kinds that write files. */
	struct hooks *hooks;
	struct hook_queue hook_queue;
	atomic_bool told_of_slow_hook;
	struct volume_finder volumes;
	struct archive *archives[STRIPES_MAX];

	/* A stream for each stripe; with per_queue, that many for each worker in turn. */
	unsigned stripe_count; /* 1 if it is not striped */
	unsigned stream_count;
	struct output_stream streams[];
};

#define FOR_EACH_STREAM(stream, output) \
	for (__typeof__ (&(output)->streams[0])(stream) = (output)->streams; \
	     (stream) < (output)->streams + (output)->stream_count; (stream)++)

/* Its lanes take packets at once; they are held until output_start(). Borrows the workers. */
struct output *output_new(const struct output_config *config, struct workers *workers,
			  const struct notifier *notifier, struct error *err);
/* Its writers must have ended, or never started. */
void output_free(struct output *output);

const struct output_config *output_config(const struct output *output);
struct lane *output_lane(struct output *output, unsigned worker);
/* What its packets must pass on their way to that lane, or NULL. */
struct output_stages *output_stages(const struct output *output, unsigned worker);

/* For a sink that meters flows. The streams of an output divide one table's memory. */
struct flow_meter_config output_meter_config(struct output_stream *stream);

/*
 * Takes all that it needs to run: its sinks' memory and sockets, and its threads, which then wait.
 * It changes no file of a rules file's output, so a reload can still go back by output_free().
 */
int output_reserve(struct output *output, struct hooks *hooks, struct error *err);
/* Lets it write. On failure output_finish() is still due. */
int output_start(struct output *output, struct error *err);

/* The volume that one of its archives has open in this directory, or NULL. */
struct volume *output_volume_at(const struct output *output, const struct stat *directory);
/* NULL unless it is a trigger output. */
struct trigger *output_trigger(const struct output *output);
bool output_is_rotating(const struct output *output);

/* The targets of a feed divide one output's share of the pool, however many of them stall. */
void output_divide_pool(struct output *output, unsigned targets);

/* The workers have sealed its lanes for the last time. */
void output_finish(struct output *output);
bool output_has_ended(const struct output *output);
/* Makes writers that wait for a reader give up. Call it until they have ended. */
void output_abandon(struct output *output);

/* The worst state of its writers. With SINK_FAILED, err is filled in. */
enum sink_state output_state(const struct output *output, struct error *err);
struct writer_counts output_counts(const struct output *output);

#endif
