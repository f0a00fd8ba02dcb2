/*
 * Every operation first resolves its path to an open directory and a name in it (path.h). It checks
 * that entry against the inputs (inputs.h) and other writers' locks (lock.h), and then acts through
 * the directory's descriptor. So no directory in the path can be swapped for a link between the
 * check and the act.
 */
#include "base/guard/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/guard/inputs.h"
#include "base/guard/lock.h"
#include "base/guard/mode.h"
#include "base/guard/path.h"

/* Somewhere to write the error of a caller that wants none. It lasts until the function ends. */
#define OR_DISCARDED(err) ((err) ?: &(struct error){ 0 })

/* Public functions return through this, so that errno agrees with their result. */
static int finish(int result)
{
	if (result < 0)
		errno = -result;
	return result;
}

static int fail_from_errno(const char *path, struct error *err)
{
	int code = errno;

	error_set(err, code, NULL, "%s", path);
	return -code;
}

static int refuse_input(const char *path, struct error *err)
{
	error_set(err, 0, "write to another file", "%s is one of the files being read", path);
	return -EPERM;
}

static int refuse_busy(const char *path, struct error *err)
{
	error_set(err, 0, "stop that capture, or write to another file",
		  "%s is being written by another rcap", path);
	return -EBUSY;
}

bool guard_is_being_written(int fd)
{
	return guard_lock_holder(fd) != HELD_BY_NONE;
}

/*
 * A non-blocking open of a FIFO for writing fails while there is no reader (fifo(7)). So this
 * process briefly is one.
 */
static int open_unread_fifo(const struct guard_entry *entry, int flags)
{
	int both = openat(entry->directory, entry->name, O_RDWR | flags);
	int fd = both < 0 ? -1 : openat(entry->directory, entry->name, O_WRONLY | flags);

	if (both >= 0)
		close(both);
	return fd;
}

/*
 * O_NONBLOCK keeps open() from waiting on a FIFO, and is cleared afterwards. O_CREAT stays on for a
 * file that exists, because the kernel applies fs.protected_regular only with it.
 */
static int open_entry(const struct guard_entry *entry, enum guard_opening opening, mode_t mode)
{
	int flags = O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (entry->is_descriptor ? 0 : O_NOFOLLOW);
	int access = opening == GUARD_EXISTING ? O_RDWR : O_WRONLY | O_CREAT, fd;

	if (opening == GUARD_NEW || (opening != GUARD_EXISTING && !entry->exists))
		access |= O_EXCL;
	fd = openat(entry->directory, entry->name, access | flags, guard_mode_at_creation(mode));
	if (fd < 0 && errno == ENXIO && opening == GUARD_ANY && S_ISFIFO(entry->status.st_mode))
		fd = open_unread_fifo(entry, flags);
	if (fd >= 0)
		fcntl(fd, F_SETFL, 0);
	return fd;
}

/* Checks that the file is the one that was looked up, locks it, and limits who may read it. */
static int check_opened(int fd, const char *path, const struct guard_entry *entry,
			enum guard_opening opening, mode_t mode, struct error *err)
{
	struct stat status;

	if (fstat(fd, &status))
		return fail_from_errno(path, err);
	if (entry->exists &&
	    (status.st_dev != entry->status.st_dev || status.st_ino != entry->status.st_ino)) {
		error_set(err, 0, NULL, "%s was replaced while it was being opened", path);
		return -ESTALE;
	}
	if (!S_ISREG(status.st_mode) && opening != GUARD_ANY) {
		error_set(err, 0, NULL, "%s is not a regular file", path);
		return -EINVAL;
	}
	if (!S_ISREG(status.st_mode))
		return 0;
	if (!guard_lock_file(fd))
		return refuse_busy(path, err);
	/* The shell chose the mode of /dev/stdout, and a file under repair keeps its own. */
	if (entry->is_descriptor || opening == GUARD_EXISTING ||
	    guard_mode_limit(fd, !entry->exists, mode))
		return 0;
	error_set(err, 0, "remove it first, or write to another file",
		  "%s is open to users who may not read the input, and cannot be closed to them",
		  path);
	return -EPERM;
}

static int open_path(const char *path, enum guard_opening opening, mode_t mode, struct error *err)
{
	struct guard_entry entry;
	int fd = -1, result = guard_path_find(path, opening == GUARD_ANY, &entry, err);

	if (result)
		return result;
	if (opening != GUARD_NEW && entry.exists && guard_is_protected(&entry.status, NULL))
		result = refuse_input(path, err);
	else if ((fd = open_entry(&entry, opening, mode)) < 0)
		result = fail_from_errno(path, err);
	else if ((result = check_opened(fd, path, &entry, opening, mode, err)))
		close(fd);
	close(entry.directory);
	return result ? result : fd;
}

int guard_open(const char *path, enum file_kind kind, enum guard_opening opening, mode_t mode,
	       struct error *err)
{
	int fd;

	err = OR_DISCARDED(err);
	fd = open_path(path, opening, mode, err);
	if (fd == -EEXIST && opening != GUARD_NEW) /* somebody made it in between */
		fd = open_path(path, opening, mode, err);
	if (fd == -EBUSY && kind == FILE_REPORT)
		err->remedy = "give each rcap a report of its own";
	return finish(fd);
}

