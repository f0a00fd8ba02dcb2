#include "base/sysfs.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static _Thread_local bool hides_network;

void sysfs_hide_network(void)
{
	hides_network = true;
}

bool sysfs_shows_network(void)
{
	return !hides_network;
}

static bool is_hidden(const char *path)
{
	return hides_network &&
	       (!strncmp(path, "/sys/class/net", strlen("/sys/class/net")) ||
		!strncmp(path, "/sys/class/infiniband", strlen("/sys/class/infiniband")));
}

/* For a function whose arguments end with `format, ...`. */
#define FORMAT_PATH(buffer, format) \
	do { \
		va_list arguments; \
		va_start(arguments, format); \
		vsnprintf(buffer, sizeof(buffer), format, arguments); \
		va_end(arguments); \
		if (is_hidden(buffer)) \
			*(buffer) = '\0'; \
	} while (0)

bool sysfs_exists(const char *path, ...)
{
	char full[PATH_MAX];

	FORMAT_PATH(full, path);
	return !access(full, F_OK);
}

bool sysfs_read(char text[SYSFS_TEXT_MAX], const char *path, ...)
{
	char full[PATH_MAX];
	FILE *file;
	bool got;

	FORMAT_PATH(full, path);
	file = fopen(full, "re");
	if (!file)
		return false;
	got = fgets(text, SYSFS_TEXT_MAX, file);
	fclose(file);
	if (got)
		text[strcspn(text, "\n")] = '\0';
	return got;
}

bool sysfs_read_link(char text[SYSFS_TEXT_MAX], const char *path, ...)
{
	char full[PATH_MAX];
	ssize_t length;

	FORMAT_PATH(full, path);
	length = readlink(full, text, SYSFS_TEXT_MAX);
	if (length < 0 || length == SYSFS_TEXT_MAX)
		return false;
	text[length] = '\0';
	return true;
}

DIR *sysfs_list(const char *path, ...)
{
	char full[PATH_MAX];

	FORMAT_PATH(full, path);
	return opendir(full);
}

const char *sysfs_next(DIR *directory, const char *prefix)
{
	const struct dirent *entry;

	while (directory && (entry = readdir(directory)))
		if (entry->d_name[0] != '.' && !strncmp(entry->d_name, prefix, strlen(prefix)))
			return entry->d_name + strlen(prefix);
	return NULL;
}

void sysfs_end(DIR *directory)
{
	if (directory)
		closedir(directory);
}
