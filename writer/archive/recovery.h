/*
 * Finishes the .part files that an earlier run left in an archive: mends each (mend.h), indexes it
 * and gives it a sidecar. That reads whole files, so it has a thread of its own, which the writer's
 * thread starts and waits for.
 */
#ifndef RCAP_WRITER_ARCHIVE_RECOVERY_H
#define RCAP_WRITER_ARCHIVE_RECOVERY_H

#include <pthread.h>

#include "writer/archive/volume.h"
#include "writer/file/file_sink.h"

struct recovery {
	struct volume *volume;
	struct retention *retention;
	uint64_t last_sequence; /* later files are this run's */
	/* The sink's, for its format, its notifier and closed(). */
	struct file_sink_config config;
	/* Called before a file is finished. Returns the `previous` of its sidecar. */
	uint64_t (*note_kept)(void *context, const struct archive_name *name);
	void *context;
	const atomic_bool *stop;

	bool tried, running;
	pthread_t thread;
};

/* Only the first call acts. The thread inherits the caller's cores, and its lack of privilege. */
void recovery_start(struct recovery *recovery);
/* Returns when it is done, or soon after *stop is set. */
void recovery_wait(struct recovery *recovery);

#endif
