/*
 * Keeps a file that is made from captures no more readable than they are: an extract of a private
 * capture is private too. The limits belong to the process. Once set, any thread may call.
 */
#ifndef RCAP_BASE_GUARD_MODE_H
#define RCAP_BASE_GUARD_MODE_H

#include <stdbool.h>
#include <sys/stat.h>

/* Limits every file that guard_open() gives from now on. Before any thread starts. */
void guard_mode_add_source(const char *path, const struct stat *status);

/* Of `mode`, what is safe to create a file with, whichever group it gets. */
mode_t guard_mode_at_creation(mode_t mode);
/*
 * Gives an open file the sources' group if it can, and removes the permissions that they do not
 * grant. It starts from `mode` if the file is new, and otherwise from the file's own. Returns false
 * if an existing file stays too readable.
 */
bool guard_mode_limit(int fd, bool is_new, mode_t mode);

/* Opens a new, private file to the readers of one capture, as far as this user can. */
void guard_mode_copy(int fd, int capture_fd);

#endif