int guard_open_temporary(const char *directory)
{
	int fd = open(directory, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);

	return fd < 0 ? -errno : fd;
}

int guard_cut(int fd, const char *path, uint64_t bytes, struct guard_cause cause, struct error *err)
{
	struct stat status;

	err = OR_DISCARDED(err);
	if (fstat(fd, &status))
		return finish(fail_from_errno(path, err));
	if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size == bytes)
		return 0;
	if (guard_is_protected(&status, NULL))
		return finish(refuse_input(path, err));
	if (guard_lock_holder(fd) == HELD_BY_OTHER)
		return finish(refuse_busy(path, err));
	if (ftruncate(fd, (off_t)bytes))
		return finish(fail_from_errno(path, err));
	if (cause.kind == FILE_CAPTURE && (uint64_t)status.st_size > bytes)
		notify(cause.notifier, "cut %s from %" PRIu64 " to %" PRIu64 " bytes: %s", path,
		       (uint64_t)status.st_size, bytes, cause.reason);
	return 0;
}

static enum lock_holder holder_of(const struct guard_entry *entry)
{
	int fd =
		openat(entry->directory, entry->name,
		       O_RDONLY | O_NONBLOCK | O_CLOEXEC | (entry->is_descriptor ? 0 : O_NOFOLLOW));
	enum lock_holder holder = fd < 0 ? HELD_BY_NONE : guard_lock_holder(fd);

	if (fd >= 0)
		close(fd);
	return holder;
}

int guard_check(const char *path, bool follow, uid_t user, struct error *err)
{
	struct guard_entry entry;
	int result = guard_path_find_for(user, path, follow, &entry, err);

	/*
	 * Only a planted link is refused here: `user` may have access where this process has none.
	 */
	if (result)
		return result == -EPERM && !err->code ? finish(result) : 0;
	if ((entry.exists && S_ISREG(entry.status.st_mode) && holder_of(&entry) == HELD_BY_OTHER) ||
	    guard_lock_is_in_ring(entry.directory, entry.name))
		result = refuse_busy(path, err);
	close(entry.directory);
	return finish(result);
}

/* Whether the file at this entry may be removed, renamed or replaced. */
static int check_expendable(const struct guard_entry *entry, const char *path, enum file_kind kind,
			    struct error *err)
{
	mode_t mode = entry->status.st_mode;

	if (!entry->exists)
		return 0;
	if (kind == FILE_SOCKET ? !S_ISSOCK(mode) : !S_ISREG(mode) && !S_ISLNK(mode)) {
		error_set(err, 0, NULL, "%s is not a %s", path,
			  kind == FILE_SOCKET ? "socket" : "regular file");
		return S_ISDIR(mode) ? -EISDIR : -EINVAL;
	}
	if (guard_is_protected(&entry->status, NULL))
		return refuse_input(path, err);
	return S_ISREG(mode) && holder_of(entry) == HELD_BY_OTHER ? refuse_busy(path, err) : 0;
}

int guard_remove(const char *path, struct guard_cause cause, struct error *err)
{
	struct guard_entry entry;
	int result;

	err = OR_DISCARDED(err);
	if ((result = guard_path_find(path, false, &entry, err)))
		return finish(result);
	result = check_expendable(&entry, path, cause.kind, err);
	if (!result && unlinkat(entry.directory, entry.name, 0))
		result = fail_from_errno(path, err);
	close(entry.directory);
	if (!result && cause.kind == FILE_CAPTURE && entry.status.st_size)
		notify(cause.notifier, "removed %s (%" PRIu64 " bytes): %s", path,
		       (uint64_t)entry.status.st_size, cause.reason);
	return finish(result);
}

static int rename_entry(const struct guard_entry *from, const char *to, enum file_kind kind,
			bool repairs, struct error *err)
{
	struct guard_entry target;
	int result = guard_path_find(to, false, &target, err);

	if (result)
		return result;
	if (repairs && !target.exists) {
		error_set(err, ENOENT, NULL, "%s", to);
		result = -ENOENT;
	} else if (kind == FILE_CAPTURE && target.exists && !repairs) {
		error_set(err, EEXIST, NULL, "%s", to);
		result = -EEXIST;
	} else if (!(result = check_expendable(&target, to, kind, err)) &&
		   renameat(from->directory, from->name, target.directory, target.name)) {
		result = fail_from_errno(to, err);
	}
	close(target.directory);
	return result;
}

static int rename_path(const char *from, const char *to, enum file_kind kind, bool repairs,
		       struct error *err)
{
	struct guard_entry source;
	int result;

	err = OR_DISCARDED(err);
	if ((result = guard_path_find(from, false, &source, err)))
		return finish(result);
	if (!(result = check_expendable(&source, from, kind, err)))
		result = rename_entry(&source, to, kind, repairs, err);
	close(source.directory);
	return finish(result);
}

int guard_rename(const char *from, const char *to, enum file_kind kind, struct error *err)
{
	return rename_path(from, to, kind, false, err);
}

int guard_replace(const char *copy, const char *capture, struct error *err)
{
	return rename_path(copy, capture, FILE_CAPTURE, true, err);
}
