/* Chooses the user that a capture becomes. For the main thread, before any other starts. */
#ifndef RCAP_ENGINE_PROCESS_IDENTITY_H
#define RCAP_ENGINE_PROCESS_IDENTITY_H

#include "engine/process/privilege.h"

/* What the capture will write. */
struct destination {
	const char *path;	/* NULL if nothing that has a name */
	bool series;		/* it creates files beside the path for as long as it runs */
	unsigned ring_files;	/* it overwrites this many, named after the path; or 0 */
	const char *output;	/* if the path is in a recording's directory, an output there */
	const char *reports[2]; /* --stats and --html, or NULL */
};

/*
 * The named user if there is one. Otherwise an ordinary user stays who they are, and root becomes
 * the first who may write the destination of: the user who ran sudo, rcap, the directory's owner,
 * the owner of a ring's first file, nobody. If none may, root stays root for a series, and says so.
 * Naming root for a series that root cannot write without its capabilities is like naming nobody in
 * particular.
 *
 * A recording is carried on later, perhaps by the service, so there the order is: who owns it, the
 * user who ran sudo if the directory is theirs, rcap, the directory's owner, the user who ran sudo,
 * nobody. Root also stays root for a mount that nobody else may use even through an open file.
 */
int identity_choose(struct identity *identity, const char *user, struct destination destination,
		    const struct notifier *notifier, struct error *err);

/* With no capability and no other group. */
bool identity_may_write(const struct identity *identity, struct destination destination);

#endif
