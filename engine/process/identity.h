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
 * Chooses `user` if it is not NULL. Otherwise an ordinary user stays who they are, and root becomes
 * the first of these who may write the destination:
 *
 *  - For the files of -w: the user who ran sudo, rcap, the directory's owner, the owner of a
 *    ring's first file, nobody.
 *  - For a recording of `rcap run`, which the service may continue later: the owner of the
 *    recording, the user who ran sudo if the directory is theirs, rcap, the directory's owner, the
 *    user who ran sudo, nobody.
 *
 * If none may, root stays root for a series, and says so; a single file is opened before the change
 * of user (preopen.h). Root also stays root for a mount that nobody else may use, even through an
 * open file. -Z root is ignored for a series that root cannot write without its capabilities.
 */
int identity_choose(struct identity *identity, const char *user, struct destination destination,
		    const struct notifier *notifier, struct error *err);

/* Whether that user could, with no capability and no supplementary group. It forks. */
bool identity_may_write(const struct identity *identity, struct destination destination);

#endif
