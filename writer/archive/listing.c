/*
 * A name alone does not make a file rcap's, since somebody may have copied it there. A finished
 * capture is rcap's if it has a sidecar. A .part file is if nobody holds its lock and it begins
 * like a capture. Any other file is counted, and never removed.
 */
#include "writer/archive/listing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "base/path.h"
#include "format/pcap/salvage.h"
#include "writer/retention/hook_mark.h"

struct found_name {
	struct archive_name name;
	enum archive_role role;
	bool is_copy; /* the name is a capture's, with a compressor's suffix */
};

static bool exists(const char *prefix, const struct archive_name *name, enum archive_role role)
{
	char path[PATH_MAX];
	struct stat status;

	return !lstat(archive_name_format(path, prefix, name, role), &status) &&
	       S_ISREG(status.st_mode);
}

static bool parse_copy(const char *entry, const char *output, struct found_name *found)
{
	const char *dot = strrchr(entry, '.');
	char plain[NAME_MAX + 1];

	for (const char *const *suffix = hook_suffixes; dot && *suffix; suffix++) {
		if (strcmp(dot, *suffix) != 0)
			continue;
		snprintf(plain, sizeof(plain), "%.*s", (int)(dot - entry), entry);
		found->is_copy = true;
		return archive_name_parse(plain, output, &found->name, &found->role) &&
		       found->role == ROLE_CAPTURE;
	}
	return false;
}

/* A .zst may be rcap's own or a hook's copy. It is a copy if the sidecar's name has no .zst. */
static bool parse_entry(const char *prefix, const char *entry, struct found_name *found)
{
	const char *output = basename(prefix);
	struct found_name copy;

	found->is_copy = false;
	if (!archive_name_parse(entry, output, &found->name, &found->role))
		return parse_copy(entry, output, found);
	if (parse_copy(entry, output, &copy) && exists(prefix, &copy.name, ROLE_SIDECAR))
		*found = copy;
	return true;
}

enum entry_kind archive_judge_entry(const char *prefix, const char *entry, bool has_hook)
{
	struct found_name found;

	if (!parse_entry(prefix, entry, &found))
		return ENTRY_FOREIGN;
	if (found.role != ROLE_CAPTURE && found.role != ROLE_DAMAGED)
		return ENTRY_BUDGETED;
	return (has_hook || !found.is_copy) && exists(prefix, &found.name, ROLE_SIDECAR)
		       ? ENTRY_BUDGETED
		       : ENTRY_UNBUDGETED;
}

static const char *directory_of(const char *prefix, char directory[PATH_MAX])
{
	snprintf(directory, PATH_MAX, "%s", prefix);
	path_cut_last_name(directory);
	return directory;
}

uint64_t archive_freeable_bytes(const char *prefix, uint64_t enough_bytes)
{
	char path[PATH_MAX];
	DIR *directory = opendir(directory_of(prefix, path));
	const struct dirent *entry;
	struct stat status;
	uint64_t bytes = 0;

	if (!directory)
		return 0;
	while (bytes < enough_bytes && (entry = readdir(directory)))
		if (archive_judge_entry(prefix, entry->d_name, true) == ENTRY_BUDGETED &&
		    !fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW))
			bytes += freeable_bytes(&status);
	closedir(directory);
	return bytes;
}

