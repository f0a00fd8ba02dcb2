/* The directories above a file. Paths are shorter than PATH_MAX. Any thread may call. */
#ifndef RCAP_BASE_PATH_H
#define RCAP_BASE_PATH_H

#include <limits.h>
#include <sys/types.h>

/* Turns the path into that of its directory, which is "." if it has no slash. */
void path_cut_last_name(char path[PATH_MAX]);
/*
 * Makes the missing directories above the file. It reports nothing, because opening the file will
 * fail with the cause.
 */
void path_make_parents(const char *path, mode_t mode);

#endif
