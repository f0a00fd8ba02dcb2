#include "engine/file_uses.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/guard/path.h"
#include "engine/process/report_file.h"

static const char *const role_names[] = {
	[USE_INPUT] = "the input",
	[USE_RULES] = "the rules file",
	[USE_SET] = "the set file",
	[USE_TEXT] = "the input",
	[USE_CAPTURE] = "the output",
	[USE_SERIES] = "the output",
	[USE_INDEX] = "the index",
	[USE_DIRECTORY] = "the directory",
	[USE_TARGET] = "the output",
	[USE_REPORT] = "the report",
	[USE_PRINTED] = "what is printed to",
	[USE_METRICS] = "the metrics file",
	[USE_SOCKET] = "the control socket",
};

/*
 * For a path that does not exist: finds the nearest directory that does, following a dangling link,
 * and returns the rest of the path for the caller to free. NULL if memory is short.
 */
static char *locate_missing(const char *path, struct stat *directory)
{
	size_t bytes = strlen(path);
	struct guard_entry entry;
	char start[PATH_MAX], *missing;
	struct error err;
	int result;

	*directory = (struct stat){ 0 };
	for (;;) {
		const char *slash;

		snprintf(start, sizeof(start), "%.*s", (int)bytes, path);
		result = guard_path_find(start, true, &entry, &err);
		if (result != -ENOENT || !(slash = memrchr(path, '/', bytes)))
			break;
		bytes = (size_t)(slash - path);
	}
	if (result)
		return strdup(path);
	fstat(entry.directory, directory);
	close(entry.directory);
	if (asprintf(&missing, "%s%s", entry.name, path + bytes) < 0)
		return NULL;
	for (size_t end = strlen(missing); end > 1 && missing[end - 1] == '/';)
		missing[--end] = '\0';
	return missing;
}

int file_uses_add(struct file_uses *list, enum file_role role, const char *path,
		  bool may_be_standard, struct error *err)
{
	struct file_use use = { .role = role };
	bool reads = role < USE_FIRST_WRITTEN, exists;

	if (!path)
		return 0;
	use.is_standard = may_be_standard && !strcmp(path, "-");
	exists = !(use.is_standard ? fstat(reads ? STDIN_FILENO : STDOUT_FILENO, &use.status)
				   : stat(path, &use.status));
	if (!exists && (reads || use.is_standard))
		return 0;
	/* A terminal, /dev/null or a socket can be both standard input and output. */
	if (exists && (S_ISCHR(use.status.st_mode) || S_ISSOCK(use.status.st_mode)) &&
	    use.is_standard)
		return 0;
	if (ARRAY_RESERVE(list->uses, list->capacity, list->count + 1) &&
	    (use.path = strdup(path)) &&
	    (exists || (use.missing = locate_missing(path, &use.status)))) {
		list->uses[list->count++] = use;
		return 0;
	}
	free(use.path);
	return fail(err, ENOMEM, NULL, "cannot list the files of the command");
}

void file_uses_free(struct file_uses *list)
{
	for (size_t i = 0; i < list->count; i++) {
		free(list->uses[i].path);
		free(list->uses[i].missing);
	}
	free(list->uses);
	*list = (struct file_uses){ 0 };
}

static int compare_files(const void *left, const void *right)
{
	const struct file_use *a = left, *b = right;

	if (a->status.st_dev != b->status.st_dev)
		return a->status.st_dev < b->status.st_dev ? -1 : 1;
	if (a->status.st_ino != b->status.st_ino)
		return a->status.st_ino < b->status.st_ino ? -1 : 1;
	return strcmp(a->missing ?: "", b->missing ?: "");
}

static int compare_uses(const void *left, const void *right)
{
	const struct file_use *a = left, *b = right;

	return compare_files(a, b) ?: (int)a->role - (int)b->role;
}

static const char *name_of(enum file_role role, const char *path)
{
	if (strcmp(path, "-") != 0)
		return path;
	return role < USE_FIRST_WRITTEN ? "on standard input"
	       : role == USE_PRINTED	? "standard output"
					: "on standard output";
}

int file_uses_refuse(enum file_role role, const char *path, const struct file_use *written,
		     struct error *err)
{
	return fail(err, 0, "write to another name", "%s %s and %s %s are the same file",
		    role_names[role], name_of(role, path), role_names[written->role],
		    name_of(written->role, written->path));
}

static bool is_text(const struct file_use *use)
{
	return use->role == USE_REPORT || use->role == USE_PRINTED;
}

static bool is_added_to(const struct file_use *use)
{
	return report_file_is_descriptor(use->path);
}

/* Whether two uses of one file leave each other unharmed. `a` has the earlier role. */
static bool can_share(const struct file_use *a, const struct file_use *b)
{
	mode_t type = a->missing ? 0 : a->status.st_mode;

	if (b->role < USE_FIRST_WRITTEN || S_ISCHR(type) || S_ISSOCK(type) || S_ISDIR(type))
		return true;
	if (a->role < USE_FIRST_WRITTEN)
		return b->role == USE_SERIES; /* it takes only names that are free */
	if (a->role == USE_DIRECTORY && b->role == USE_DIRECTORY)
		return true;
	return is_text(a) && is_text(b) && (S_ISFIFO(type) || (is_added_to(a) && is_added_to(b)));
}

/* Whether a series would come to the name of a file that is yet to be made. */
static bool is_in_series(const struct file_use *use, const struct file_use *series)
{
	struct stat directory;
	char *stem = series->missing ? NULL : locate_missing(series->path, &directory);
	const char *name = stem ?: series->missing ?: "";
	const struct stat *parent = stem ? &directory : &series->status;
	size_t bytes = strlen(name);
	bool is_in = bytes && use->status.st_dev == parent->st_dev &&
		     use->status.st_ino == parent->st_ino && !strncmp(use->missing, name, bytes) &&
		     !use->missing[bytes + strspn(use->missing + bytes, "0123456789")];

	free(stem);
	return is_in;
}

static int compare_with_series(const struct file_uses *list, const struct file_use *use,
			       struct error *err)
{
	for (const struct file_use *series = list->uses; series < list->uses + list->count;
	     series++)
		if (series->role == USE_SERIES && is_in_series(use, series))
			return fail(err, 0, "write to another name",
				    "%s %s and one of the files of %s are the same file",
				    role_names[use->role], use->path, series->path);
	return 0;
}

/* Sorting puts the uses of one file together, readers first, so only neighbours are compared. */
int file_uses_compare(struct file_uses *list, struct error *err)
{
	if (list->count)
		qsort(list->uses, list->count, sizeof(*list->uses), compare_uses);
	for (size_t i = 0; i < list->count; i++) {
		const struct file_use *use = &list->uses[i];

		if (i && !compare_files(use - 1, use) && !can_share(use - 1, use))
			return file_uses_refuse(use[-1].role, use[-1].path, use, err);
		if (use->role == USE_REPORT && use->missing && compare_with_series(list, use, err))
			return -1;
	}
	return 0;
}

const struct file_use *file_uses_find(const struct file_uses *list, dev_t device, ino_t inode)
{
	const struct file_use key = { .status = { .st_dev = device, .st_ino = inode } }, *use;

	if (!list->count ||
	    !(use = bsearch(&key, list->uses, list->count, sizeof(key), compare_files)))
		return NULL;
	while (use > list->uses && !compare_files(use - 1, use))
		use--;
	return use;
}
