/*
 * An archive is the series (writer/file/series.h) behind the file sinks of one output, in one
 * directory. A file's life:
 *
 *  1. It is created as NAME....part, and locked with flock() while it is open.
 *  2. Before each write it claims the space, which may remove old files: for the output's own
 *     `keep` (retention.h), or for the free space of the disk (floor.h).
 *  3. At its close it is synced, its sidecar is written, and only then is .part taken off. So a
 *     finished name always means a complete file.
 *
 * A .part file that a crash left behind is finished by recovery.h after the next start. The first
 * sink to start lists the directory and runs the recovery, for all the queues.
 */
#include "writer/archive/archive.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "base/units.h"
#include "writer/archive/last_name.h"
#include "writer/archive/listing.h"
#include "writer/archive/recovery.h"

#define ROOM_BYTES (8 * MIB)
#define FLOOR_CHECK_NS NS_PER_S

enum {
	DAY_S = 24 * 3600,
	/* A compressor takes about a megabyte unless it is lean. */
	ROOMY_OUTPUTS_MAX = 32,
};

struct archive {
	struct volume *volume;
	struct floor_member member;
	struct retention *retention;
	struct retention_policy policy;
	const struct notifier *notifier;
	struct archive_name inherited; /* the newest name before its first sink */
	/* The sequence of the newest kept file of earlier runs, or 0. Recovery raises it. */
	_Atomic uint64_t inherited_finished;
	_Atomic uint64_t last_sequence;
	struct last_name last_name;
	const struct hook_queue *hook; /* or NULL */
	bool replay;
	atomic_bool warned_of_last_name;
	const char *name; /* the end of the directory */
	char directory[];
};

/* One sink's files. */
struct archive_series {
	struct series series;
	struct archive *archive;
	bool is_open, is_first;
	int fd;		      /* of the open file; the sink's */
	uint64_t noted_times; /* the firings that are noted on it */
	struct archive_name name;
	struct claim claim;
	uint64_t period_ns; /* in which the last file began; TIME_NEVER before the first */
	uint64_t claimed_bytes;
	uint64_t told_bytes;	    /* of the sink's, to the floor */
	uint64_t finished_sequence; /* of its last file that was kept, or 0 */
	struct sink *sink;
	uint64_t lost_earlier; /* while files were open that stayed empty */
	struct loss_detail detail_earlier;
	uint64_t floor_checked_ns;
	struct recovery recovery; /* of use in the first sink only */
	char path[PATH_MAX], finished_path[PATH_MAX];
};

struct archive *archive_new(struct volume *volume, const char *name,
			    const struct retention_policy *policy, const struct notifier *notifier,
			    struct error *err)
{
	size_t bytes = strlen(volume->directory) + strlen(name) + 2;
	char prefix[PATH_MAX], title[PATH_MAX];
	struct archive *archive;

	if (strlen(name) + ARCHIVE_NAME_EXTRA > NAME_MAX || bytes + NAME_MAX >= PATH_MAX) {
		fail(err, ENAMETOOLONG, NULL, "output %s in %s", name, volume->directory);
		return NULL;
	}
	archive = output_calloc(sizeof(*archive) + bytes, err);
	if (!archive)
		return NULL;
	archive->policy = *policy;
	archive->notifier = notifier;
	snprintf(archive->directory, bytes, "%s/%s", volume->directory, name);
	archive->name = basename(archive->directory);
	snprintf(prefix, sizeof(prefix), "%s/%s", archive->directory, name);
	snprintf(title, sizeof(title), "output %s", name);
	if (volume_make_directory(archive->directory, err) ||
	    !(archive->retention = retention_new(prefix, title, policy, notifier, err))) {
		free(archive);
		return NULL;
	}
	archive->volume = volume_share(volume);
	archive->member.retention = archive->retention;
	archive->member.directory = archive->directory;
	archive->member.policy = &archive->policy;
	archive->member.notifier = notifier;
	volume_join(volume, &archive->member);
	return archive;
}

void archive_free(struct archive *archive)
{
	if (!archive)
		return;
	volume_leave(archive->volume, &archive->member);
	retention_free(archive->retention);
	volume_close(archive->volume);
	free(archive);
}

struct volume *archive_volume(const struct archive *archive)
{
	return archive->volume;
}

int archive_check_floor(struct archive *archive, struct error *err)
{
	return floor_check(&archive->volume->floor, &archive->member, err);
}

static int keep_floor(struct archive *archive, uint64_t bytes, struct error *err)
{
	return floor_keep(&archive->volume->floor, &archive->member, bytes, err);
}

