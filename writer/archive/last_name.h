/*
 * Remembers an output's newest finished name, so that its sequence goes on when its files have been
 * moved away. That is the name of an empty file, DIRECTORY/.NAME.last-v1-START-SEQUENCE: a rename
 * needs no free space, and is never half done. Any thread may call.
 */
#ifndef RCAP_WRITER_ARCHIVE_LAST_NAME_H
#define RCAP_WRITER_ARCHIVE_LAST_NAME_H

#include <pthread.h>

#include "base/error.h"
#include "writer/archive/name.h"

/* The fields are the module's. */
struct last_name {
	const char *directory, *output;
	pthread_mutex_t lock;
	struct archive_name name; /* only its start and sequence; zeros if there is no file */
};

/* Borrows the strings. Returns the name that was remembered, or zeros. */
struct archive_name last_name_load(struct last_name *last, const char *directory,
				   const char *output);
/* Of any output. */
bool last_name_any_in(const char *directory);
/* Ignores a name that is not newer. With `sync`, it also outlasts a power cut. */
int last_name_save(struct last_name *last, const struct archive_name *name, bool sync,
		   struct error *err);

#endif
