#include "writer/archive/replay_check.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

#include "writer/archive/name.h"
#include "writer/archive/sidecar.h"

/* The newest file decides, since a replay never comes after a live one. */
static bool is_live_output(const char *directory, const char *output)
{
	char path[PATH_MAX], prefix[PATH_MAX];
	struct archive_name name, newest = { 0 };
	struct sidecar sidecar;
	enum archive_role role;
	DIR *listing;

	if (snprintf(path, sizeof(path), "%s/%s", directory, output) >= (int)sizeof(path) ||
	    snprintf(prefix, sizeof(prefix), "%s/%s", path, output) >= (int)sizeof(prefix) ||
	    !(listing = opendir(path)))
		return false;
	/* A hook may have given the capture another suffix, so its sidecar's name counts. */
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (archive_name_parse(entry->d_name, output, &name, &role) &&
		    (name.sequence > newest.sequence ||
		     (name.sequence == newest.sequence && role == ROLE_SIDECAR)))
			newest = name;
	closedir(listing);
	if (!newest.sequence)
		return false;
	archive_name_format(path, prefix, &newest, ROLE_SIDECAR);
	return !sidecar_read(path, &sidecar) || !sidecar.replay;
}

int replay_check_directory(const char *directory, struct error *err)
{
	DIR *listing = opendir(directory);
	int result = 0;

	if (!listing)
		return errno == ENOENT ? 0 : fail(err, errno, NULL, "cannot open %s", directory);
	for (const struct dirent *entry; !result && (entry = readdir(listing));)
		if (*entry->d_name != '.' && is_live_output(directory, entry->d_name))
			result = fail(err, 0, "split the capture into another, with --directory",
				      "%s holds a live recording, in %s", directory, entry->d_name);
	closedir(listing);
	return result;
}
