#include "writer/archive/last_name.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "writer/archive/sidecar.h"

#define INFIX ".last-v1-"

static const char *path_for(const struct last_name *last, const struct archive_name *name,
			    char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/.%s" INFIX "%" PRIu64 "-%" PRIu64, last->directory,
		 last->output, name->start_s, name->sequence);
	return path;
}

static bool parse(const struct last_name *last, const char *entry, struct archive_name *name)
{
	size_t skip = 1 + strlen(last->output) + strlen(INFIX);
	char path[PATH_MAX], *rest;

	if (strlen(entry) <= skip)
		return false;
	name->start_s = strtoull(entry + skip, &rest, 10);
	name->sequence = *rest ? strtoull(rest + 1, NULL, 10) : 0;
	return !strcmp(basename(path_for(last, name, path)), entry);
}

struct archive_name last_name_load(struct last_name *last, const char *directory,
				   const char *output)
{
	DIR *entries = opendir(directory);
	struct archive_name name = { 0 };
	const struct dirent *entry;

	*last = (struct last_name){ .directory = directory, .output = output };
	pthread_mutex_init(&last->lock, NULL);
	while (entries && (entry = readdir(entries)))
		if (parse(last, entry->d_name, &name) && name.sequence > last->name.sequence)
			last->name = name;
	if (entries)
		closedir(entries);
	return last->name;
}

bool last_name_any_in(const char *directory)
{
	DIR *entries = opendir(directory);
	const struct dirent *entry;
	bool found = false;

	while (!found && entries && (entry = readdir(entries)))
		found = *entry->d_name == '.' && strstr(entry->d_name, INFIX);
	if (entries)
		closedir(entries);
	return found;
}

static int rename_or_create(const struct last_name *last, const struct archive_name *name,
			    struct error *err)
{
	char from[PATH_MAX], to[PATH_MAX];
	int fd;

	path_for(last, name, to);
	if (last->name.sequence &&
	    !guard_rename(path_for(last, &last->name, from), to, FILE_SIDECAR, err))
		return 0;
	fd = guard_open(to, FILE_SIDECAR, GUARD_OWN, ARCHIVE_FILE_MODE, err);
	if (fd < 0)
		return -1;
	close(fd);
	return 0;
}

static int sync_directory(const char *directory, struct error *err)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	/* EINVAL: this file system has no such thing. */
	int result = fd < 0 || (fsync(fd) && errno != EINVAL)
			     ? fail(err, errno, NULL, "%s", directory)
			     : 0;

	if (fd >= 0)
		close(fd);
	return result;
}

int last_name_save(struct last_name *last, const struct archive_name *name, bool sync,
		   struct error *err)
{
	int result = 0;

	pthread_mutex_lock(&last->lock);
	if (name->sequence > last->name.sequence && !(result = rename_or_create(last, name, err))) {
		last->name = *name;
		result = sync ? sync_directory(last->directory, err) : 0;
	}
	pthread_mutex_unlock(&last->lock);
	return result;
}
