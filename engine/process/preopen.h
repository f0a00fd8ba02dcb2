/*
 * Opens files and makes directories while the process is still root, for a user who could not do
 * so. For the main thread, before privileges are dropped.
 */
#ifndef RCAP_ENGINE_PROCESS_PREOPEN_H
#define RCAP_ENGINE_PROCESS_PREOPEN_H

#include "engine/process/identity.h"

/*
 * Sets *fd to -1 if `identity` can open the path itself, and otherwise opens it, without emptying
 * it. With give_away, a regular file then belongs to that user, as under tcpdump's -Z.
 */
int preopen_file(const char *path, const struct identity *identity, bool give_away, int *fd,
		 struct error *err);

/*
 * If root is to become the service's user, makes a recording's missing directory for that user.
 * One that cannot be made is left for the output to complain of.
 */
int preopen_directory(const char *path, const struct identity *identity, struct error *err);

#endif
