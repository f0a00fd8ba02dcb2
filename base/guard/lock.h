/*
 * How one rcap tells another what it is writing. Any thread may call.
 *
 * These are open file description locks (fcntl(2)) on bytes far beyond the end of any file. So they
 * hinder no reader, even where locks are mandatory, as on SMB. They leave no file behind, and end
 * with their descriptor however the process ends.
 */
#ifndef RCAP_BASE_GUARD_LOCK_H
#define RCAP_BASE_GUARD_LOCK_H

#include <stdbool.h>

enum lock_holder { HELD_BY_NONE, HELD_BY_US, HELD_BY_OTHER };

/* False if an rcap already holds it. True where there are no locks, so that capture can go on. */
bool guard_lock_file(int fd);
/* Who holds the file's lock through a descriptor other than this one. */
enum lock_holder guard_lock_holder(int fd);

/*
 * Locks all the names of a ring of files (-W), which are in use even while they are closed. The
 * lock is on their directory. Returns a descriptor that holds it, -EBUSY, or another -errno if the
 * directory cannot be locked.
 */
int guard_lock_ring(int directory, const char *stem, unsigned files);
bool guard_lock_is_in_ring(int directory, const char *name);

#endif
