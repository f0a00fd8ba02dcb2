#include "capture/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "format/index.h"
#include "format/input.h"

struct entries {
	char *data; /* struct dirent64, end to end */
	size_t bytes;
};

bool is_directory(const char *path)
{
	struct stat status;

	return strcmp(path, "-") != 0 && !stat(path, &status) && S_ISDIR(status.st_mode);
}

/*
 * A file that is renamed between two reads of its directory can be missed under both names, so
 * this starts again until one read has room for everything. Returns 0 or -errno.
 */
static int read_entries(int fd, struct entries *entries)
{
	for (size_t room = 256 * KIB;; room *= 4) {
		long got = 0;

		free(entries->data);
		*entries = (struct entries){ malloc(room), 0 };
		if (!entries->data || lseek(fd, 0, SEEK_SET) < 0)
			return -errno;
		while (room - entries->bytes >= 2 * sizeof(struct dirent64) &&
		       (got = syscall(SYS_getdents64, fd, entries->data + entries->bytes,
				      room - entries->bytes)) > 0)
			entries->bytes += (size_t)got;
		if (got <= 0)
			return got ? -errno : 0;
	}
}

/* Takes the path over. */
static int append(struct file_list *list, struct listed_file file, struct error *err)
{
	if (list->count == list->capacity && list->count < FILES_MAX) {
		size_t capacity = MIN(MAX(2 * list->capacity, 64), FILES_MAX);
		struct listed_file *files = reallocarray(list->files, capacity, sizeof(file));

		if (files) {
			list->files = files;
			list->capacity = capacity;
		}
	}
	if (list->count < list->capacity) {
		list->files[list->count++] = file;
		return 0;
	}
	if (list->count == FILES_MAX)
		fail(err, 0, "name a directory further down", "more than %d files", FILES_MAX);
	else
		fail(err, ENOMEM, NULL, "%s", file.path);
	free(file.path);
	return -1;
}

/* Follows an open capture to its finished name. */
static bool find(char *path, struct stat *status)
{
	if (!stat(path, status))
		return true;
	if (errno != ENOENT)
		return false;
	path[finished_name_length(path)] = '\0';
	return !stat(path, status);
}

/* A recording has up to two of these for each capture. They should not count towards the limit. */
static bool is_sidecar(const char *name)
{
	const char *suffix = strrchr(name, '.');

	return suffix && (!strcmp(suffix, INDEX_SUFFIX) || !strcmp(suffix, ".json"));
}

static int sort_entry(struct file_list *files, struct file_list *pending, const char *directory,
		      const char *name, struct error *err)
{
	const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
	struct stat status;
	char *path;

	if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "lost+found"))
		return 0;
	if (asprintf(&path, "%s%s%s", directory, slash, name) < 0)
		return fail(err, ENOMEM, NULL, "%s", directory);
	if (!find(path, &status)) {
		int result = errno == EACCES ? fail(err, errno, NULL, "%s", path) : 0;

		free(path);
		return result;
	}
	if (S_ISREG(status.st_mode) && status.st_size && !is_sidecar(name))
		return append(files, (struct listed_file){ path, status.st_dev, status.st_ino },
			      err);
	if (S_ISDIR(status.st_mode) && !lstat(path, &status) && S_ISDIR(status.st_mode))
		return append(pending, (struct listed_file){ .path = path }, err);
	free(path);
	return 0;
}

static int list_one(struct file_list *files, struct file_list *pending, const char *path,
		    struct error *err)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct entries entries = { 0 };
	int result = fd < 0 ? -errno : read_entries(fd, &entries);

	if (fd >= 0)
		close(fd);
	if (result)
		fail(err, -result, result == -EACCES ? INPUT_GAIN_ACCESS : NULL, "%s", path);
	for (size_t at = 0; !result && at < entries.bytes;) {
		const char *entry = entries.data + at;
		unsigned short bytes;

		memcpy(&bytes, entry + offsetof(struct dirent64, d_reclen), sizeof(bytes));
		result = sort_entry(files, pending, path, entry + offsetof(struct dirent64, d_name),
				    err);
		at += bytes;
	}
	free(entries.data);
	return result ? -1 : 0;
}

/* Numbers count as numbers, so that ring10 follows ring9 where stamps are equal. */
static int compare_names(const void *left, const void *right)
{
	return strverscmp(((const struct listed_file *)left)->path,
			  ((const struct listed_file *)right)->path);
}

static int compare_identities(const void *left, const void *right)
{
	const struct listed_file *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	if (a->inode != b->inode)
		return a->inode < b->inode ? -1 : 1;
	return compare_names(left, right);
}

static bool is_link(const char *path)
{
	struct stat status;

	return !lstat(path, &status) && S_ISLNK(status.st_mode);
}

/* Of several names for a file, its own is kept, since its index goes by that. */
static void drop_repeats(struct file_list *list)
{
	size_t kept = 1;

	qsort(list->files, list->count, sizeof(*list->files), compare_identities);
	for (size_t i = 1; i < list->count; i++) {
		struct listed_file *last = &list->files[kept - 1], file = list->files[i];

		if (file.device != last->device || file.inode != last->inode) {
			list->files[kept++] = file;
		} else if (is_link(last->path)) {
			free(last->path);
			*last = file;
		} else {
			free(file.path);
		}
	}
	list->count = kept;
}

int directory_list(struct file_list *list, const char *path, const struct notifier *notifier,
		   struct error *err)
{
	struct file_list pending = { 0 };
	int result = list_one(list, &pending, path, err);
	char text[ERROR_TEXT_MAX];

	for (size_t i = 0; !result && i < pending.count; i++) {
		if (!list_one(list, &pending, pending.files[i].path, err) || err->code == ENOENT)
			continue;
		if (err->code == EACCES)
			notify(notifier, "warning: leaving out %s", error_text(err, text));
		else
			result = -1;
	}
	file_list_free(&pending);
	if (!result && list->count) {
		drop_repeats(list);
		qsort(list->files, list->count, sizeof(*list->files), compare_names);
	}
	return result;
}

void file_list_free(struct file_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->files[i].path);
	free(list->files);
	*list = (struct file_list){ 0 };
}
