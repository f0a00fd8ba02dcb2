/* Chooses the user that a capture becomes. For the main thread, before any other starts. */
#ifndef RCAP_ENGINE_IDENTITY_H
#define RCAP_ENGINE_IDENTITY_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct identity {
	uid_t uid;
	gid_t gid;
	char name[64];
};

/* What the capture will write. */
struct destination {
	const char *path;    /* NULL if nothing that has a name */
	bool series;	     /* it creates files beside the path for as long as it runs */
	unsigned ring_files; /* it overwrites this many, named after the path; or 0 */
};

/*
 * The named user if there is one. Otherwise an ordinary user stays who they are, and root becomes
 * the first who may write the destination of: the user who ran sudo, rcap, the directory's owner,
 * the owner of a ring's first file, nobody. If none may, root stays root for a series, and says so.
 * Naming root for a series that root cannot write without its capabilities is like naming nobody in
 * particular.
 */
int identity_choose(struct identity *identity, const char *user, struct destination destination,
		    const struct notifier *notifier, struct error *err);

/* With no capability and no other group. */
bool identity_may_write(const struct identity *identity, struct destination destination);

#endif
