/* Gives privileges up. Capabilities belong to a thread, and new threads inherit them. */
#ifndef RCAP_ENGINE_PROCESS_PRIVILEGE_H
#define RCAP_ENGINE_PROCESS_PRIVILEGE_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* A user to run as. identity.h chooses one. */
struct identity {
	uid_t uid;
	gid_t gid;
	char name[64];
	bool is_service; /* root chose the user rcap for a recording, and makes its directory */
};

enum keep {
	KEEP_NOTHING = 0,
	KEEP_NET_RAW = 1,
	KEEP_IPC_LOCK = 2,  /* until the adapter's buffers are pinned */
	KEEP_NET_ADMIN = 4, /* only for stamp_keeper.h */
	KEEP_SYS_ADMIN = 8, /* only until netns_settle() */
};

bool privilege_can_capture(void);
/* Whether it has CAP_NET_ADMIN. */
bool privilege_can_set_links(void);
/* Whether it has CAP_IPC_LOCK, and so is not bound by RLIMIT_MEMLOCK. */
bool privilege_can_lock_memory(void);

/* Raises RLIMIT_MEMLOCK as far as this process may. */
void privilege_raise_locked_memory(void);

/*
 * Changes user, clears the groups and the bounding set where the kernel allows, sets no_new_privs,
 * and then does privilege_keep(). Only while the process has one thread.
 */
int privilege_drop(const struct identity *identity, unsigned keep, struct error *err);

/* Leaves the calling thread with those of `keep` that it has, and no other capability. */
int privilege_keep(unsigned keep, struct error *err);

#endif
