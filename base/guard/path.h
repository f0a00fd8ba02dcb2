/*
 * Resolves a path without trusting other users' symbolic links. Otherwise a user could plant a link
 * where root's rcap will write, and have it overwrite any file. Any thread may call.
 *
 * Root's links and this user's are followed. Anyone else's must lead to something of their own,
 * which they could have harmed anyway. A process that never was root checks only the last name, so
 * that directories which a team shares through links go on working.
 */
#ifndef RCAP_BASE_GUARD_PATH_H
#define RCAP_BASE_GUARD_PATH_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

/* A name in a directory that is held open, so that no link can be put above it later. */
struct guard_entry {
	int directory;
	char name[NAME_MAX + 1];
	bool exists;
	bool is_descriptor; /* /proc/PID/fd/N, which only the kernel can follow */
	struct stat status; /* if it exists */
};

/*
 * Returns 0, and the caller closes entry->directory; or -errno, which is -EPERM for a planted link.
 * With `follow`, the entry is what a link at the end of the path leads to, and hard links count
 * too.
 */
int guard_path_find(const char *path, bool follow, struct guard_entry *entry, struct error *err);
/* As if this process had become that user. */
int guard_path_find_for(uid_t user, const char *path, bool follow, struct guard_entry *entry,
			struct error *err);

/* Call it before giving up root, and before any thread starts, to go on checking every name. */
void guard_path_stay_strict(void);

#endif
