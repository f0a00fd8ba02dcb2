#include "writer/shelved_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "format/salvage.h"

enum { STAT_BLOCK_BYTES = 512 };

static enum archive_role role_of(const struct shelved_file *file)
{
	return file->unfinished ? ROLE_PART : ROLE_CAPTURE;
}

static bool find(const char *prefix, const struct archive_name *name, enum archive_role role,
		 struct stat *status)
{
	char path[PATH_MAX];

	errno = ENOENT; /* for what is no regular file */
	return !lstat(archive_name_format(path, prefix, name, role), status) &&
	       S_ISREG(status->st_mode);
}

static void add_companion(struct shelved_file *file, const char *prefix, enum archive_role role)
{
	struct stat status;

	if (!find(prefix, &file->name, role, &status))
		return;
	file->bytes += (uint64_t)status.st_size;
	file->disk_bytes += (uint64_t)status.st_blocks * STAT_BLOCK_BYTES;
}

bool shelved_file_measure(struct shelved_file *file, const char *prefix)
{
	struct stat status;

	if (!find(prefix, &file->name, role_of(file), &status))
		return false;
	file->bytes = (uint64_t)status.st_size;
	file->disk_bytes = (uint64_t)status.st_blocks * STAT_BLOCK_BYTES;
	file->written_ns = timespec_to_ns(status.st_mtim);
	if (file->unfinished || file->record_state == RECORD_UNWRITTEN)
		file->bytes += FILE_RECORD_MAX;
	else
		add_companion(file, prefix, ROLE_RECORD);
	add_companion(file, prefix, ROLE_INDEX);
	return true;
}

uint64_t shelved_file_first_ns(struct shelved_file *file, const char *prefix)
{
	char path[PATH_MAX];

	if (file->record_state == RECORD_UNREAD) {
		archive_name_format(path, prefix, &file->name, ROLE_RECORD);
		if (!file_record_read(path, &file->record))
			file->record.first_ns = file->name.start_s * NS_PER_S;
		file->record_state = RECORD_KNOWN;
	}
	return file->record.first_ns;
}

bool shelved_file_mend(struct shelved_file *file, const char *prefix)
{
	char path[PATH_MAX];

	if (file->record_state == RECORD_UNWRITTEN &&
	    !file_record_write(archive_name_format(path, prefix, &file->name, ROLE_RECORD),
			       &file->record))
		file->record_state = RECORD_KNOWN;
	return file->record_state != RECORD_UNWRITTEN;
}

int shelved_file_finish(struct shelved_file *file, const char *prefix, int fd)
{
	char part[PATH_MAX], path[PATH_MAX];
	int result;

	if (fdatasync(fd))
		return -errno;
	result = file_record_write(archive_name_format(path, prefix, &file->name, ROLE_RECORD),
				   &file->record);
	/* Even an empty record marks the capture as rcap's, for the budgets of later runs. */
	if (result && access(path, F_OK))
		return result;
	file->record_state = result ? RECORD_UNWRITTEN : RECORD_KNOWN;
	if (rename(archive_name_format(part, prefix, &file->name, ROLE_PART),
		   archive_name_format(path, prefix, &file->name, ROLE_CAPTURE)))
		return -errno;
	file->unfinished = false;
	return 0;
}

int shelved_file_remove(const struct shelved_file *file, const char *prefix)
{
	char path[PATH_MAX];
	struct stat status;

	if (find(prefix, &file->name, role_of(file), &status) &&
	    unlink(archive_name_format(path, prefix, &file->name, role_of(file))))
		return -errno;
	unlink(archive_name_format(path, prefix, &file->name, ROLE_INDEX));
	unlink(archive_name_format(path, prefix, &file->name, ROLE_RECORD));
	return 0;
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
	abandoned =
		(!flock(fd, LOCK_SH | LOCK_NB) || errno != EWOULDBLOCK) && salvage_recognises(fd);
	close(fd);
	return abandoned;
}

static void remove_if_orphan(const char *prefix, const struct archive_name *name,
			     enum archive_role role)
{
	struct file_record record;
	char path[PATH_MAX];
	struct stat status;

	archive_name_format(path, prefix, name, role);
	if (!find(prefix, name, ROLE_PART, &status) && !find(prefix, name, ROLE_CAPTURE, &status) &&
	    (role == ROLE_INDEX || file_record_read(path, &record)))
		unlink(path);
}

static int list_file(const char *prefix, const struct archive_name *name, enum archive_role role,
		     struct listing *listing)
{
	struct shelved_file found = { .name = *name, .unfinished = role == ROLE_PART }, *file;
	struct stat status;

	if (role == ROLE_RECORD || role == ROLE_INDEX) {
		remove_if_orphan(prefix, name, role);
		return 0;
	}
	if (!shelved_file_measure(&found, prefix) ||
	    !(found.unfinished ? is_abandoned_part(prefix, name)
			       : find(prefix, name, ROLE_RECORD, &status))) {
		listing->strangers++;
		return 0;
	}
	file = malloc(sizeof(*file));
	if (!file)
		return -ENOMEM;
	*file = found;
	TAILQ_INSERT_TAIL(&listing->files, file, link);
	return 0;
}

void shelved_files_insert(struct shelved_files *files, struct shelved_file *file)
{
	struct shelved_file *before = TAILQ_LAST(files, shelved_files);

	while (before && before->name.sequence > file->name.sequence)
		before = TAILQ_PREV(before, shelved_files, link);
	if (before)
		TAILQ_INSERT_AFTER(files, before, file, link);
	else
		TAILQ_INSERT_HEAD(files, file, link);
}

struct found_name {
	struct archive_name name;
	enum archive_role role;
};

static int compare_found_names(const void *left, const void *right)
{
	const struct archive_name *a = &((const struct found_name *)left)->name;
	const struct archive_name *b = &((const struct found_name *)right)->name;

	if (a->sequence != b->sequence)
		return a->sequence < b->sequence ? -1 : 1;
	return (a->start_s > b->start_s) - (a->start_s < b->start_s);
}

/* The output's names in order of sequence, which a clock set back makes other than that of the
 * names. */
static int find_names(const char *prefix, struct found_name **names)
{
	const char *output = strrchr(prefix, '/') + 1;
	struct dirent **entries;
	char directory[PATH_MAX];
	int entry_count, count = 0;

	snprintf(directory, sizeof(directory), "%.*s", (int)(output - prefix), prefix);
	entry_count = scandir(directory, &entries, NULL, NULL);
	if (entry_count < 0)
		return -errno;
	*names = calloc((size_t)entry_count + 1, sizeof(**names));
	for (int i = 0; i < entry_count; i++) {
		if (*names)
			count += archive_name_parse(entries[i]->d_name, output,
						    &(*names)[count].name, &(*names)[count].role);
		free(entries[i]);
	}
	free(entries);
	if (!*names)
		return -ENOMEM;
	qsort(*names, (size_t)count, sizeof(**names), compare_found_names);
	return count;
}

int shelved_files_list(const char *prefix, bool in_charge, struct listing *listing)
{
	struct found_name *names = NULL;
	int count = find_names(prefix, &names), result = MIN(count, 0);

	*listing = (struct listing){ .files = TAILQ_HEAD_INITIALIZER(listing->files) };
	if (names && count > 0)
		listing->newest = names[count - 1].name;
	for (int i = 0; names && in_charge && i < count && !result; i++)
		result = list_file(prefix, &names[i].name, names[i].role, listing);
	free(names);
	return result;
}
