#include "engine/process/identity.h"

#include <errno.h>
#include <fcntl.h>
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
#include "writer/file/names.h"

#define SERVICE_USER "rcap"

enum { NOBODY = 65534, CANDIDATES_MAX = 5 };

enum identity_verdict { MAY_WRITE, MAY_NOT_WRITE, MAY_NOT_OVERWRITE, SHUT_OUT, CANNOT_BECOME };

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

/* If another user left a ring here, the capture would end on reaching their files. */
static bool may_overwrite_ring(struct destination destination)
{
	char slot[PATH_MAX];

	for (unsigned i = 0; destination.path && i < destination.ring_files; i++)
		if (name_in_series(slot, destination.path, i, destination.ring_files) &&
		    access(slot, W_OK) && errno != ENOENT)
			return false;
	return true;
}

/* A handle on the file, or on the directory that it will be in; or -1. */
static int hold(const char *path)
{
	char directory[PATH_MAX];
	struct stat status;

	if (!path)
		return -1;
	if (!strcmp(path, "-"))
		return STDOUT_FILENO;
	return open(stat(path, &status) ? directory_of(path, directory, &status) : path,
		    O_PATH | O_CLOEXEC);
}

/* FUSE asks who is calling at every call, and not only when a file is opened. */
static bool is_shut_out(int fd)
{
	struct stat status;

	return fd >= 0 && fstat(fd, &status) && errno == EACCES;
}

/* Whether a recording's directory is yet to be made, in one of root's that root can write. */
static bool awaits_directory(struct destination destination)
{
	char nearest[PATH_MAX], directory[PATH_MAX];
	struct stat status;

	if (!destination.output)
		return false;
	snprintf(directory, sizeof(directory), "%s", destination.path);
	path_cut_last_name(directory);
	directory_of(destination.path, nearest, &status);
	return strcmp(directory, nearest) != 0 && !status.st_uid && !access(nearest, W_OK);
}

/* The output's own directory, if an earlier run has made it; or NULL. */
static const char *earlier_output(struct destination destination, char path[PATH_MAX],
				  struct stat *status)
{
	char directory[PATH_MAX];

	if (!destination.output)
		return NULL;
	snprintf(directory, sizeof(directory), "%s", destination.path);
	path_cut_last_name(directory);
	if (snprintf(path, PATH_MAX, "%s/%s", directory, destination.output) >= PATH_MAX)
		return NULL;
	return stat(path, status) ? NULL : path;
}

/* Runs in a child process. `mode` is for access(2). */
static enum identity_verdict become_and_try(const struct identity *identity,
					    struct destination destination, const char *target,
					    int mode)
{
	int held[] = { hold(destination.path ?: "-"), hold(destination.reports[0]),
		       hold(destination.reports[1]) };
	struct error err;

	if (privilege_drop(identity, KEEP_NOTHING, &err))
		return CANNOT_BECOME;
	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		if (is_shut_out(held[i]))
			return SHUT_OUT;
	if (target && access(target, mode))
		return MAY_NOT_WRITE;
	return may_overwrite_ring(destination) ? MAY_WRITE : MAY_NOT_OVERWRITE;
}

/* Asks the kernel, in a child, so that ACLs, mounts and security modules all have their say. */
static enum identity_verdict try_as(const struct identity *identity, struct destination destination)
{
	char directory[PATH_MAX];
	const char *target = destination.path;
	int mode = W_OK, status = 0;
	struct stat info;
	pid_t child;