bool archive_has_room(struct archive *archive)
{
	struct error err;

	return retention_policy_has_floor(&archive->policy)
		       ? !keep_floor(archive, ROOM_BYTES, &err)
		       : volume_free_bytes(archive->volume) >= ROOM_BYTES;
}

/* Saves the sequence number before a hook, or anybody else, can move the file of that name away. */
static void remember_name(struct archive *archive, const struct archive_name *name)
{
	char text[ERROR_TEXT_MAX];
	struct error err;

	if ((!archive->replay || archive->hook) &&
	    last_name_save(&archive->last_name, name, archive->hook, &err) &&
	    !atomic_exchange(&archive->warned_of_last_name, true))
		notify(archive->notifier,
		       "warning: %s; if the files of output %s are moved away, its sequence will "
		       "start again",
		       error_text(&err, text), archive->name);
}

static uint64_t note_recovered(void *context, const struct archive_name *name)
{
	struct archive *archive = context;
	uint64_t previous = archive->inherited_finished;

	remember_name(archive, name);
	if (previous >= name->sequence)
		return 0;
	archive->inherited_finished = name->sequence;
	return previous;
}

static void fill_reserve(struct archive *archive)
{
	reserve_fill(&archive->volume->reserve, archive->directory,
		     archive->volume->member_count + archive->member.sinks);
}

static struct archive_series *files_of(struct series *series)
{
	return CONTAINER_OF(series, struct archive_series, series);
}

/*
 * Names do not go back with the clock, so that they sort in the order of writing. A live clock that
 * goes back by over a day was simply wrong, and its names must not outlast it.
 */
static void choose_start(struct archive_series *files, uint64_t period_ns, uint64_t time_ns)
{
	bool new_period = files->period_ns != TIME_NEVER && files->period_ns != period_ns;
	uint64_t start_s = (new_period ? period_ns : time_ns) / NS_PER_S;

	if (start_s > files->name.start_s ||
	    (!files->archive->replay && start_s + DAY_S < files->name.start_s))
		files->name.start_s = start_s;
	files->period_ns = period_ns;
}

static void remove_empty_part(const struct archive_series *files)
{
	guard_remove(files->path, (struct guard_cause){ .kind = FILE_CAPTURE }, NULL);
}

/* Fails with -EEXIST if the name is taken, finished or not. */
static int create_part(struct archive_series *files, struct error *err)
{
	const struct retention *retention = files->archive->retention;
	int fd;

	files->name.sequence = ++files->archive->last_sequence;
	retention_path(retention, &files->name, ROLE_CAPTURE, files->finished_path);
	fd = guard_open(retention_path(retention, &files->name, ROLE_PART, files->path),
			FILE_CAPTURE, GUARD_NEW, ARCHIVE_FILE_MODE, err);
	if (fd < 0 || access(files->finished_path, F_OK))
		return fd;
	close(fd);
	remove_empty_part(files);
	return -EEXIST;
}

/* So that recovery can say what fired. */
static void note_window(struct archive_series *files)
{
	const struct window *window = files->sink->window;

	if (!files->is_open || !window || files->archive->replay ||
	    window->fired.times == files->noted_times)
		return;
	files->noted_times = window->fired.times;
	sidecar_note_window(files->fd, window);
}

static int archive_open(struct series *series, uint64_t period_ns, uint64_t time_ns,
			struct error *err)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;
	int fd;

	choose_start(files, period_ns, time_ns);
	if (access(archive->directory, F_OK) && volume_make_directory(archive->directory, err))
		return -1;
	do
		fd = create_part(files, err);
	while (fd == -EEXIST);
	if (fd < 0)
		return err->code ? fail(err, err->code, NULL, "cannot create %s", files->path) : -1;
	flock(fd, LOCK_EX | LOCK_NB); /* keeps recovery away */
	retention_claim(archive->retention, &files->claim);
	files->claimed_bytes = 0;
	files->is_open = true;
	files->fd = fd;
	files->noted_times = 0;
	note_window(files);
	return fd;
}

static int finish_file(struct archive_series *files, int fd, const struct sidecar *sidecar)
{
	struct archive *archive = files->archive;
	int result;

	remember_name(archive, &files->name);
	result = retention_finish(archive->retention, &files->claim, &files->name, fd, sidecar);
	if (result)
		return result;
	files->finished_sequence = files->name.sequence;
	/* On a full disk, gives up reserved blocks until the sidecar fits. */
	while (!retention_retry_sidecars(archive->retention) &&
	       reserve_release(&archive->volume->reserve))
		;
	return 0;
}

/* So that a gap in the sequence means that files are gone. Another queue may have the next. */
static void give_back_sequence(struct archive_series *files)
{
	uint64_t ours = files->name.sequence;

	atomic_compare_exchange_strong(&files->archive->last_sequence, &ours, ours - 1);
}

