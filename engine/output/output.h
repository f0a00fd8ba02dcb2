/*
 * One named output: a writer thread for all workers, or one for each, and that for each stripe.
 * For the control thread.
 */
#ifndef RCAP_ENGINE_OUTPUT_OUTPUT_H
#define RCAP_ENGINE_OUTPUT_OUTPUT_H

#include "engine/output/config.h"
#include "engine/process/hooks.h"
#include "engine/process/identity.h"
#include "engine/workers.h"
#include "writer/writer.h"

struct output;

/* Finds the store that is already open in a directory, or returns NULL. */
struct volume_finder {
	struct volume *(*find)(const void *context, const struct stat *directory);
	const void *context;
};

/* Its lanes take packets at once; they are held until output_start(). Borrows the crew. */
struct output *output_new(const struct output_config *config, struct workers *workers,
			  const struct notifier *notifier, struct error *err);
/* Its writers must have ended, or never started. */
void output_free(struct output *output);

const struct output_config *output_config(const struct output *output);
/* Each is a thread with an open file. */
unsigned output_writer_count(const struct output *output);
struct lane *output_lane(struct output *output, unsigned worker);

/* Opens now, without emptying them, those of its single files that `identity` could not open. */
int output_preopen(struct output *output, const struct identity *identity, bool give_away,
		   struct error *err);
/* Checks that it could start, as who the process now is. Changes no file. */
int output_prepare(struct output *output, struct volume_finder volumes, struct error *err);
/* Fails if its disk cannot give its floor. Once all outputs are prepared. */
int output_check_floor(struct output *output, struct error *err);
/*
 * Takes all that it needs to run: its sinks' memory and sockets, and its threads, which then wait.
 * It changes no file of a rules file's output, so a reload can still go back by output_free().
 */
int output_reserve(struct output *output, struct hooks *hooks, struct error *err);
/* Lets it write. On failure output_finish() is still due. */
int output_start(struct output *output, struct error *err);

/* The store that it has open in this directory, or NULL. */
struct volume *output_volume_at(const struct output *output, const struct stat *directory);
/* Of all its stripes together. False unless it is a prepared archive, or has --keep. */
bool output_figures(const struct output *output, struct retention_figures *figures);
/* NULL past its last stripe, and unless it is a prepared archive. */
struct volume *output_volume(const struct output *output, unsigned stripe);
/* Once its writers and hooks have ended: brings its figures and limits up to date. */
void output_conclude(struct output *output);
/* Asks an archive to begin new files. */
void output_rotate(struct output *output);
bool output_is_rotating(const struct output *output);

/* The workers have sealed its lanes for the last time. */
void output_finish(struct output *output);
bool output_has_ended(const struct output *output);
/* Makes writers that wait for a reader give up. Call it until they have ended. */
void output_abandon(struct output *output);

/* The gravest state of its writers. With SINK_FAILED, err is filled in. */
enum sink_state output_state(const struct output *output, struct error *err);
struct writer_counts output_counts(const struct output *output);

#endif