	if (target && (destination.series || stat(target, &info))) {
		target = directory_of(target, directory, &info);
		mode |= X_OK;
	}
	if (identity->is_service && awaits_directory(destination))
		mode = X_OK;
	child = fork();
	if (!child)
		_exit(become_and_try(identity, destination, target, mode));
	if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
		return CANNOT_BECOME;
	return (enum identity_verdict)WEXITSTATUS(status);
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

/* With the user's own group if /etc/passwd or the like has them. */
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

static bool find_sudoer(struct identity *identity)
{
	uint64_t uid, gid;

	if (!read_id("SUDO_UID", &uid))
		return false;
	*identity = read_id("SUDO_GID", &gid) ? identity_of((uid_t)uid, (gid_t)gid)
					      : identity_for_uid((uid_t)uid, NOBODY);
	return true;
}

/* The order is in identity.h. A later run must be able to write what this one leaves. */
static unsigned list_for_recording(struct identity candidates[CANDIDATES_MAX],
				   struct destination destination)
{
	struct stat directory, output;
	struct identity sudoer;
	bool by_sudo = find_sudoer(&sudoer);
	char path[PATH_MAX];
	unsigned count = 0;

	directory_of(destination.path, path, &directory);
	if (earlier_output(destination, path, &output))
		count += find_owner(&candidates[count], &output);
	if (count) /* the rules may have gained a directory that root has to make for rcap */
		candidates[0].is_service = !strcmp(candidates[0].name, SERVICE_USER);
	if (by_sudo && directory.st_uid == sudoer.uid) {
		candidates[count++] = sudoer;
		by_sudo = false;
	}
	if (find_by_name(&candidates[count], SERVICE_USER))
		candidates[count++].is_service = true;
	count += find_owner(&candidates[count], &directory);
	if (by_sudo)
		candidates[count++] = sudoer;
	return count;
}

static unsigned list_for_files(struct identity candidates[CANDIDATES_MAX],
			       struct destination destination)
{
	char directory[PATH_MAX], slot[PATH_MAX];
	unsigned count = find_sudoer(candidates);
	struct stat status;

	count += find_by_name(&candidates[count], SERVICE_USER);
	if (destination.path) {
		directory_of(destination.path, directory, &status);
		count += find_owner(&candidates[count], &status);
		if (destination.ring_files &&
		    name_in_series(slot, destination.path, 0, destination.ring_files) &&
		    !stat(slot, &status))
			count += find_owner(&candidates[count], &status);
	}
	return count;
}

static unsigned list_candidates(struct identity candidates[CANDIDATES_MAX],
				struct destination destination)
{
	unsigned count = destination.output ? list_for_recording(candidates, destination)
					    : list_for_files(candidates, destination);

	if (!find_by_name(&candidates[count], "nobody"))
		candidates[count] = identity_of(NOBODY, NOBODY);
	return count + 1;
}

/* Returns 0, -1, or 1 if the user is root and cannot write the series. */
static int choose_named(struct identity *identity, const char *user, struct destination destination,
			struct error *err)
{
	char directory[PATH_MAX];
	struct stat status;
	enum identity_verdict verdict;

	if (!find_by_name(identity, user))
		return fail(err, 0, NULL, "Couldn't find user '%s'", user);
	verdict = try_as(identity, destination);
	if (verdict == CANNOT_BECOME)
		return fail(err, 0, "only root can change user; leave out -Z",
			    "cannot become user %s", user);
	if (verdict != MAY_WRITE && destination.series && !identity->uid)
		return 1;
	if (verdict == SHUT_OUT)
		return fail(err, 0, "leave out -Z, or mount it with allow_other",
			    "user %s may not use the file system that is to be written", user);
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
	const struct identity *possible = NULL; /* the first that we could become at all */
	struct identity candidates[CANDIDATES_MAX];
	char directory[PATH_MAX];
	struct stat status;
	bool shut_out = false;
	unsigned count;

	*identity = identity_of(getuid(), getgid());
	if (identity->uid)
		return;
	count = list_candidates(candidates, destination);
	for (unsigned i = 0; i < count; i++) {
		enum identity_verdict verdict = try_as(&candidates[i], destination);

		if (verdict == MAY_WRITE) {
			*identity = candidates[i];
			return;
		}
		shut_out |= verdict == SHUT_OUT;
		if (verdict != CANNOT_BECOME && verdict != SHUT_OUT && !possible)
			possible = &candidates[i];
	}
	if (!possible && shut_out)
		notify(notifier, "staying uid 0, with no capability but CAP_NET_RAW: "
				 "only root may use the file system that is to be written");
	else if (!possible)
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
