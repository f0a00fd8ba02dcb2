/*
 * A file is known by a hash of its name, inode, size and time. Once it has settled, name and inode
 * are enough, and those come with the directory's entry. A sidecar and an index have keys of their
 * own, so that one that comes or changes later puts its file in the queue again.
 */
#include "fleet/ship/backlog.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/guard/guard.h"
#include "base/hash.h"
#include "fleet/ship/closed_file.h"
#include "format/content.h"
#include "format/flow/reader.h"
#include "format/index/index.h"

/* A file system's times may be this coarse, so a change that soon after another may not show. */
#define TIME_STEP_NS (2 * NS_PER_S)

enum { RECENT_FILES = 128 };

static const char *const companion_suffixes[COMPANION_COUNT] = { ".json", INDEX_SUFFIX };

struct directory_pass {
	struct ship_backlog *backlog;
	struct followed_directory *directory;
	int fd;
	unsigned wishes;
	uint64_t now_ns;
	uint64_t lowest_sequence, highest_sequence;
	bool has_done_files;
};

static uint64_t entry_key(const char *name, uint64_t inode)
{
	return hash_bytes(inode, (const uint8_t *)name, strlen(name));
}

static uint64_t status_key(const char *name, const struct stat *status)
{
	uint64_t key = hash_mix(entry_key(name, status->st_ino), (uint64_t)status->st_size);

	return hash_mix(hash_mix(key, modified_ns(status)), 0);
}

static bool ends_with(const char *name, const char *suffix)
{
	return !strcmp(strrchr(name, '.') ?: "", suffix);
}

/* Much quicker than parsing the name, and as good for what need not be exact. */
static uint64_t likely_sequence(const char *name)
{
	const char *zone = strrchr(name, 'Z');

	return zone && zone[1] == '-' ? strtoull(zone + 2, NULL, 10) : 0;
}

bool ship_backlog_is_recent(const struct followed_directory *directory, uint64_t sequence)
{
	return sequence && sequence + RECENT_FILES > directory->newest_sequence;
}

static uint64_t earlier_ns(uint64_t a_ns, uint64_t b_ns)
{
	return a_ns && b_ns ? MIN(a_ns, b_ns) : a_ns | b_ns;
}

static void add_sums(struct backlog_sums *sums, const struct backlog_sums *more)
{
	sums->files += more->files;
	sums->bytes += more->bytes;
	sums->failed_files += more->failed_files;
	if (!more->files)
		return;
	sums->first_ns = earlier_ns(sums->first_ns, more->first_ns);
	sums->closed_ns = earlier_ns(sums->closed_ns, more->closed_ns);
}

static int compare_waiting(const void *left, const void *right)
{
	const struct waiting_file *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(a->modified_ns, b->modified_ns) ?:
	       COMPARE(a->sequence, b->sequence)       ?:
							 strverscmp(a->name, b->name);
}

static void cut_queue(struct ship_backlog *backlog, size_t count)
{
	while (backlog->count > count)
		free(backlog->queue[--backlog->count]);
}

static void keep_oldest(struct ship_backlog *backlog)
{
	if (backlog->count)
		qsort(backlog->queue, backlog->count, sizeof(void *), compare_waiting);
	if (backlog->count <= backlog->queue_max)
		return;
	cut_queue(backlog, backlog->queue_max);
	backlog->has_more = true;
	backlog->queue_ends_ns = backlog->queue[backlog->count - 1]->modified_ns;
}

