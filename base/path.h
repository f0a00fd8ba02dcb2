/* The directories above a file. Paths are shorter than PATH_MAX. */
#ifndef RCAP_BASE_PATH_H
#define RCAP_BASE_PATH_H

#include <limits.h>
#include <sys/types.h>

/* Leaves the directory of the last name, which is "." if the path gives none. */
void path_cut_last_name(char path[PATH_MAX]);
/* Makes those that are missing. It reports nothing: using the path tells what went wrong. */
void path_make_parents(const char *path, mode_t mode);

#endif