/*
 * A live file with no packets is removed, or a quiet output would fill its directory with them.
 * What was lost meanwhile is carried over to the next file's sidecar.
 */
static int archive_close(struct series *series, int fd, struct closed_file *file)
{
	struct archive_series *files = files_of(series);
	struct retention *retention = files->archive->retention;
	struct sidecar sidecar = { .packets = file->packets,
				   .bytes = file->bytes,
				   .first_ns = file->first_ns,
				   .last_ns = file->last_ns,
				   .lost = file->lost + files->lost_earlier,
				   .detail = file->detail,
				   .cutoff_bytes = files->recovery.config.cutoff_bytes,
				   .headers_only = files->recovery.config.headers_only,
				   .has_flows = files->name.flows,
				   .scope = files->recovery.config.scope,
				   .replay = files->archive->replay,
				   .previous = files->finished_sequence
						       ?: files->archive->inherited_finished,
				   .window = file->window };
	int result = 0;

	file->path = NULL;
	files->is_open = false;
	sidecar.scope.continues = file->follows_cut;
	sidecar.scope.is_continued = file->is_cut;
	loss_detail_add(&sidecar.detail, &files->detail_earlier);
	files->lost_earlier = sidecar.lost;
	files->detail_earlier = sidecar.detail;
	if (!file->packets && !file->is_wanted_empty && (!sidecar.replay || !file->bytes)) {
		remove_empty_part(files);
		retention_release(retention, &files->claim);
		give_back_sequence(files);
	} else if (!(result = finish_file(files, fd, &sidecar))) {
		file->path = files->finished_path;
		file->lost = sidecar.lost;
		file->detail = sidecar.detail;
		files->lost_earlier = 0;
		files->detail_earlier = (struct loss_detail){ 0 };
		if (files->noted_times)
			sidecar_note_window(fd, NULL);
	}
	close(fd);
	return result;
}

/* Each sink gets an equal part of the `keep` size, or of what the floor leaves if that is less. */
static uint64_t archive_budget_bytes(struct series *series)
{
	const struct archive_series *files = files_of(series);
	const struct archive *archive = files->archive;
	uint64_t budget = archive->member.room_bytes;

	if (archive->replay)
		return UINT64_MAX;
	if (files->is_open && files->claim.must_close)
		return 0;
	return archive->policy.bytes ? MIN(budget, archive->policy.bytes / archive->member.sinks)
				     : budget;
}

/* Tells the floor what this sink has written since the last time, and asks it for more room. */
static int keep_floor_for(struct archive_series *files, uint64_t bytes, struct error *err)
{
	uint64_t written_bytes = MAX(counter_read(&files->sink->bytes), files->told_bytes);

	files->archive->member.written_bytes += written_bytes - files->told_bytes;
	files->told_bytes = written_bytes;
	return keep_floor(files->archive, bytes, err);
}

static int archive_make_room(struct series *series, uint64_t bytes, uint64_t first_ns,
			     struct error *err)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;

	if (!archive->replay &&
	    keep_floor_for(files, bytes - MIN(bytes, files->claimed_bytes), err))
		return -1;
	files->claimed_bytes = bytes;
	retention_grow(archive->retention, &files->claim,
		       bytes + sidecar_bytes_max(files->sink->window), first_ns);
	return 0;
}

static void archive_tick(struct series *series)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;
	uint64_t now_ns = clock_steady_ns();
	struct error err;

	recovery_start(&files->recovery);
	if (archive->replay)
		return;
	survey_step(archive->volume->survey, archive->notifier);
	if (files->is_open && files->claim.must_close)
		atomic_store(&files->sink->rotate_requested, true);
	if (now_ns - files->floor_checked_ns < FLOOR_CHECK_NS)
		return;
	files->floor_checked_ns = now_ns;
	note_window(files);
	fill_reserve(archive);
	/* Other programs use the disk too. A failure matters only to the next write. */
	keep_floor_for(files, 0, &err);
}

/* No later file will carry the last losses, so they are added to the sidecar of the last one. */
static void add_last_loss(struct archive_series *files, uint64_t lost,
			  const struct loss_detail *detail)
{
	struct archive *archive = files->archive;

	lost += files->lost_earlier;
	loss_detail_add(&files->detail_earlier, detail);
	if (!lost && !missed_any(&files->detail_earlier.missed))
		return;
	if (files->finished_sequence &&
	    retention_add_loss(archive->retention, files->finished_sequence, lost,
			       &files->detail_earlier))
		return;
	if (lost)
		notify(archive->notifier,
		       "output %s: %" PRIu64 " lost packet%s in no file's sidecar", archive->name,
		       lost, lost == 1 ? " is" : "s are");
}

