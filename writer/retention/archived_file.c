#include "writer/retention/archived_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/guard/guard.h"
#include "format/pcap/reader.h"
#include "writer/retention/hook_mark.h"

struct archived_file *archived_file_new(const char *path, bool has_hook)
{
	size_t bytes = strlen(path) + 1;
	struct archived_file *file = calloc(1, sizeof(*file) + bytes);

	if (file) {
		file->has_hook = has_hook;
		memcpy(file->path, path, bytes);
	}
	return file;
}

/* The window is kept after the path, so that other files pay nothing for it. */
struct archived_file *archived_file_with_sidecar(const char *path, bool has_hook,
						 const struct sidecar *sidecar)
{
	size_t at =
		ROUND_UP(sizeof(struct archived_file) + strlen(path) + 1, _Alignof(struct window));
	struct archived_file *plain = archived_file_new(path, has_hook), *file = plain;

	if (plain && sidecar->window && !(file = realloc(plain, at + sizeof(struct window))))
		free(plain);
	if (!file)
		return NULL;
	file->sidecar_state = SIDECAR_KNOWN;
	file->sidecar = *sidecar;
	if (sidecar->window)
		file->sidecar.window =
			memcpy((char *)file + at, sidecar->window, sizeof(struct window));
	return file;
}

static const char *path_with(const struct archived_file *file, const char *suffix,
			     char path[PATH_MAX])
{
	if (snprintf(path, PATH_MAX, "%s%s", file->path, suffix) >= PATH_MAX)
		*path = '\0';
	return path;
}

static const char *own_suffix(const struct archived_file *file)
{
	return archive_suffixes[file->unfinished ? ROLE_PART : ROLE_CAPTURE];
}

static bool find(const struct archived_file *file, const char *suffix, struct stat *status)
{
	char path[PATH_MAX];

	errno = ENOENT; /* for what is no regular file */
	return !lstat(path_with(file, suffix, path), status) && S_ISREG(status->st_mode);
}

/* Whether the first packet has this stamp. With 0, whether it is a capture with no packet. */
static bool begins_at(const char *path, uint64_t first_ns)
{
	struct link_table *links = calloc(1, sizeof(*links));
	struct reader reader;
	struct batch batch;
	struct error err;
	bool begins;

	if (!links)
		return false;
	if (!reader_open(&reader, path, INPUT_FRUGAL, links, &err) &&
	    reader_read_one(&reader, &batch, &err) == READ_MORE)
		begins = batch.packets[0].time_ns == first_ns;
	else
		begins = reader.recognised && !first_ns;
	reader_close(&reader);
	free(links);
	return begins;
}

/* Whether the capture is there, and is the one that rcap wrote. */
static bool find_capture(const struct archived_file *file, struct stat *status)
{
	if (!find(file, own_suffix(file), status))
		return false;
	if (file->sidecar_state != SIDECAR_NONE ||
	    ((uint64_t)status->st_size == file->sidecar.bytes &&
	     (timespec_to_ns(status->st_mtim) == file->written_ns || !status->st_size ||
	      begins_at(file->path, file->sidecar.first_ns))))
		return true;
	errno = ESTALE;
	return false;
}

static void add_sizes(struct archived_file *file, const struct stat *status)
{
	file->bytes += (uint64_t)status->st_size;
	file->disk_bytes += freeable_bytes(status);
}

bool archived_file_measure(struct archived_file *file)
{
	struct stat status;
	bool found = find_capture(file, &status);

	if (!found && errno != ENOENT)
		return false;
	file->bytes = file->disk_bytes = 0;
	if (found) {
		add_sizes(file, &status);
		file->written_ns = timespec_to_ns(status.st_mtim);
	}
	for (const char *const *suffix = hook_suffixes; file->has_hook && *suffix; suffix++) {
		if (!find(file, *suffix, &status))
			continue;
		found = true;
		add_sizes(file, &status);
		file->written_ns = file->written_ns ?: timespec_to_ns(status.st_mtim);
	}
	if (file->unfinished || file->sidecar_state == SIDECAR_UNWRITTEN)
		file->bytes += sidecar_bytes_max(file->sidecar.window);
	else if (file->sidecar_state != SIDECAR_NONE &&
		 find(file, archive_suffixes[ROLE_SIDECAR], &status))
		add_sizes(file, &status);
	if (find(file, archive_suffixes[ROLE_INDEX], &status))
		add_sizes(file, &status);
	if (file->sidecar_state != SIDECAR_NONE &&
	    find(file, archive_suffixes[ROLE_DAMAGED], &status))
		add_sizes(file, &status);
	errno = ENOENT;
	return found;
}

