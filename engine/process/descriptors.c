#include "engine/process/descriptors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sysfs.h"

void close_as_exec_would(int kept_fd)
{
	DIR *open_fds = sysfs_list("/proc/self/fd");
	const char *name;

	while ((name = sysfs_next(open_fds, ""))) {
		int fd = (int)strtol(name, NULL, 10);

		if (fd != kept_fd && fd != dirfd(open_fds) && fcntl(fd, F_GETFD) == FD_CLOEXEC)
			close(fd);
	}
	sysfs_end(open_fds);
}