static void archive_finish(struct series *series, uint64_t lost, const struct loss_detail *detail)
{
	struct archive_series *files = files_of(series);

	add_last_loss(files, lost, detail);
	recovery_start(&files->recovery);
	recovery_wait(&files->recovery);
}

static void archive_series_free(struct series *series)
{
	struct archive_series *files = files_of(series);

	if (files->is_open) { /* its writer never ran, so it is empty */
		remove_empty_part(files);
		retention_release(files->archive->retention, &files->claim);
	}
	free(files);
}

/*
 * Finds where the sequence goes on, and adopts the files of earlier runs. A replay adopts none, and
 * so removes none.
 */
static int scan(struct archive *archive, struct error *err)
{
	const char *prefix = retention_prefix(archive->retention);
	const struct archived_file *file;
	struct archive_name finished;
	struct listing listing;
	int result = archive_list(prefix, !archive->replay, archive->hook, &listing);

	if (result)
		return fail(err, -result, NULL, "cannot list %s-*", prefix);
	finished = last_name_load(&archive->last_name, archive->volume->directory, archive->name);
	TAILQ_FOREACH(file, &listing.files, link)
		if (!file->unfinished && file->name.sequence > finished.sequence)
			finished = file->name;
	/* Recovery may find an unfinished file empty, and a shipper must not then miss it. */
	remember_name(archive, &finished);
	archive->inherited_finished = finished.sequence;
	archive->inherited =
		listing.newest.sequence >= finished.sequence ? listing.newest : finished;
	archive->last_sequence = archive->inherited.sequence;
	if (listing.unknown_files)
		notify(archive->notifier,
		       "%s-*: leaving alone %u file%s that rcap has no record of writing", prefix,
		       listing.unknown_files, plural(listing.unknown_files));
	if (!archive->replay)
		retention_adopt(archive->retention, &listing.files, archive->hook);
	return 0;
}

/* A file that is still unfinished gets its hook later, from recovery. */
static bool is_finished_capture(const void *context, const char *path)
{
	const struct retention *retention = context;
	struct archive_name name;
	enum archive_role role;
	char part[PATH_MAX];

	return archive_name_parse(path, retention_prefix(retention), &name, &role) &&
	       role == ROLE_CAPTURE &&
	       access(retention_path(retention, &name, ROLE_PART, part), F_OK);
}

static int archive_start(struct series *series, struct error *err)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;

	retention_begin_start(archive->retention);
	if (files->is_first && scan(archive, err))
		return -1;
	files->name.start_s = archive->replay ? 0 : archive->inherited.start_s;
	files->recovery.last_sequence = archive->inherited.sequence;
	return 0;
}

static void archive_started(struct series *series)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;

	if (archive->replay)
		return;
	fill_reserve(archive);
	if (files->is_first && archive->hook)
		hook_marks_resume(retention_prefix(archive->retention), false, is_finished_capture,
				  archive->retention, archive->hook);
}

static const struct series_ops archive_ops = {
	.open = archive_open,
	.close = archive_close,
	.free = archive_series_free,
	.start = archive_start,
	.started = archive_started,
	.budget_bytes = archive_budget_bytes,
	.make_room = archive_make_room,
	.tick = archive_tick,
	.finish = archive_finish,
};

struct sink *archive_sink_new(struct archive *archive, int queue,
			      const struct file_sink_config *config, struct error *err)
{
	struct archive_series *files = output_calloc(sizeof(*files), err);
	struct file_sink_config ours = *config;
	struct sink *sink;

	if (!files)
		return NULL;
	files->series = (struct series){ &archive_ops, files->path, archive->retention };
	files->archive = archive;
	files->is_first = !archive->member.sinks++;
	files->period_ns = TIME_NEVER;
	files->name = (struct archive_name){
		.queue = queue,
		.pcapng = encoding_is_pcapng(config->format.encoding),
		.flows = config->format.flows,
		.compressed = config->format.compress,
	};
	files->recovery = (struct recovery){ .volume = archive->volume,
					     .retention = archive->retention,
					     .config = *config,
					     .note_kept = note_recovered,
					     .context = archive,
					     .tried = !files->is_first };
	archive->hook = config->hook;
	archive->replay = config->replay;
	ours.path = NULL;
	ours.fd = -1;
	ours.format.framed = true; /* so that damage costs one frame */
	ours.retries = !config->replay;
	ours.lean = archive->volume->member_count > ROOMY_OUTPUTS_MAX;
	sink = file_sink_new(&ours, &files->series, err);
	if (sink) {
		files->sink = sink;
		files->recovery.stop = &sink->abandoned;
	}
	return sink;
}
