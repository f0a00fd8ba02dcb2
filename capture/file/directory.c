/*
 * The walk keeps a list of directories still to read, and a set of those already read, which stops
 * loops. Links to directories are followed last, so that a directory is found under its own name if
 * it can be.
 */
#include "capture/file/directory.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "format/content.h"
#include "format/foreign.h"
#include "format/holes.h"
#include "format/index/index.h"
#include "format/input.h"

struct directory_walk {
	struct file_list *files;
	const char *directory; /* the one being listed */
	struct error *err;
	bool wants_flows;
	struct file_list directories, links; /* still to be listed; the links come last */
	void *seen; /* a tree of the directories met so far, as struct listed_file */
};

bool is_directory(const char *path)
{
	struct stat status;

	return strcmp(path, "-") != 0 && !input_stat(path, &status) && S_ISDIR(status.st_mode);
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
	if (list->count == FILES_MAX)
		fail(err, 0, "name a directory further down", "more than %d files", FILES_MAX);
	else if (ARRAY_APPEND(list->files, list->count, list->capacity, file))
		return 0;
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

/*
 * As stat(), but if a ".part" file is gone, it has probably been finished: the suffix is cut from
 * the path, and that is tried. Returns 0 or an errno value.
 */
static int find(char *path, struct stat *status)
{
	int code = input_stat(path, status) ? errno : 0;

	if (code != ENOENT || is_link(path) || !has_unfinished_name(path))
		return code;
	path[finished_name_length(path)] = '\0';
	return input_stat(path, status) ? errno : 0;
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
 * Whether rcap keeps this file beside a capture: an index, a sidecar or the like. They must not
 * count towards FILES_MAX. A capture could have such a name too, so the content decides. The
 * exception is recovery's unfinished copy, which is a capture but would repeat its original.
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

/* Flow files and their companions are kept for months, and so are too many to look into. */
static bool is_unwanted_flow_file(const struct directory_walk *walk, const char *name)
{
	const char *suffix = strrchr(name, '.');

	return is_named_like_flow_file(name) &&
	       (!walk->wants_flows || !strcmp(suffix, ".json") || !strcmp(suffix, DAMAGED_SUFFIX) ||
		!strcmp(suffix, ".mending"));
}

/* Puts a directory's entry on the list where it belongs, if any. */
static int sort_entry(void *context, const char *name)
{
	struct directory_walk *walk = context;
	const char *slash = walk->directory[strlen(walk->directory) - 1] == '/' ? "" : "/";
	struct error *err = walk->err;
	struct stat status;
	char *path;
	int code;

	if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "lost+found") ||
	    is_unwanted_flow_file(walk, name))
		return 0;
	if (asprintf(&path, "%s%s%s", walk->directory, slash, name) < 0)
		return fail(err, ENOMEM, NULL, "%s", walk->directory);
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

static int compare_versions(const void *left, const void *right)
{
	const struct listed_file *a = left, *b = right;

	return COMPARE(a->device, b->device) ?: COMPARE(a->inode, b->inode);
}

/* Returns 1 the first time, 0 after that, or -ENOMEM. */
static int note_directory(struct directory_walk *walk, dev_t device, ino_t inode)
{
	struct listed_file *identity = malloc(sizeof(*identity)), **found;

	if (!identity)
		return -ENOMEM;
	*identity = (struct listed_file){ .device = device, .inode = inode };
	found = tsearch(identity, &walk->seen, compare_versions);
	if (found && *found == identity)
		return 1;
	free(identity);
	return found ? 0 : -ENOMEM;
}

/* Marks the directory and those above it as read. A link to one would loop, or widen the search. */
static void note_ancestors(struct directory_walk *walk, const char *path)
{
	char above[PATH_MAX];
	struct stat status;
	size_t length = (size_t)snprintf(above, sizeof(above), "%s", path);

	while (length < sizeof(above) && !input_stat(above, &status) &&
	       note_directory(walk, status.st_dev, status.st_ino) > 0)
		length += (size_t)snprintf(above + length, sizeof(above) - length, "/..");
}

/* Returns 0, -1, or an errno value if the directory cannot be read. */
static int list_one(struct directory_walk *walk, const char *path)
{
	walk->directory = path;
	return input_ops_for(path)->list(path, sort_entry, walk);
}

/* Takes the directory's path over. */
static int list_below(struct directory_walk *walk, struct listed_file directory, struct error *err)
{
	int first = note_directory(walk, directory.device, directory.inode);
	int result = first > 0 ? list_one(walk, directory.path) : -first;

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
	return compare_versions(left, right) ?: compare_names(left, right);
}

/*
 * Keeps one name for each file, and not a link if it can, since the index lies beside the real
 * name.
 */
static void drop_repeats(struct file_list *list)
{
	size_t kept = 1;

	qsort(list->files, list->count, sizeof(*list->files), compare_identities);
	for (size_t i = 1; i < list->count; i++) {
		struct listed_file *last = &list->files[kept - 1], file = list->files[i];

		if (file.code || last->code || compare_versions(&file, last)) {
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

static int list_all(struct file_list *list, const char *path, bool wants_flows, struct error *err)
{
	struct directory_walk walk = { .files = list, .err = err, .wants_flows = wants_flows };
	int result = list_one(&walk, path);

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

int directory_list(struct file_list *list, const char *path, struct error *err)
{
	return list_all(list, path, false, err);
}

int directory_list_with_flows(struct file_list *list, const char *path, struct error *err)
{
	return list_all(list, path, true, err);
}

void file_list_free(struct file_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->files[i].path);
	free(list->files);
	*list = (struct file_list){ 0 };
}
