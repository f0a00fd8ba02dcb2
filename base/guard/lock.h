/*
 * How one rcap tells another what it is writing. Any thread may call.
 *
 * The locks are on bytes that no file reaches, so they hinder nobody, even where locks are
 * mandatory as on SMB. They leave no file behind, and end with their descriptor however the process
 * ends.
 */
#ifndef RCAP_BASE_GUARD_LOCK_H
#define RCAP_BASE_GUARD_LOCK_H

#include <stdbool.h>

enum lock_holder { HELD_BY_NONE, HELD_BY_US, HELD_BY_OTHER };

/* False if an rcap has it. A file system without locks is no reason to record nothing. */
bool guard_lock_file(int fd);
/* Through another descriptor than this one. */
enum lock_holder guard_lock_holder(int fd);

/*
 * A ring is in use between its files too, so its names are locked in their directory. Returns a
 * descriptor that holds the lock, -EBUSY, or another -errno if the directory takes no lock.
 */
int guard_lock_ring(int directory, const char *stem, unsigned files);
bool guard_lock_is_in_ring(int directory, const char *name);

#endif
