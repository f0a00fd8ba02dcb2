#include "writer/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "writer/recovery.h"

#define FILE_BYTES_DEFAULT (1024 * MIB)
#define ROOM_BYTES (8 * MIB)
#define FLOOR_CHECK_NS NS_PER_S

enum {
	DAY_S = 24 * 3600,
	/* Where rcap chooses the rotation, a budget holds about this many files of each queue. */
	FILES_PER_BUDGET = 8,
	/* A compressor takes about a megabyte unless it is lean. */
	ROOMY_OUTPUTS_MAX = 32,
};

struct archive {
	struct store *store;
	struct store_member member;
	struct shelf *shelf;
	struct retention retention;
	const struct notifier *notifier;
	uint64_t budget_bytes;	       /* the most that it could ever hold */
	struct archive_name inherited; /* the newest name before its first sink */
	_Atomic uint64_t last_sequence;
	_Atomic unsigned sinks;
	char directory[];
};

/* One sink's files. */
struct archive_series {
	struct series series;
	struct archive *archive;
	struct rotation rotation; /* as the user gave it */
	bool replay, is_open;
	struct archive_name name;
	struct claim claim;
	uint64_t period_ns; /* in which the last file began; TIME_NEVER before the first */
	uint64_t claimed_bytes;
	uint64_t lost_earlier; /* while files were open that stayed empty */
	struct loss_detail detail_earlier;
	uint64_t floor_checked_ns;
	struct recovery recovery; /* of use in the first sink only */
	char path[PATH_MAX], finished_path[PATH_MAX];
};

struct archive *archive_new(struct store *store, const char *name,
			    const struct retention *retention, const struct notifier *notifier,
			    struct error *err)
{
	size_t bytes = strlen(store_directory(store)) + strlen(name) + 2;
	struct archive *archive;

	if (strlen(name) + ARCHIVE_NAME_EXTRA > NAME_MAX || bytes + NAME_MAX >= PATH_MAX) {
		fail(err, ENAMETOOLONG, NULL, "output %s in %s", name, store_directory(store));
		return NULL;
	}
	archive = calloc(1, sizeof(*archive) + bytes);
	if (!archive) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	archive->retention = *retention;
	archive->notifier = notifier;
	archive->budget_bytes = retention->bytes ?: UINT64_MAX;
	if (retention->free_bytes) {
		uint64_t capacity = store_capacity_bytes(store);

		archive->budget_bytes =
			MIN(archive->budget_bytes, capacity - MIN(capacity, retention->free_bytes));
	}
	snprintf(archive->directory, bytes, "%s/%s", store_directory(store), name);
	if (store_make_directory(archive->directory, err) ||
	    !(archive->shelf = shelf_new(archive->directory, name, retention, notifier, err))) {
		free(archive);
		return NULL;
	}
	archive->store = store_share(store);
	store_join(store, &archive->member, archive->shelf);
	return archive;
}

void archive_free(struct archive *archive)
{
	if (!archive)
		return;
	store_leave(archive->store, &archive->member);
	shelf_free(archive->shelf);
	store_close(archive->store);
	free(archive);
}

struct store *archive_store(const struct archive *archive)
{
	return archive->store;
}

struct shelf_figures archive_figures(const struct archive *archive)
{
	return shelf_figures(archive->shelf);
}

bool archive_has_room(struct archive *archive)
{
	uint64_t floor_bytes = archive->retention.free_bytes;
	struct error err;

	return floor_bytes ? !store_keep_floor(archive->store, floor_bytes, ROOM_BYTES, &err)
			   : store_free_bytes(archive->store) >= ROOM_BYTES;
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
	    (!files->replay && start_s + DAY_S < files->name.start_s))
		files->name.start_s = start_s;
	files->period_ns = period_ns;
}

/* Fails with EEXIST if the name is taken, finished or not: a replay may share the directory. */
static int create_part(struct archive_series *files)
{
	const struct shelf *shelf = files->archive->shelf;
	int fd;

	files->name.sequence = ++files->archive->last_sequence;
	shelf_path(shelf, &files->name, ROLE_CAPTURE, files->finished_path);
	fd = open(shelf_path(shelf, &files->name, ROLE_PART, files->path),
		  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, ARCHIVE_FILE_MODE);
	if (fd < 0 || access(files->finished_path, F_OK))
		return fd;
	close(fd);
	unlink(files->path);
	errno = EEXIST;
	return -1;
}

static int archive_open(struct series *series, uint64_t period_ns, uint64_t time_ns,
			struct error *err)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;
	int fd;

	choose_start(files, period_ns, time_ns);
	if (access(archive->directory, F_OK) && store_make_directory(archive->directory, err))
		return -1;
	do
		fd = create_part(files);
	while (fd < 0 && errno == EEXIST);
	if (fd < 0)
		return fail(err, errno, NULL, "cannot create %s", files->path);
	flock(fd, LOCK_EX | LOCK_NB); /* keeps recovery away */
	shelf_claim(archive->shelf, &files->claim);
	files->claimed_bytes = 0;
	files->is_open = true;
	return fd;
}

