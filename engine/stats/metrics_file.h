/*
 * The file of a `metrics` statement, replaced atomically. A thread of its own writes it, so that a
 * busy disk holds up nothing else. For the control thread.
 */
#ifndef RCAP_ENGINE_STATS_METRICS_FILE_H
#define RCAP_ENGINE_STATS_METRICS_FILE_H

#include <stdatomic.h>

#include "base/wakeup.h"
#include "engine/process/thread.h"

#define METRICS_DRAFT_SUFFIX ".tmp"

/* Zero but for the first two fields at the start. */
struct metrics_file {
	const struct notifier *notifier;
	const cpu_set_t *cpus;

	struct thread thread;
	struct wakeup wakeup;
	_Atomic(struct metrics_update *) next; /* waiting to be written, or NULL */
	atomic_bool finishing;

	/* Only its thread uses these. */
	char *path;   /* of the last update, or NULL */
	bool written; /* the file at that path is ours */
	int fd;	      /* if so: it stays open, which keeps a second rcap off it */
	bool failing;
};

/* Fails unless the path is free, or holds what rcap wrote there. Any thread may call. */
int metrics_file_check(const char *path, struct error *err);

/*
 * Takes over the text. It replaces an update that is still waiting. The file at any earlier
 * path is removed, since it would never change again; `path` and `text` may be NULL for just that.
 */
void metrics_file_post(struct metrics_file *file, const char *path, char *text);
/* Waits for the last update to be written, and frees everything. */
void metrics_file_finish(struct metrics_file *file);

#endif