void archived_file_span(struct archived_file *file, uint64_t *first_ns, uint64_t *last_ns)
{
	char path[PATH_MAX];

	if (file->sidecar_state == SIDECAR_UNREAD) {
		if (!sidecar_read(path_with(file, archive_suffixes[ROLE_SIDECAR], path),
				  &file->sidecar)) {
			file->sidecar.first_ns = file->name.start_s * NS_PER_S;
			file->sidecar.last_ns = file->written_ns;
		}
		file->sidecar_state = SIDECAR_KNOWN;
	}
	*first_ns = file->sidecar.first_ns;
	*last_ns = file->sidecar.last_ns;
}

bool archived_file_retry_sidecar(struct archived_file *file)
{
	char path[PATH_MAX];

	if (file->sidecar_state == SIDECAR_UNWRITTEN &&
	    !sidecar_write(path_with(file, archive_suffixes[ROLE_SIDECAR], path), &file->sidecar))
		file->sidecar_state = SIDECAR_KNOWN;
	return file->sidecar_state != SIDECAR_UNWRITTEN;
}

int archived_file_finish(struct archived_file *file, int fd)
{
	char path[PATH_MAX];
	int result;

	if (fdatasync(fd))
		return -errno;
	/* First, so that the sidecar's sync covers it, and no finished file is without it. */
	if (file->has_hook)
		hook_mark_set(file->path);
	result = sidecar_write(path_with(file, archive_suffixes[ROLE_SIDECAR], path),
			       &file->sidecar);
	/* Even an empty sidecar marks the capture as rcap's, for the budgets of later runs. */
	if (result && access(path, F_OK))
		return result;
	file->sidecar_state = result ? SIDECAR_UNWRITTEN : SIDECAR_KNOWN;
	result = guard_rename(path_with(file, archive_suffixes[ROLE_PART], path), file->path,
			      FILE_CAPTURE, NULL);
	file->unfinished = result;
	return result;
}

static int remove_one(const struct archived_file *file, const char *suffix, enum file_kind kind,
		      struct error *err)
{
	char path[PATH_MAX];
	struct stat status;
	int result;

	if (!find(file, suffix, &status))
		return 0;
	result = guard_remove(path_with(file, suffix, path), (struct guard_cause){ .kind = kind },
			      err);
	return result == -ENOENT ? 0 : result;
}

int archived_file_remove_copies(const struct archived_file *file, struct error *err)
{
	int result = 0;

	for (const char *const *suffix = hook_suffixes; file->has_hook && *suffix && !result;
	     suffix++)
		result = remove_one(file, *suffix, FILE_CAPTURE, err);
	return result;
}

int archived_file_remove(const struct archived_file *file, bool by_limit, struct error *err)
{
	int result = remove_one(file, own_suffix(file), FILE_CAPTURE, err);

	if (result || (result = archived_file_remove_copies(file, err)))
		return result;
	remove_one(file, archive_suffixes[ROLE_INDEX], FILE_INDEX, NULL);
	if (file->sidecar_state == SIDECAR_NONE)
		return 0;
	if (by_limit)
		remove_one(file, archive_suffixes[ROLE_DAMAGED], FILE_CAPTURE, NULL);
	remove_one(file, archive_suffixes[ROLE_MENDING], FILE_CAPTURE, NULL);
	remove_one(file, archive_suffixes[ROLE_SIDECAR], FILE_SIDECAR, NULL);
	return 0;
}

void archived_files_insert(struct archived_files *files, struct archived_file *file)
{
	struct archived_file *before = TAILQ_LAST(files, archived_files);

	while (before && before->name.sequence > file->name.sequence)
		before = TAILQ_PREV(before, archived_files, link);
	if (before)
		TAILQ_INSERT_AFTER(files, before, file, link);
	else
		TAILQ_INSERT_HEAD(files, file, link);
}

void archived_files_free(struct archived_files *files)
{
	for (struct archived_file *file = TAILQ_FIRST(files), *next; file; file = next) {
		next = TAILQ_NEXT(file, link);
		free(file);
	}
	TAILQ_INIT(files);
}
