#include "fleet/ship/losses.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/path.h"
#include "base/timestamp.h"
#include "base/units.h"
#include "fleet/ship/adopt.h"
#include "fleet/ship/closed_file.h"
#include "format/compress/xxh64.h"
#include "format/input.h"
#include "writer/archive/last_name.h"

static uint64_t file_hash(const char *directory, uint64_t sequence)
{
	return hash_bytes(sequence, (const uint8_t *)directory, strlen(directory));
}

static bool is_recent(const struct loss_finder *finder, const char *directory, uint64_t sequence)
{
	uint64_t hash = file_hash(directory, sequence);

	for (size_t i = 0; i < MIN(finder->recent_count, LOSSES_RECENT_MAX); i++)
		if (finder->recent[i] == hash)
			return true;
	return false;
}

void losses_note_listed(struct loss_finder *finder, const char *directory, uint64_t sequence)
{
	finder->recent[finder->recent_count++ % LOSSES_RECENT_MAX] = file_hash(directory, sequence);
}

void losses_forget_listed(struct loss_finder *finder)
{
	finder->recent_count = 0;
}

/*
 * The highest number up to the file's that is on the disk, whose name it sets. In doubt it is the
 * file's own.
 */
static uint64_t highest_on_disk(struct predecessor *file)
{
	DIR *entries = opendir(file->directory);
	uint64_t highest = entries ? 0 : file->sequence;
	const struct dirent *entry;
	struct recorded_name parsed;
	char name[NAME_MAX + 1];

	while (highest < file->sequence && entries && (entry = readdir(entries))) {
		snprintf(name, sizeof(name), "%.*s", (int)finished_name_length(entry->d_name),
			 entry->d_name);
		recorded_name_read(&parsed, file->directory, name);
		if (parsed.archive.sequence > highest &&
		    parsed.archive.sequence <= file->sequence) {
			highest = parsed.archive.sequence;
			snprintf(file->name, sizeof(file->name), "%s", entry->d_name);
		}
	}
	if (entries)
		closedir(entries);
	return highest;
}

static int report_loss(struct ship_channel *channel, const struct predecessor *last,
		       struct time_span span, uint64_t files)
{
	char name[NAME_MAX + 32], from[TIMESTAMP_TEXT_MAX], to[TIMESTAMP_TEXT_MAX];
	struct shipped_file row = { .name = name,
				    .series = last->directory,
				    .sequence = last->sequence,
				    .span = span,
				    .state = SHIPPED_LOST,
				    .lost_files = files };
	struct xxh64 hash;

	snprintf(name, sizeof(name), "%s-%08" PRIu64, basename(last->directory), last->sequence);
	xxh64_start(&hash);
	xxh64_add(&hash, (const uint8_t *)last->directory, strlen(last->directory));
	row.identity = xxh64_digest(&hash);
	if (channel_add(channel, &row) || channel_flush(channel))
		return -1;
	channel->counts.lost_files += files;
	notify(channel->state->config.notifier,
	       "warning: %" PRIu64 " file%s of %s %s removed before being shipped, with packets "
	       "from between %s and %s; give the output a larger keep",
	       files, plural(files), last->directory, files == 1 ? "was" : "were",
	       timestamp_format(span.first_ns, from), timestamp_format(span.last_ns, to));
	return 0;
}

/* The numbers after `known`, up to the file's, are neither on the disk nor in the table. */
static int account_for_gap(struct ship_channel *channel, const struct predecessor *file,
			   uint64_t known, const struct shipped_file *before)
{
	struct adoption adoption = { .starts = { before ? before->span.first_ns : 0, TIME_NEVER },
				     .output = basename(file->directory),
				     .first_sequence = known + 1,
				     .last_sequence = file->sequence };
	uint64_t from_ns = 0;
	struct archive_name name;
	enum archive_role role;

	if (channel->kind == SHIP_CAPTURES && channel->state->config.store &&
	    adopt_captures(channel, &adoption))
		return -1;
	if (adoption.files >= file->sequence - known)
		return 0;
	/* The files of several queues overlap. */
	if (before && archive_name_split(before->name, &name, &role) && name.queue != QUEUE_ALL)
		from_ns = before->span.first_ns;
	else if (before)
		from_ns = before->span.last_ns + 1;
	return report_loss(channel, file,
			   (struct time_span){ MIN(from_ns ?: file->since_ns, file->until_ns),
					       MAX(from_ns, file->until_ns) },
			   file->sequence - known - adoption.files);
}