/* A live file with no packets is not kept: an idle output would fill its directory with them. */
static int archive_close(struct series *series, int fd, struct closed_file *file)
{
	struct archive_series *files = files_of(series);
	struct shelf *shelf = files->archive->shelf;
	struct file_record record = { .packets = file->packets,
				      .bytes = file->bytes,
				      .first_ns = file->first_ns,
				      .last_ns = file->last_ns,
				      .lost = file->lost + files->lost_earlier,
				      .detail = file->detail };
	int result = 0;

	file->path = NULL;
	files->is_open = false;
	loss_detail_add(&record.detail, &files->detail_earlier);
	files->lost_earlier = record.lost;
	files->detail_earlier = record.detail;
	if (!file->packets && (!files->replay || !file->bytes)) {
		unlink(files->path);
		shelf_release(shelf, &files->claim);
	} else if (!(result = shelf_finish(shelf, &files->claim, &files->name, fd, &record))) {
		file->path = files->finished_path;
		file->lost = record.lost;
		file->detail = record.detail;
		files->lost_earlier = 0;
		files->detail_earlier = (struct loss_detail){ 0 };
	}
	close(fd);
	return result;
}

/* Only closed files can be removed, so the open ones may never take more than half the budget. */
static uint64_t archive_full_bytes(struct series *series)
{
	const struct archive_series *files = files_of(series);
	uint64_t budget = files->archive->budget_bytes, share = budget / files->archive->sinks;

	if (files->replay || budget == UINT64_MAX)
		return files->rotation.bytes;
	if (rotation_is_on(&files->rotation))
		return MIN(files->rotation.bytes ?: UINT64_MAX, share / 2 + 1);
	return MIN(FILE_BYTES_DEFAULT, share / FILES_PER_BUDGET + 1);
}

static int archive_make_room(struct series *series, uint64_t bytes, uint64_t first_ns,
			     struct error *err)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;
	uint64_t more_bytes = bytes - MIN(bytes, files->claimed_bytes);

	files->claimed_bytes = bytes;
	shelf_grow(archive->shelf, &files->claim, bytes + FILE_RECORD_MAX, first_ns);
	if (files->replay || !archive->retention.free_bytes)
		return 0;
	return store_keep_floor(archive->store, archive->retention.free_bytes, more_bytes, err);
}

static void archive_tick(struct series *series)
{
	struct archive_series *files = files_of(series);
	struct archive *archive = files->archive;
	uint64_t now_ns = clock_steady_ns();
	struct error err;

	recovery_start(&files->recovery);
	shelf_tend(archive->shelf);
	if (files->replay || !archive->retention.free_bytes ||
	    now_ns - files->floor_checked_ns < FLOOR_CHECK_NS)
		return;
	/* Other programs use the disk too. A failure matters only to the next write. */
	files->floor_checked_ns = now_ns;
	store_keep_floor(archive->store, archive->retention.free_bytes, 0, &err);
}

static void archive_finish(struct series *series)
{
	recovery_start(&files_of(series)->recovery);
	recovery_wait(&files_of(series)->recovery);
}

static void archive_series_free(struct series *series)
{
	struct archive_series *files = files_of(series);

	if (files->is_open) { /* its writer never ran, so it is empty */
		unlink(files->path);
		shelf_release(files->archive->shelf, &files->claim);
	}
	free(files);
}

static const struct series_ops archive_ops = {
	.open = archive_open,
	.close = archive_close,
	.free = archive_series_free,
	.full_bytes = archive_full_bytes,
	.make_room = archive_make_room,
	.tick = archive_tick,
	.finish = archive_finish,
};

/* A whole number of days, hours, minutes or seconds. */
static uint64_t period_for_age(uint64_t age_ns)
{
	static const unsigned units_s[] = { DAY_S, 3600, 60, 1 };
	uint64_t period_s = age_ns / FILES_PER_BUDGET / NS_PER_S;

	for (size_t i = 0; i < ARRAY_SIZE(units_s); i++)
		if (period_s >= units_s[i])
			return (period_s - period_s % units_s[i]) * NS_PER_S;
	return NS_PER_S;
}

static struct archive_series *series_new(struct archive *archive, int queue,
					 const struct file_sink_config *config, struct error *err)
{
	struct archive_series *files = calloc(1, sizeof(*files));

	if (!files) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	files->series = (struct series){ &archive_ops, files->path };
	files->archive = archive;
	files->rotation = config->rotation;
	files->replay = config->replay;
	files->period_ns = TIME_NEVER;
	files->name = (struct archive_name){
		.start_s = config->replay ? 0 : archive->inherited.start_s,
		.queue = queue,
		.pcapng = encoding_is_pcapng(config->format.encoding),
		.compressed = config->format.compress,
	};
	files->recovery = (struct recovery){ .store = archive->store,
					     .shelf = archive->shelf,
					     .last_sequence = archive->inherited.sequence,
					     .format = config->format,
					     .notifier = archive->notifier,
					     .closed = config->closed,
					     .context = config->context,
					     .tried = archive->sinks++ };
	return files;
}

struct sink *archive_sink_open(struct archive *archive, int queue,
			       const struct file_sink_config *config, struct error *err)
{
	struct file_sink_config ours = *config;
	struct archive_series *files;
	struct sink *sink;

	if (!archive->sinks) {
		if (shelf_scan(archive->shelf, !config->replay, &archive->inherited, err))
			return NULL;
		archive->last_sequence = archive->inherited.sequence;
	}
	files = series_new(archive, queue, config, err);
	if (!files)
		return NULL;
	ours.path = NULL;
	ours.fd = -1;
	ours.format.framed = true; /* so that damage costs one frame */
	ours.endures = !config->replay;
	ours.lean = store_member_count(archive->store) > ROOMY_OUTPUTS_MAX;
	ours.notifier = archive->notifier;
	if (!config->replay && archive->retention.age_ns && !ours.rotation.period_ns)
		ours.rotation.period_ns = period_for_age(archive->retention.age_ns);
	sink = file_sink_open_series(&ours, &files->series, err);
	if (sink)
		files->recovery.stop = &sink->abandoned;
	return sink;
}