static bool enqueue(struct directory_pass *pass, const char *name, const struct stat *status,
		    uint64_t sequence, enum file_progress progress)
{
	struct ship_backlog *backlog = pass->backlog;
	size_t name_bytes = strlen(name) + 1;
	struct waiting_file *file;

	pass->directory->must_read |= progress > PROGRESS_STORED; /* no sum counts it */
	if (backlog->has_more && modified_ns(status) > backlog->queue_ends_ns)
		return true;
	if (!(file = malloc(sizeof(*file) + name_bytes)))
		return false;
	*file = (struct waiting_file){ .directory = pass->directory,
				       .key = status_key(name, status),
				       .bytes = (uint64_t)status->st_size,
				       .modified_ns = modified_ns(status),
				       .sequence = sequence,
				       .progress = progress };
	memcpy(file->name, name, name_bytes);
	if (!array_reserve(&backlog->queue, &backlog->capacity, backlog->count + 1,
			   sizeof(void *))) {
		free(file);
		return false;
	}
	backlog->queue[backlog->count++] = file;
	if (backlog->count == 2 * backlog->queue_max)
		keep_oldest(backlog);
	return true;
}

/* Takes `status` only if the entry alone does not tell. Returns false if the file is gone. */
static bool look_up(struct directory_pass *pass, const struct dirent *entry, struct stat *status,
		    enum file_progress *progress)
{
	struct progress_set *set = &pass->directory->progress;
	uint64_t key = entry_key(entry->d_name, entry->d_ino);

	if ((*progress = progress_find(set, key)))
		return true;
	if (fstatat(pass->fd, entry->d_name, status, 0) || !S_ISREG(status->st_mode))
		return false;
	*progress = progress_find(set, status_key(entry->d_name, status));
	/* On an overlay the two may differ, and a companion can only learn the file's. */
	if (*progress == PROGRESS_SETTLED && entry->d_ino == status->st_ino)
		progress_note(set, key, PROGRESS_SETTLED);
	return true;
}

static bool take_companion(struct directory_pass *pass, const struct dirent *entry, bool is_index)
{
	struct progress_set *set = &pass->directory->progress;
	uint64_t sequence = likely_sequence(entry->d_name);
	char name[NAME_MAX + 1], path[PATH_MAX];
	enum file_progress progress;
	struct stat status;

	if (!set->sorted || (!is_index && !ship_backlog_is_recent(pass->directory, sequence)) ||
	    !look_up(pass, entry, &status, &progress) || progress >= PROGRESS_DONE)
		return true;
	snprintf(name, sizeof(name), "%s", entry->d_name);
	*strrchr(name, '.') = '\0';
	if (fstatat(pass->fd, name, &status, 0) ||
	    (progress_find(set, entry_key(name, status.st_ino)) < PROGRESS_DONE &&
	     progress_find(set, status_key(name, &status)) < PROGRESS_DONE))
		return true;
	snprintf(path, sizeof(path), "%s/%s", pass->directory->path, name);
	if ((is_index && index_is_live(path)) || !(pass->wishes & SCAN_STORED)) {
		pass->directory->must_read = true;
		return true;
	}
	if (progress == PROGRESS_FAILED && !(pass->wishes & SCAN_FAILED))
		return pass->directory->may_change_unseen = true;
	return enqueue(pass, name, &status, sequence, PROGRESS_DONE);
}

/* For a file that `rcap run` did not name, such as those of -w. */
static bool is_ready(struct directory_pass *pass, const char *name, const struct stat *status)
{
	bool is_named_so = pass->backlog->of_flows || strstr(name, ".pcap");
	uint64_t age_ns = pass->now_ns - modified_ns(status);
	char path[PATH_MAX];
	enum file_content content;

	snprintf(path, sizeof(path), "%s/%s", pass->directory->path, name);
	if (!status->st_size || input_is_locked(path, guard_is_being_written) ||
	    (age_ns < TIME_STEP_NS && !(pass->wishes & SCAN_YOUNG_TOO)))
		return false;
	content = file_content_of(path);
	if (pass->backlog->of_flows ? is_flow_file(path) : content == CONTENT_CAPTURE)
		return true;
	if (is_named_so && content == CONTENT_UNREADABLE)
		return true; /* so that it is reported */
	if (is_named_so && content == CONTENT_BINARY)
		notify(pass->backlog->notifier,
		       "warning: %s is not shipped, since rcap cannot read its format", path);
	progress_note(&pass->directory->progress, status_key(name, status),
		      content == CONTENT_TEXT && !is_named_so ? PROGRESS_SETTLED : PROGRESS_DONE);
	return false;
}

