#include "engine/process/report_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "base/guard/path.h"
#include "engine/process/preopen.h"
#include "format/content.h"

int report_file_check(const char *path, struct error *err)
{
	static const char *const precious[CONTENT_BINARY + 1] = {
		[CONTENT_CAPTURE] = "a capture",
		[CONTENT_INDEX] = "the index of a capture",
		[CONTENT_SIDECAR] = "the sidecar of a capture",
		[CONTENT_BINARY] = "not a text file",
	};
	enum file_content content = file_content_of(path);
	const char *what = precious[content];

	if (content == CONTENT_UNREADABLE && errno != EACCES) /* another user may open it */
		return fail(err, errno, NULL, "%s", path);
	if (!what)
		return 0;
	return fail(err, 0, "remove it first, or write to another name",
		    "%s is %s, and the report would overwrite it", path, what);
}

bool report_file_is_descriptor(const char *path)
{
	struct guard_entry entry;
	struct error err;

	if (!strcmp(path, "-"))
		return true;
	if (guard_path_find(path, true, &entry, &err))
		return false;
	close(entry.directory);
	return entry.is_descriptor;
}

/*
 * If the path is standard output or error, returns a copy of that descriptor, and otherwise -1.
 * Opening it afresh would give it an offset of its own, and the two would overwrite each other.
 */
static int share_standard_stream(const char *path)
{
	struct stat named, stream;

	for (int fd = STDOUT_FILENO; fd <= STDOUT_FILENO + 1; fd++)
		if (!stat(path, &named) && !fstat(fd, &stream) && named.st_dev == stream.st_dev &&
		    named.st_ino == stream.st_ino)
			return fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return -1;
}

int report_file_open(const char *path, const struct session *session, int *fd, struct error *err)
{
	const struct identity *identity = session_identity(session);

	if (!path || *fd >= 0)
		return 0;
	if (!strcmp(path, "-")) {
		*fd = STDOUT_FILENO;
		return 0;
	}
	if (report_file_check(path, err)) /* again, since a series may have come to the name */
		return -1;
	if (report_file_is_descriptor(path) && (*fd = share_standard_stream(path)) >= 0)
		return 0;
	if (identity && session->phase == PHASE_PREPARING)
		return preopen_file(path, identity, session->config.user, fd, err);
	*fd = guard_open(path, FILE_REPORT, GUARD_ANY, DEFFILEMODE, err);
	return *fd < 0 ? -1 : 0;
}

FILE *report_file_begin(int fd, const char *path, struct error *err)
{
	bool adds = report_file_is_descriptor(path);
	FILE *stream;

	if (adds)
		lseek(fd, 0, SEEK_END); /* a pipe has no end to go to */
	if (adds || !guard_cut(fd, path, 0, (struct guard_cause){ .kind = FILE_REPORT }, err)) {
		if ((stream = fdopen(fd, "w")))
			return stream;
		fail(err, errno, NULL, "cannot write %s", path);
	}
	close(fd);
	return NULL;
}

int report_file_end(FILE *stream, const char *path, struct error *err)
{
	bool failed = ferror(stream);

	return fclose(stream) || failed ? fail(err, errno, NULL, "cannot write %s", path) : 0;
}
