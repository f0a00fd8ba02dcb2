/* Finishes the .part files that an earlier run left on a shelf, on a thread of its own. */
#ifndef RCAP_WRITER_ARCHIVE_RECOVERY_H
#define RCAP_WRITER_ARCHIVE_RECOVERY_H

#include <pthread.h>

#include "writer/archive/volume.h"
#include "writer/file/file_sink.h"

struct recovery {
	struct volume *volume;
	struct retention *retention;
	uint64_t last_sequence;	   /* later files are this run's */
	struct file_format format; /* the output's, for a file that has lost its header */
	const struct notifier *notifier;
	void (*closed)(void *context, const struct closed_file *file); /* may be NULL */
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