static void note_sequence(struct directory_pass *pass, uint64_t sequence)
{
	if (!sequence)
		return;
	pass->lowest_sequence = MIN(pass->lowest_sequence ?: sequence, sequence);
	pass->highest_sequence = MAX(pass->highest_sequence, sequence);
}

static bool take_file(struct directory_pass *pass, const struct dirent *entry)
{
	struct followed_directory *directory = pass->directory;
	const char *name = entry->d_name;
	uint64_t first_ns, sequence = likely_sequence(name);
	enum file_progress progress;
	struct recorded_name parsed;
	struct stat status = { 0 };

	if (!look_up(pass, entry, &status, &progress))
		return true;
	if (progress >= PROGRESS_DONE) {
		directory->may_change_unseen |= !sequence && progress == PROGRESS_DONE;
		pass->has_done_files |= sequence;
		note_sequence(pass, sequence);
		return true;
	}
	recorded_name_read(&parsed, directory->path, name);
	directory->may_change_unseen |= !parsed.output_length;
	/* A hook may still be writing the copy. A link would repeat the file that it leads to. */
	if ((parsed.is_copy && !faccessat(pass->fd, parsed.original, F_OK, 0)) ||
	    (!parsed.output_length && (entry->d_type == DT_LNK || !is_ready(pass, name, &status))))
		return true;
	pass->backlog->has_met_files = true;
	note_sequence(pass, parsed.archive.sequence);
	first_ns = parsed.output_length
			   ? parsed.archive.start_s * NS_PER_S
			   : closed_file_start_ns(directory->path, name, pass->backlog->of_flows);
	first_ns = first_ns == TIME_NEVER ? modified_ns(&status) : first_ns;
	/* A record can be older than its file's name. */
	first_ns -= pass->backlog->of_flows ? MIN(first_ns, FLOW_MINUTE_NS) : 0;
	add_sums(&directory->sums,
		 &(struct backlog_sums){ 1, (uint64_t)status.st_size, progress == PROGRESS_FAILED,
					 first_ns ?: 1, modified_ns(&status) ?: 1 });
	if ((progress == PROGRESS_STORED && !(pass->wishes & SCAN_STORED)) ||
	    (progress == PROGRESS_FAILED && !(pass->wishes & SCAN_FAILED)))
		return true;
	return enqueue(pass, name, &status, parsed.archive.sequence, progress);
}

static bool is_within(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return !strncmp(path, directory, length) &&
	       (!path[length] || path[length] == '/' || length == 1);
}

static int compare_paths(const void *left, const void *right)
{
	return strcmp(left, right);
}

/* Each directory is followed once, by its real path. */
static bool follow(struct ship_backlog *backlog, const char *path)
{
	struct followed_directory *directory;

	if (tfind(path, &backlog->paths, compare_paths))
		return true;
	if (!array_reserve(&backlog->directories, &backlog->directory_capacity,
			   backlog->directory_count + 1, sizeof(void *)) ||
	    !(directory = calloc(1, sizeof(*directory))))
		return false;
	if (!(directory->path = strdup(path)) ||
	    !tsearch(directory->path, &backlog->paths, compare_paths)) {
		free(directory->path);
		free(directory);
		return false;
	}
	backlog->directories[backlog->directory_count++] = directory;
	return true;
}

