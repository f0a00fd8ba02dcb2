/*
 * One named output: a writer thread for all workers, or one for each, and that for each stripe.
 * For the control thread.
 */
#ifndef RCAP_ENGINE_OUTPUT_H
#define RCAP_ENGINE_OUTPUT_H

#include "engine/crew.h"
#include "engine/hooks.h"
#include "engine/identity.h"
#include "engine/output_config.h"
#include "writer/writer.h"

struct output;

/* Each is a thread with an open file. */
unsigned output_writer_count(const struct output_config *config, const struct crew *crew);

/* Finds the store that is already open in a directory, or returns NULL. */
struct store_finder {
	struct store *(*find)(const void *context, const struct stat *directory);
	const void *context;
};

/* Its lanes take packets at once; they are held until output_start(). Borrows the crew. */
struct output *output_new(const struct output_config *config, struct crew *crew,
			  const struct notifier *notifier, struct error *err);
/* Its writers must have ended, or never started. */
void output_free(struct output *output);

const struct output_config *output_config(const struct output *output);
struct lane *output_lane(struct output *output, unsigned worker);

/* Opens now, without emptying them, those of its single files that `identity` could not open. */
int output_open_early(struct output *output, const struct identity *identity, bool give_away,
		      struct error *err);
/* Checks that it could start, as who the process now is. Changes no file. */
int output_prepare(struct output *output, struct store_finder stores, struct error *err);
/* Opens its files and starts its writers. On failure output_finish() is still due. */
int output_start(struct output *output, struct hooks *hooks, struct error *err);

/* The store that it has open in this directory, or NULL. */
struct store *output_store_at(const struct output *output, const struct stat *directory);
/* Of all its stripes together. False unless it is an archive, and prepared. */
bool output_figures(const struct output *output, struct shelf_figures *figures);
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
