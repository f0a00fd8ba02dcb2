#include "base/path.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/guard/path.h"

void path_cut_last_name(char path[PATH_MAX])
{
	char *slash = strrchr(path, '/');

	if (slash)
		slash[slash == path] = '\0';
	else
		memcpy(path, ".", 2);
}

void path_make_parents(const char *path, mode_t mode)
{
	struct guard_entry entry;
	char parent[PATH_MAX];
	struct error err;

	for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(slash - path), path);
		if (!access(parent, F_OK) || guard_path_find(parent, false, &entry, &err))
			continue;
		mkdirat(entry.directory, entry.name, mode);
		close(entry.directory);
	}
}
