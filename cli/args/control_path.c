#include "cli/args/control_path.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SYSTEM_DIRECTORY "/run/rcap"
#define SYSTEM_PATH SYSTEM_DIRECTORY "/control"

static const char *own_path(char path[PATH_MAX])
{
	const char *directory = getenv("XDG_RUNTIME_DIR");

	if (!getuid() || !directory || *directory != '/')
		return NULL;
	snprintf(path, PATH_MAX, "%s/rcap/control", directory);
	return path;
}

const char *control_path_to_serve(char path[PATH_MAX])
{
	return !getuid() || !access(SYSTEM_DIRECTORY, W_OK) ? SYSTEM_PATH : own_path(path);
}

const char *control_path_to_ask(char path[PATH_MAX])
{
	return own_path(path) && !access(path, F_OK) ? path : SYSTEM_PATH;
}