/* Whoever writes a .part file holds a lock on it, as a replay into the same directory would. */
static bool is_abandoned_part(const char *prefix, const struct archive_name *name)
{
	char path[PATH_MAX];
	int fd = open(archive_name_format(path, prefix, name, ROLE_PART),
		      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	bool abandoned;

	if (fd < 0)
		return false;
	abandoned = (!flock(fd, LOCK_SH | LOCK_NB) || errno != EWOULDBLOCK) &&
		    salvage_recognises(fd, name->flows);
	close(fd);
	return abandoned;
}

static int add_file(const char *prefix, const struct found_name *found, bool has_hook,
		    struct listing *listing)
{
	char path[PATH_MAX];
	struct archived_file *file = archived_file_new(
		archive_name_format(path, prefix, &found->name, ROLE_CAPTURE), has_hook);

	if (!file)
		return -ENOMEM;
	file->name = found->name;
	file->unfinished = found->role == ROLE_PART;
	if (archived_file_measure(file)) {
		TAILQ_INSERT_TAIL(&listing->files, file, link);
	} else {
		listing->unknown_files++;
		free(file);
	}
	return 0;
}

/*
 * For a sidecar, an index or a temporary copy. It is removed if its capture is gone, unless a hook
 * has replaced the capture with a compressed copy, which is found by way of the sidecar.
 */
static int list_companion(const char *prefix, const struct found_name *found, bool has_hook,
			  struct listing *listing)
{
	struct guard_cause cause = { .kind = found->role == ROLE_INDEX ? FILE_INDEX
								       : FILE_SIDECAR };
	struct sidecar sidecar;
	char path[PATH_MAX];

	if (exists(prefix, &found->name, ROLE_PART) || exists(prefix, &found->name, ROLE_CAPTURE))
		return 0;
	if (found->role == ROLE_SIDECAR &&
	    hook_has_compressed(archive_name_format(path, prefix, &found->name, ROLE_CAPTURE)))
		return has_hook ? add_file(prefix, found, has_hook, listing) : 0;
	archive_name_format(path, prefix, &found->name, found->role);
	if (found->role != ROLE_SIDECAR || sidecar_read(path, &sidecar))
		guard_remove(path, cause, NULL);
	return 0;
}

static int list_file(const char *prefix, const struct found_name *found, bool has_hook,
		     struct listing *listing)
{
	/* It may hold packets, so it is not removed even if its capture is gone. */
	if (found->role == ROLE_DAMAGED)
		return 0;
	if (found->role != ROLE_CAPTURE && found->role != ROLE_PART)
		return list_companion(prefix, found, has_hook, listing);
	if (found->role == ROLE_PART ? is_abandoned_part(prefix, &found->name)
				     : exists(prefix, &found->name, ROLE_SIDECAR))
		return found->is_copy ? 0 : add_file(prefix, found, has_hook, listing);
	listing->unknown_files++;
	return 0;
}

/*
 * By sequence. Within one name an index comes before the sidecar, so that an orphaned index is
 * removed before the sidecar's file is measured.
 */
static int compare_found_names(const void *left, const void *right)
{
	const struct found_name *a = left, *b = right;

	if (a->name.sequence != b->name.sequence)
		return a->name.sequence < b->name.sequence ? -1 : 1;
	if (a->name.start_s != b->name.start_s)
		return a->name.start_s < b->name.start_s ? -1 : 1;
	return (int)b->role - (int)a->role;
}

/*
 * Lists the output's names by sequence, which differs from alphabetical order after a clock was set
 * back. Returns their number, or -errno.
 */
static int find_names(const char *prefix, struct found_name **names)
{
	struct dirent **entries;
	char directory[PATH_MAX];
	int entry_count = scandir(directory_of(prefix, directory), &entries, NULL, NULL), count = 0;

	if (entry_count < 0)
		return -errno;
	*names = calloc((size_t)entry_count + 1, sizeof(**names));
	for (int i = 0; i < entry_count; i++) {
		if (*names)
			count += parse_entry(prefix, entries[i]->d_name, &(*names)[count]);
		free(entries[i]);
	}
	free(entries);
	if (!*names)
		return -ENOMEM;
	qsort(*names, (size_t)count, sizeof(**names), compare_found_names);
	return count;
}

int archive_list(const char *prefix, bool adopting, bool has_hook, struct listing *listing)
{
	struct found_name *names = NULL;
	int count = find_names(prefix, &names), result = MIN(count, 0);

	*listing = (struct listing){ .files = TAILQ_HEAD_INITIALIZER(listing->files) };
	if (names && count > 0)
		listing->newest = names[count - 1].name;
	for (int i = 0; names && adopting && i < count && !result; i++)
		result = list_file(prefix, &names[i], has_hook, listing);
	free(names);
	if (result)
		archived_files_free(&listing->files);
	return result;
}
