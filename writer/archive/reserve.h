/*
 * A little disk space, held by a file with no name, so that the file that fills a disk can still
 * get the sidecar that says what was lost. Any thread may call.
 */
#ifndef RCAP_WRITER_ARCHIVE_RESERVE_H
#define RCAP_WRITER_ARCHIVE_RESERVE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* The fields are the module's. */
struct reserve {
	pthread_mutex_t lock;
	int fd;
	_Atomic uint64_t bytes, retry_ns;
};

void reserve_init(struct reserve *reserve);
void reserve_destroy(struct reserve *reserve);

/* Takes room for this many sidecars, if the directory's disk has it. Cheap once it has. */
void reserve_fill(struct reserve *reserve, const char *directory, unsigned sidecars);
/* Gives one block back to the disk. False if it has none. */
bool reserve_release(struct reserve *reserve);

#endif