/* A link to a directory above would widen the recording. */
static bool take_directory(struct directory_pass *pass, const char *name)
{
	char path[PATH_MAX], real[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", pass->directory->path, name);
	return !strcmp(name, "lost+found") || !realpath(path, real) ||
	       is_within(pass->directory->path, real) || follow(pass->backlog, real);
}

static bool take_entry(struct directory_pass *pass, const struct dirent *entry)
{
	const char *name = entry->d_name;
	struct stat status;

	if (*name == '.')
		return true;
	if (entry->d_type == DT_DIR ||
	    (entry->d_type != DT_REG && !fstatat(pass->fd, name, &status, 0) &&
	     S_ISDIR(status.st_mode)))
		return take_directory(pass, name);
	if (!strstr(name, ".jsonl") == pass->backlog->of_flows)
		return true;
	for (enum companion which = 0; which < COMPANION_COUNT; which++)
		if (ends_with(name, companion_suffixes[which]))
			return take_companion(pass, entry, which == COMPANION_INDEX);
	if (has_unfinished_name(name)) {
		pass->backlog->has_met_files = true;
		return true;
	}
	return ends_with(name, archive_suffixes[ROLE_DAMAGED]) ||
	       ends_with(name, archive_suffixes[ROLE_MENDING]) || take_file(pass, entry);
}

static void note_unreadable(const struct ship_backlog *backlog,
			    struct followed_directory *directory)
{
	char text[ERROR_TEXT_MAX];
	struct error err;

	directory->is_gone = errno == ENOENT || errno == ENOTDIR;
	if (directory->is_gone)
		return;
	error_set(&err, errno, NULL, "cannot read %s", directory->path);
	/* Both backlogs meet it, and one tells. */
	if (!directory->is_unreadable && !backlog->of_flows)
		notify(backlog->notifier, "warning: %s%s", error_text(&err, text),
		       err.code == EACCES ? "; " INPUT_GAIN_ACCESS : "");
	directory->is_unreadable = true;
}

static bool read_directory(struct ship_backlog *backlog, struct followed_directory *directory,
			   unsigned wishes)
{
	struct directory_pass pass = { backlog, directory, .wishes = wishes,
				       .now_ns = clock_utc_ns() };
	DIR *entries = opendir(directory->path);
	const struct dirent *entry;
	bool fits = true;

	directory->sums = (struct backlog_sums){ 0 };
	if (!entries) {
		note_unreadable(backlog, directory);
		return true;
	}
	fstat(pass.fd = dirfd(entries), &directory->status);
	directory->must_read =
		pass.now_ns - timespec_to_ns(directory->status.st_ctim) < TIME_STEP_NS;
	directory->may_change_unseen = false;
	progress_begin_pass(&directory->progress);
	while (fits && (errno = 0, entry = readdir(entries)))
		fits = take_entry(&pass, entry);
	if (fits && errno)
		note_unreadable(backlog, directory);
	else
		directory->is_unreadable = false;
	progress_end_pass(&directory->progress);
	closedir(entries);
	directory->first_sequence = directory->first_sequence ?: pass.lowest_sequence;
	directory->first_start_ns = directory->first_start_ns ?: directory->sums.first_ns;
	directory->oldest_sequence = pass.has_done_files ? 0 : pass.lowest_sequence;
	directory->newest_sequence = pass.highest_sequence;
	directory->is_emptied = !pass.highest_sequence && !directory->is_unreadable;
	return fits;
}

static bool needs_reading(const struct followed_directory *directory, unsigned wishes)
{
	const struct backlog_sums *sums = &directory->sums;
	struct stat now;

	return directory->must_read || directory->is_unreadable ||
	       sums->files > (wishes & SCAN_FAILED ? 0 : sums->failed_files) ||
	       (directory->may_change_unseen && wishes & (SCAN_UNSEEN | SCAN_FAILED)) ||
	       stat(directory->path, &now) || now.st_ino != directory->status.st_ino ||
	       now.st_dev != directory->status.st_dev ||
	       timespec_to_ns(now.st_ctim) != timespec_to_ns(directory->status.st_ctim);
}

static void drop_directories(struct ship_backlog *backlog, bool all)
{
	size_t kept = 0;

	for (size_t i = 0; i < backlog->directory_count; i++) {
		struct followed_directory *directory = backlog->directories[i];

		if (!all && !directory->is_gone) {
			backlog->directories[kept++] = directory;
			continue;
		}
		tdelete(directory->path, &backlog->paths, compare_paths);
		progress_clear(&directory->progress);
		free(directory->path);
		free(directory);
	}
	backlog->directory_count = kept;
}

int ship_backlog_scan(struct ship_backlog *backlog, unsigned wishes, struct error *err)
{
	char real[PATH_MAX];
	bool fits = true;

	cut_queue(backlog, 0);
	drop_directories(backlog, false);
	backlog->has_more = false;
	for (unsigned i = 0; fits && i < backlog->root_count; i++)
		fits = !realpath(backlog->roots[i], real) || follow(backlog, real);
	for (size_t i = 0; fits && i < backlog->directory_count; i++)
		if (needs_reading(backlog->directories[i], wishes))
			fits = read_directory(backlog, backlog->directories[i], wishes);
	keep_oldest(backlog);
	if (fits)
		return 0;
	ship_backlog_clear(backlog);
	return fail(err, ENOMEM, NULL, "cannot list the recording");
}

void ship_backlog_look_beside(struct waiting_file *file)
{
	char path[PATH_MAX];
	struct stat status;

	file->index_bytes = 0;
	for (enum companion which = 0; which < COMPANION_COUNT; which++) {
		snprintf(path, sizeof(path), "%s/%s%s", file->directory->path, file->name,
			 companion_suffixes[which]);
		file->companion_keys[which] =
			stat(path, &status) ? 0 : status_key(basename(path), &status);
		if (which == COMPANION_INDEX && file->companion_keys[which])
			file->index_bytes = (uint64_t)status.st_size;
	}
}

void ship_backlog_note(struct waiting_file *file, enum file_progress progress, bool has_sound_index)
{
	struct followed_directory *directory = file->directory;
	enum file_progress unsettled = MIN(progress, PROGRESS_DONE);
	const uint64_t *keys = file->companion_keys;
	bool is_update = file->progress >= PROGRESS_DONE;

	if (progress >= PROGRESS_DONE || is_update) {
		if (keys[COMPANION_SIDECAR] && ship_backlog_is_recent(directory, file->sequence))
			progress_note(&directory->progress, keys[COMPANION_SIDECAR], unsettled);
		if (keys[COMPANION_INDEX])
			progress_note(&directory->progress, keys[COMPANION_INDEX],
				      has_sound_index ? progress : unsettled);
	}
	if (is_update)
		return;
	progress_note(&directory->progress, file->key, progress);
	directory->sums.failed_files -= file->progress == PROGRESS_FAILED;
	directory->sums.failed_files += progress == PROGRESS_FAILED;
	if (progress >= PROGRESS_DONE) {
		directory->sums.files--;
		directory->sums.bytes -= file->bytes;
		/* What is left of its times is not known until it is read again. */
		directory->must_read |= directory->sums.files;
	}
}

struct backlog_sums ship_backlog_sum(const struct ship_backlog *backlog)
{
	struct backlog_sums sums = { 0 };

	for (size_t i = 0; i < backlog->directory_count; i++) {
		add_sums(&sums, &backlog->directories[i]->sums);
		sums.failed_files += backlog->directories[i]->is_unreadable && !backlog->of_flows;
	}
	return sums;
}

void ship_backlog_clear(struct ship_backlog *backlog)
{
	cut_queue(backlog, 0);
	drop_directories(backlog, true);
	free(backlog->queue);
	free(backlog->directories);
	backlog->queue = NULL;
	backlog->directories = NULL;
	backlog->capacity = backlog->directory_capacity = 0;
	backlog->has_more = false;
}
