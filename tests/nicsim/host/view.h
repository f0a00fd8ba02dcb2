/*
 * A private mount namespace in which /sys/class and /dev can be added to. What is added later
 * shows in the processes that have joined, too. Making files needs a umask of 0.
 */
#ifndef NICSIM_HOST_VIEW_H
#define NICSIM_HOST_VIEW_H

#include <dirent.h>
#include <sys/sysmacros.h>

#include "tests/nicsim/support.h"

enum { VIEW_FDS = 3 };

/* Moves this process, which must have one thread, into the view. */
void view_build(void);

/* Both make any missing parents, and replace what was there. */
void view_write(const char *directory, const char *name, const char *format, ...) PRINTF(3);
void view_link(const char *directory, const char *name, const char *target);

/* Makes /dev/infiniband/NAME the same device as `like`. */
void view_add_node(const char *name, const char *like);

/* Makes /dev/ptp0, which only root may open. It has the number of /dev/full. */
#define CLOCK_NODE_NUMBER makedev(1, 7)
void view_add_clock(void);

/* Removes all that is in a directory of the view's own, if it exists. */
void view_empty(const char *directory);

/* Covers a directory with a writable one that has the same entries. Returns the real one. */
DIR *view_cover(const char *directory);

/* Brings one entry of a cover up to date, or takes it away. */
void view_mirror(DIR *real, const char *directory, const char *name);
void view_unmirror(const char *directory, const char *name);

/* Descriptors that let another process enter the view and this network namespace. */
void view_export(int fds[VIEW_FDS]);
void view_import(const int fds[VIEW_FDS]);

#endif
