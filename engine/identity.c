#include "engine/identity.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "base/units.h"
#include "engine/privilege.h"
#include "writer/names.h"

enum { NOBODY = 65534, CANDIDATES_MAX = 5 };

enum verdict { MAY_WRITE, MAY_NOT_WRITE, MAY_NOT_OVERWRITE, CANNOT_BECOME };

/* The nearest directory above the path that exists: a dated series makes the ones below it. */
static const char *directory_of(const char *path, char directory[PATH_MAX], struct stat *status)
{
	snprintf(directory, PATH_MAX, "%s", path);
	for (;;) {
		path_cut_last_name(directory);
		if (!stat(directory, status))
			return directory;
		if (!strcmp(directory, ".") || !strcmp(directory, "/")) {
			*status = (struct stat){ 0 };
			return directory;
		}
	}
}

/* Another user's earlier ring would otherwise end the capture when it comes to their files. */
static bool may_overwrite_ring(struct destination destination)
{
	char slot[PATH_MAX];

	for (unsigned i = 0; destination.path && i < destination.ring_files; i++)
		if (name_in_series(slot, destination.path, i, destination.ring_files) &&
		    access(slot, W_OK) && errno != ENOENT)
			return false;
	return true;
}

/* Asks the kernel, in a child, so that ACLs, mounts and security modules all have their say. */
static enum verdict try_as(const struct identity *identity, struct destination destination)
{
	char directory[PATH_MAX];
	const char *target = destination.path;
	int mode = W_OK, status = 0;
	struct error err;
	struct stat info;
	pid_t child;

	if (target && (destination.series || stat(target, &info))) {
		target = directory_of(target, directory, &info);
		mode |= X_OK;
	}
	child = fork();
	if (!child) {
		if (privilege_drop(identity, KEEP_NOTHING, &err))
			_exit(CANNOT_BECOME);
		if (target && access(target, mode))
			_exit(MAY_NOT_WRITE);
		_exit(may_overwrite_ring(destination) ? MAY_WRITE : MAY_NOT_OVERWRITE);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
		return CANNOT_BECOME;
	return (enum verdict)WEXITSTATUS(status);
}

bool identity_may_write(const struct identity *identity, struct destination destination)
{
	return try_as(identity, destination) == MAY_WRITE;
}

static struct identity identity_of(uid_t uid, gid_t gid)
{
	const struct passwd *entry = getpwuid(uid);
	struct identity identity = { .uid = uid, .gid = gid };

	if (entry)
		snprintf(identity.name, sizeof(identity.name), "%s", entry->pw_name);
	else
		snprintf(identity.name, sizeof(identity.name), "uid %u", uid);
	return identity;
}

/* With the user's own group if they have an account. */
static struct identity identity_for_uid(uid_t uid, gid_t otherwise)
{
	const struct passwd *entry = getpwuid(uid);

	return identity_of(uid, entry ? entry->pw_gid : otherwise);
}

static bool find_by_name(struct identity *identity, const char *name)
{
	const struct passwd *entry = getpwnam(name);

	if (entry)
		*identity = identity_of(entry->pw_uid, entry->pw_gid);
	return entry;
}

static bool find_owner(struct identity *identity, const struct stat *status)
{
	if (status->st_uid)
		*identity =
			identity_for_uid(status->st_uid, status->st_gid ? status->st_gid : NOBODY);
	return status->st_uid;
}

static bool read_id(const char *variable, uint64_t *id)
{
	const char *text = getenv(variable);

	return text && parse_count(text, 1, UINT32_MAX - 1, id);
}

static unsigned list_candidates(struct identity candidates[CANDIDATES_MAX],
				struct destination destination)
{
	char directory[PATH_MAX], slot[PATH_MAX];
	uint64_t uid, gid;
	struct stat status;
	unsigned count = 0;

	if (read_id("SUDO_UID", &uid))
		candidates[count++] = read_id("SUDO_GID", &gid)
					      ? identity_of((uid_t)uid, (gid_t)gid)
					      : identity_for_uid((uid_t)uid, NOBODY);
	count += find_by_name(&candidates[count], "rcap");
	if (destination.path) {
		directory_of(destination.path, directory, &status);
		count += find_owner(&candidates[count], &status);
		if (destination.ring_files &&
		    name_in_series(slot, destination.path, 0, destination.ring_files) &&
		    !stat(slot, &status))
			count += find_owner(&candidates[count], &status);
	}
	if (!find_by_name(&candidates[count], "nobody"))
		candidates[count] = identity_of(NOBODY, NOBODY);
	return count + 1;
}

/* Returns 1 if the user is root, and cannot write the series. */
static int choose_named(struct identity *identity, const char *user, struct destination destination,
			struct error *err)
{
	char directory[PATH_MAX];
	struct stat status;
	enum verdict verdict;

	if (!find_by_name(identity, user))
		return fail(err, 0, NULL, "Couldn't find user '%s'", user);
	verdict = try_as(identity, destination);
	if (verdict == CANNOT_BECOME)
		return fail(err, 0, "only root can change user; leave out -Z",
			    "cannot become user %s", user);
	if (verdict != MAY_WRITE && destination.series && !identity->uid)
		return 1;
	if (verdict == MAY_NOT_OVERWRITE)
		return fail(err, 0, "give that user the files, or remove them",
			    "user %s may not overwrite the ring's earlier files in %s", user,
			    directory_of(destination.path, directory, &status));
	if (verdict == MAY_NOT_WRITE && destination.series)
		return fail(err, 0, "give that user the directory, or choose another",
			    "user %s may not create files in %s", user,
			    directory_of(destination.path, directory, &status));
	return 0;
}

static void choose_default(struct identity *identity, struct destination destination,
			   const struct notifier *notifier)
{
	const struct identity *possible = NULL;
	struct identity candidates[CANDIDATES_MAX];
	char directory[PATH_MAX];
	struct stat status;
	unsigned count;

	*identity = identity_of(getuid(), getgid());
	if (identity->uid)
		return;
	count = list_candidates(candidates, destination);
	for (unsigned i = 0; i < count; i++) {
		enum verdict verdict = try_as(&candidates[i], destination);

		if (verdict == MAY_WRITE) {
			*identity = candidates[i];
			return;
		}
		if (verdict != CANNOT_BECOME && !possible)
			possible = &candidates[i];
	}
	if (!possible)
		notify(notifier, "staying uid 0, with no capability but CAP_NET_RAW: "
				 "this process cannot change user");
	else if (destination.series)
		notify(notifier,
		       "staying uid 0, with no capability but CAP_NET_RAW: only root may write to "
		       "%s",
		       directory_of(destination.path, directory, &status));
	else
		*identity = *possible;
}

int identity_choose(struct identity *identity, const char *user, struct destination destination,
		    const struct notifier *notifier, struct error *err)
{
	int result = user ? choose_named(identity, user, destination, err) : 1;

	if (result <= 0)
		return result;
	choose_default(identity, destination, notifier);
	/* Scripts give -Z root to make rotation work, so it should not be what breaks it. */
	if (user && identity->uid)
		notify(notifier, "running as %s: without its capabilities, root may not write %s",
		       identity->name, destination.path);
	return 0;
}
