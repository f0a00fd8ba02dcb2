#include "engine/early_file.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "writer/names.h"

int early_file_open(const char *path, const struct identity *identity, bool give_away, int *fd,
		    struct error *err)
{
	struct stat status;

	*fd = -1;
	if (identity_may_write(identity, (struct destination){ .path = path }))
		return 0;
	*fd = open_for_writing(path);
	if (*fd < 0 || fstat(*fd, &status))
		return fail_to_write(path, err);
	/* Some file systems have no owners to change, and the file is no less usable there. */
	if (give_away && S_ISREG(status.st_mode) && fchown(*fd, identity->uid, identity->gid) &&
	    errno != EPERM && errno != EOPNOTSUPP)
		return fail(err, errno, NULL, "cannot give %s to %s", path, identity->name);
	return 0;
}
