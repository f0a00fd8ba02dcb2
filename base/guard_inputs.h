/*
 * The files that this command reads. Like the umask they belong to the process, and base/guard.h
 * honours them wherever it is called. Any thread may call.
 */
#ifndef RCAP_BASE_GUARD_INPUTS_H
#define RCAP_BASE_GUARD_INPUTS_H

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

/* From now on the file is never harmed. `path` is copied; it is NULL for standard input. */
int guard_protect(const char *path, const struct stat *status, struct error *err);
bool guard_is_protected(const struct stat *status);

/* What is written from now on holds this file's packets, and may be no more readable than it. */
void guard_add_source(const struct stat *status);

/* Of `mode`, what the sources allow a file of that group. */
mode_t guard_allowed_mode(mode_t mode, gid_t group);
/* The group that all sources have, or -1 if there is none. */
gid_t guard_source_group(void);

#endif
