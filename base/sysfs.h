/*
 * Small reads of /sys and /proc. Each path is a printf format. A missing file is common there, so
 * failure is just false or NULL. Any thread may call.
 */
#ifndef RCAP_BASE_SYSFS_H
#define RCAP_BASE_SYSFS_H

#include <dirent.h>
#include <stdbool.h>

#include "base/macros.h"

enum { SYSFS_TEXT_MAX = 64 };

/*
 * For a thread that has entered another network namespace. /sys goes on showing the interfaces of
 * the old one, which may have the same names, so from now on this thread finds none there.
 */
void sysfs_hide_network(void);
bool sysfs_shows_network(void);

bool sysfs_exists(const char *path, ...) PRINTF_LIKE(1, 2);
/* The first line, without its end. */
bool sysfs_read(char text[SYSFS_TEXT_MAX], const char *path, ...) PRINTF_LIKE(2, 3);
/* Where a symbolic link points. False if that does not fit. */
bool sysfs_read_link(char text[SYSFS_TEXT_MAX], const char *path, ...) PRINTF_LIKE(2, 3);

/* Close it with sysfs_end(). NULL if there is no such directory, which the next two accept. */
DIR *sysfs_list(const char *path, ...) PRINTF_LIKE(1, 2);
/* What follows the prefix in the next name that has it; valid until the next call. Or NULL. */
const char *sysfs_next(DIR *directory, const char *prefix);
void sysfs_end(DIR *directory);

#endif
