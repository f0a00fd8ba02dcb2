/* One named output: a writer thread for all workers, or one for each. For the control thread. */
#ifndef RCAP_ENGINE_OUTPUT_H
#define RCAP_ENGINE_OUTPUT_H

#include "engine/crew.h"
#include "engine/hooks.h"
#include "engine/identity.h"
#include "writer/file_sink.h"
#include "writer/writer.h"

/* The strings and the contexts must outlive the output. */
struct output_config {
	const char *name;
	const char *path; /* "-" is standard output; NULL means open_sink, or else only counting */
	struct sink *(*open_sink)(void *context, const struct file_format *format,
				  struct error *err);
	/* Told of each closed file, on a writer's thread. May be NULL. */
	void (*closed)(void *context, const struct closed_file *file);
	void *context;
	const char *hook; /* a program to run on each closed file, or NULL */

	struct file_format format;
	struct rotation rotation;
	bool per_queue;
	uint64_t packets_max, bytes_max; /* the capture ends at these; 0 for no limit */
};

struct output;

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
/* Opens its files and starts its writers. On failure output_finish() is still due. */
int output_start(struct output *output, struct hooks *hooks, struct error *err);

/* The workers have sealed its lanes for the last time. */
void output_finish(struct output *output);
bool output_has_ended(const struct output *output);
/* Makes writers that wait for a reader give up. Call it until they have ended. */
void output_abandon(struct output *output);

/* The gravest state of its writers. With SINK_FAILED, err is filled in. */
enum sink_state output_state(const struct output *output, struct error *err);
struct writer_counts output_counts(const struct output *output);

#endif
