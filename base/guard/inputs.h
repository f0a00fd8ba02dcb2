/*
 * The files that this command reads, which base/guard/guard.h refuses to harm. There is one list
 * for the whole process, so that no caller can forget to pass it. Any thread may call.
 */
#ifndef RCAP_BASE_GUARD_INPUTS_H
#define RCAP_BASE_GUARD_INPUTS_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

/* From now on the file is never harmed. The path is copied; "-" is standard input. */
int guard_protect(const char *path, const struct stat *status, struct error *err);
/* The same for a capture whose packets go into what is written: see base/guard/mode.h. */
int guard_protect_source(const char *path, const struct stat *status, struct error *err);

/* If it is, and `name` is not NULL, that gets the path by which the file is read. */
bool guard_is_protected(const struct stat *status, char name[PATH_MAX]);

#endif
