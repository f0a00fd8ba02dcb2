#include "capture/file/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "format/content.h"
#include "format/holes.h"
#include "format/index/index.h"
#include "format/input.h"

struct entries {
	char *data; /* struct dirent64, end to end */
	size_t bytes;
};

struct directory_walk {
	struct file_list *files;
	struct file_list directories, links; /* still to be listed; the links come last */
	void *seen; /* a tree of struct directory_identity, for directories */
};

struct directory_identity {
	dev_t device;
	ino_t inode;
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

struct listed_file listed_file_of(char *path, const struct stat *status)
{
	return (struct listed_file){ .path = path,
				     .device = status->st_dev,
				     .inode = status->st_ino,
				     .mode = status->st_mode,
				     .uid = status->st_uid,
				     .gid = status->st_gid,
				     .modified_ns = modified_ns(status) };
}

int file_list_add(struct file_list *list, struct listed_file file, struct error *err)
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

static bool is_link(const char *path)
{
	struct stat status;

	return !lstat(path, &status) && S_ISLNK(status.st_mode);
}

/* Follows an open capture to its finished name. Returns 0 or an errno value. */
static int find(char *path, struct stat *status)
{
	int code = stat(path, status) ? errno : 0;

	if (code != ENOENT || is_link(path) || !path[finished_name_length(path)])
		return code;
	path[finished_name_length(path)] = '\0';
	return stat(path, status) ? errno : 0;
}

static bool stands_beside_capture(const char *path, const char *suffix)
{
	int stem = (int)(suffix - path);
	char capture[PATH_MAX + sizeof(".part")];
	struct stat status;

	snprintf(capture, sizeof(capture), "%.*s.part", stem, path);
	return !find(capture, &status) && S_ISREG(status.st_mode);
}

/*
 * A recording has several of these for each capture. They should not count towards the limit. A
 * capture may have such a name too, but recovery's unfinished copy would repeat its original.
 */
static bool is_companion(const char *path)
{
	const char *suffix = strrchr(path, '.') ?: "";

	if (!strcmp(suffix, ".mending"))
		return stands_beside_capture(path, suffix);
	if (strcmp(suffix, INDEX_SUFFIX) != 0 && strcmp(suffix, ".json") != 0 &&
	    strcmp(suffix, DAMAGED_SUFFIX) != 0)
		return false;
	switch (file_content_of(path)) {
	case CONTENT_CAPTURE: /* which is also said of the zeros that a power cut leaves */
		return file_begins_with_zeros(path);
	case CONTENT_NOTHING:
	case CONTENT_UNREADABLE:
		return stands_beside_capture(path, suffix);
	default:
		return true;
	}
}

static int sort_entry(struct directory_walk *walk, const char *directory, const char *name,
		      struct error *err)
{
	const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
	struct stat status;
	char *path;
	int code;

	if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "lost+found"))
		return 0;
	if (asprintf(&path, "%s%s%s", directory, slash, name) < 0)
		return fail(err, ENOMEM, NULL, "%s", directory);
	code = find(path, &status);
	if (!code && S_ISDIR(status.st_mode))
		return file_list_add(is_link(path) ? &walk->links : &walk->directories,
				     listed_file_of(path, &status), err);
	if (!code && S_ISREG(status.st_mode) && status.st_size && !is_companion(path))
		return file_list_add(walk->files, listed_file_of(path, &status), err);
	if (code && (code != ENOENT || is_link(path)) && !is_companion(path))
		return file_list_add(walk->files,
				     (struct listed_file){ .path = path, .code = code }, err);
	free(path);
	return 0;
}

static int compare_directories(const void *left, const void *right)
{
	const struct directory_identity *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->inode > b->inode) - (a->inode < b->inode);
}

/* Returns 1 the first time, 0 after that, or -ENOMEM. */
static int note_directory(struct directory_walk *walk, dev_t device, ino_t inode)
{
	struct directory_identity *identity = malloc(sizeof(*identity)), **found;

	if (!identity)
		return -ENOMEM;
	*identity = (struct directory_identity){ device, inode };
	found = tsearch(identity, &walk->seen, compare_directories);
	if (found && *found == identity)
		return 1;
	free(identity);
	return found ? 0 : -ENOMEM;
}

/* A link to one of these is a loop, and would widen the search as well. */
static void note_ancestors(struct directory_walk *walk, const char *path)
{
	char above[PATH_MAX];
	struct stat status;
	size_t length = (size_t)snprintf(above, sizeof(above), "%s", path);

	while (length < sizeof(above) && !stat(above, &status) &&
	       note_directory(walk, status.st_dev, status.st_ino) > 0)
		length += (size_t)snprintf(above + length, sizeof(above) - length, "/..");
}

/* Returns 0, -1, or an errno value if the directory cannot be read. */
static int list_one(struct directory_walk *walk, const char *path, struct error *err)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct entries entries = { 0 };
	int result = fd < 0 ? errno : -read_entries(fd, &entries);

	if (fd >= 0)
		close(fd);
	for (size_t at = 0; !result && at < entries.bytes;) {
		const char *entry = entries.data + at;
		unsigned short bytes;

		memcpy(&bytes, entry + offsetof(struct dirent64, d_reclen), sizeof(bytes));
		result = sort_entry(walk, path, entry + offsetof(struct dirent64, d_name), err);
		at += bytes;
	}
	free(entries.data);
	return result;
}

/* Takes the directory's path over. */
static int list_below(struct directory_walk *walk, struct listed_file directory, struct error *err)
{
	int first = note_directory(walk, directory.device, directory.inode);
	int result = first > 0 ? list_one(walk, directory.path, err) : -first;

	if (result > 0 && result != ENOENT)
		return file_list_add(walk->files,
				     (struct listed_file){ .path = directory.path, .code = result },
				     err);
	free(directory.path);
	return result < 0 ? -1 : 0;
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

/* Of several names for a file, its own is kept, since its index goes by that. */
static void drop_repeats(struct file_list *list)
{
	size_t kept = 1;

	qsort(list->files, list->count, sizeof(*list->files), compare_identities);
	for (size_t i = 1; i < list->count; i++) {
		struct listed_file *last = &list->files[kept - 1], file = list->files[i];

		if (file.code || last->code || file.device != last->device ||
		    file.inode != last->inode) {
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

int directory_list(struct file_list *list, const char *path, struct error *err)
{
	struct directory_walk walk = { .files = list };
	int result = list_one(&walk, path, err);

	if (result > 0)
		result = fail(err, result, result == EACCES ? INPUT_GAIN_ACCESS : NULL, "%s", path);
	note_ancestors(&walk, path);
	while (!result && (walk.directories.count || walk.links.count)) {
		struct file_list *pending =
			walk.directories.count ? &walk.directories : &walk.links;

		result = list_below(&walk, pending->files[--pending->count], err);
	}
	file_list_free(&walk.directories);
	file_list_free(&walk.links);
	tdestroy(walk.seen, free);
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