/* What went before the first file that a shipper ever met was not its to ship. */
static int account_for(struct loss_finder *finder, struct ship_channel *channel,
		       struct predecessor *file)
{
	struct shipped_query query = { .series = file->directory,
				       .sequence_below = file->sequence + 1,
				       .by_sequence = true,
				       .last_first = true,
				       .limit = 1 };
	struct shipped_files rows = { 0 };
	uint64_t known, on_disk;
	int result = 0;

	if (is_recent(finder, file->directory, file->sequence))
		return 0;
	if (channel_flush(channel) || channel_select(channel, query, &rows))
		return -1;
	known = rows.count && rows.files->sequence ? rows.files->sequence
						   : file->first_sequence - 1;
	if (known < file->sequence) {
		on_disk = highest_on_disk(file);
		if (on_disk < file->sequence)
			result = account_for_gap(channel, file, MAX(known, on_disk),
						 rows.count ? rows.files : NULL);
		else if (finder->awaited_count < LOSSES_AWAITED_MAX)
			finder->awaited[finder->awaited_count++] = *file;
	}
	shipped_files_free(&rows);
	return result;
}

static struct predecessor predecessor_in(const struct followed_directory *directory,
					 uint64_t sequence, uint64_t until_ns)
{
	struct predecessor file = { .sequence = sequence,
				    .first_sequence = directory->first_sequence,
				    .since_ns = directory->first_start_ns,
				    .until_ns = until_ns };

	snprintf(file.directory, sizeof(file.directory), "%s", directory->path);
	return file;
}

int losses_check_before(struct loss_finder *finder, struct ship_channel *channel,
			const struct followed_directory *directory, const struct shipped_file *file)
{
	const char *output = basename(directory->path);
	uint64_t sequence = file->sequence, previous = file->sidecar.previous;
	struct predecessor before;
	struct archive_name name;
	enum archive_role role;

	/* Files that were copied elsewhere need not be all of their output. */
	if (!archive_name_parse(file->name, output, &name, &role) ||
	    file->span.first_ns < ship_expiry_ns(&channel->state->config))
		return 0;
	/*
	 * A file of 0.1.0 does not say, nor one that was recovered after a later one. A gap may
	 * then be of files that stayed empty; but retention takes the oldest first.
	 */
	if (!previous && sequence == directory->oldest_sequence)
		previous = sequence - 1;
	if (!previous || is_recent(finder, directory->path, previous))
		return 0;
	before = predecessor_in(directory, previous, file->span.first_ns - !!file->span.first_ns);
	return account_for(finder, channel, &before);
}

static int check_awaited(struct loss_finder *finder, struct ship_channel *channel)
{
	char path[PATH_MAX + NAME_MAX + 1];

	for (size_t i = finder->awaited_count; i--;) {
		struct predecessor file = finder->awaited[i];

		snprintf(path, sizeof(path), "%s/%s", file.directory, file.name);
		if (!is_recent(finder, file.directory, file.sequence) && !access(path, F_OK))
			continue;
		finder->awaited[i] = finder->awaited[--finder->awaited_count];
		if (account_for(finder, channel, &file)) {
			finder->awaited[finder->awaited_count++] = file;
			return -1;
		}
	}
	return 0;
}

/* The last one that was looked at. Siblings come in a row, and may be thousands that -w made. */
struct parent_directory {
	char path[PATH_MAX];
	bool has_outputs;
};

/* With all of an output's files gone, only the recorder's note of its last name is left. */
static int check_emptied(struct loss_finder *finder, struct ship_channel *channel,
			 const struct followed_directory *directory,
			 struct parent_directory *parent)
{
	char path[PATH_MAX];
	struct predecessor newest;
	struct archive_name name;
	struct last_name last;

	snprintf(path, sizeof(path), "%s", directory->path);
	path_cut_last_name(path);
	if (strcmp(path, parent->path) != 0) {
		memcpy(parent->path, path, sizeof(path));
		parent->has_outputs = last_name_any_in(path);
	}
	if (!parent->has_outputs)
		return 0;
	name = last_name_load(&last, path, basename(directory->path));
	if (!name.sequence || name.start_s * NS_PER_S < ship_expiry_ns(&channel->state->config))
		return 0;
	newest =
		predecessor_in(directory, name.sequence, timespec_to_ns(directory->status.st_mtim));
	return account_for(finder, channel, &newest);
}

int losses_check_rest(struct loss_finder *finder, struct ship_channel *channel,
		      struct ship_backlog *backlog)
{
	struct parent_directory parent = { 0 };

	for (size_t i = 0; i < backlog->directory_count; i++) {
		struct followed_directory *directory = backlog->directories[i];

		if (directory->is_emptied && check_emptied(finder, channel, directory, &parent))
			return -1;
		directory->is_emptied = false;
	}
	return check_awaited(finder, channel);
}
