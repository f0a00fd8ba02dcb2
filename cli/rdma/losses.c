/*
 * The files of a recording form series: one for each output, queue and stripe. Each series states
 * all that the adapter and the kernel lost, so a recording's loss is that of its worst series.
 * Those of different recordings add up.
 */
#include "cli/rdma/losses.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "capture/file/files.h"
#include "cli/rdma/points.h"
#include "writer/archive/name.h"
#include "writer/archive/sidecar.h"

enum { STAMP_DIGITS = 6 };

/* More than any connection can lack. */
#define UNRECORDED_PACKETS (UINT64_C(1) << 40)

struct account {
	struct rdma *rdma;
	struct rdma_report *report;
	struct time_window window;
	uint64_t in_mirror; /* the part of the mirror's gaps that no other count has claimed */
};

struct stated_file {
	struct file_facts facts;
	uint64_t series;
	bool has_sidecar;
	/* Its sidecar's. */
	uint64_t packets, first_ns, last_ns, lost;
	bool may_lack_more, is_triggered;
};

struct series_sum {
	uint64_t lost;
	uint64_t untriggered; /* packets */
	bool is_stated, may_lack_more;
};

static void note(struct account *account, struct drop drop)
{
	account->report->capture_lost = drops_sum(account->report->capture_lost, drop.packets);
	rdma_note_loss(account->rdma, drop.packets, drop.from_ns, drop.to_ns);
}

static void note_mirror_gap(void *context, struct drop drop)
{
	struct account *account = context;

	account->in_mirror += drop.packets;
	note(account, drop);
}

/* What the recorder drops of a mirror also leaves a gap in its numbers, which tells the time. */
static void note_stated(struct account *account, struct drop drop)
{
	uint64_t counted = MIN(drop.packets, account->in_mirror);

	account->in_mirror -= counted;
	drop.packets -= counted;
	note(account, drop);
}

/* Of the path without the stamps and the counters that rotation puts in it. */
static uint64_t series_of(const char *path)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	const char *end = strstr(name, ".pcap") ?: strchr(name, '\0');
	uint64_t hash = hash_bytes(0, (const uint8_t *)path, (size_t)(name - path));

	for (size_t digits; name < end; name += digits ?: 1)
		if ((digits = strspn(name, "0123456789")) < STAMP_DIGITS)
			hash = hash_bytes(hash, (const uint8_t *)name, digits ?: 1);
	return hash;
}

/* A replay's sidecar knows nothing of the capture that was replayed. */
static void read_sidecar(struct stated_file *file)
{
	struct sidecar sidecar;
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s%s", file->facts.path,
		     archive_suffixes[ROLE_SIDECAR]) >= (int)sizeof(path) ||
	    !sidecar_read(path, &sidecar))
		return;
	file->has_sidecar = sidecar.lost != LOSS_UNKNOWN && (sidecar.lost || !sidecar.replay);
	file->packets = sidecar.packets;
	file->is_triggered = sidecar.has_window;
	file->first_ns = sidecar.first_ns;
	file->last_ns = sidecar.last_ns;
	file->lost = file->has_sidecar ? sidecar.lost : 0;
	file->may_lack_more = sidecar.may_lack_more || sidecar.holes;
}

static int compare_files(const void *left, const void *right)
{
	const struct stated_file *a = left, *b = right;

	return COMPARE(a->facts.recording, b->facts.recording)
		       ?: COMPARE(a->series, b->series)
			  ?: strverscmp(a->facts.path, b->facts.path);
}

/* A sidecar counts from the end of the file before it. That of an empty file has no times. */
static struct drop sidecar_drop(const struct stated_file *file, const struct stated_file *first,
				const struct stated_file *end)
{
	struct drop drop = { file->lost, file->first_ns, file->last_ns ?: TIME_NEVER };

	if (file > first && file[-1].last_ns)
		drop.from_ns = MIN(file[-1].last_ns, drop.from_ns ?: TIME_NEVER);
	if (file + 1 < end && file[1].first_ns)
		drop.to_ns = MAX(file[1].first_ns, file->last_ns);
	return drop;
}

static void add_drop(struct account *account, struct series_sum *sum, struct drop drop, bool notes)
{
	if (!window_meets(account->window, drop.from_ns, drop.to_ns))
		return;
	sum->lost = drops_sum(sum->lost, drop.packets);
	if (notes)
		note_stated(account, drop);
}

/* With `notes`, it tells the analysis too. */
static struct series_sum sum_series(struct account *account, const struct stated_file *first,
				    const struct stated_file *end, bool notes)
{
	struct series_sum sum = { .is_stated = true };

	for (const struct stated_file *file = first; file < end; file++) {
		const struct drops *drops = file->facts.drops;
		struct drop rest = sidecar_drop(file, first, end);

		for (size_t i = 0; i < drops->count; i++) {
			rest.packets -= MIN(rest.packets, drops->items[i].packets);
			add_drop(account, &sum, drops->items[i], notes);
		}
		add_drop(account, &sum, rest, notes);
		sum.untriggered += file->is_triggered ? 0 : file->packets;
		sum.is_stated &= drops->is_stated || file->has_sidecar;
		sum.may_lack_more |=
			drops->failed || (file->may_lack_more &&
					  window_meets(account->window, rest.from_ns, rest.to_ns));
	}
	return sum;
}

/*
 * What was in flight when a trigger's window ended was answered off the record, unless the main
 * series, which began at `recorded_ns`, has that time too. It is no loss, but explains as one does.
 */
static void note_windows(struct account *account, const struct stated_file *file,
			 const struct stated_file *end, uint64_t recorded_ns)
{
	for (; file < end; file++) {
		uint64_t resumed_ns = recorded_ns;

		if (file + 1 < end && file[1].series == file->series && file[1].first_ns)
			resumed_ns = MIN(resumed_ns, file[1].first_ns);
		if (file->is_triggered && file->last_ns && file->last_ns < resumed_ns &&
		    resumed_ns != TIME_NEVER)
			rdma_note_loss(account->rdma, UNRECORDED_PACKETS, file->last_ns,
				       resumed_ns);
	}
}

/* Returns the first file of the next recording. */
static const struct stated_file *note_recording(struct account *account,
						const struct stated_file *file,
						const struct stated_file *end)
{
	const struct stated_file *first = file, *worst = file, *worst_end = file, *next;
	unsigned recording = file->facts.recording;
	bool is_stated = false;
	uint64_t most = 0, longest = 0, recorded_ns = TIME_NEVER;

	for (; file < end && file->facts.recording == recording; file = next) {
		struct series_sum sum;

		next = file + 1;
		while (next < end && next->facts.recording == recording &&
		       next->series == file->series)
			next++;
		sum = sum_series(account, file, next, false);
		is_stated |= sum.is_stated;
		account->report->loss_is_likely |= sum.may_lack_more;
		if (sum.lost > most) {
			most = sum.lost;
			worst = file;
			worst_end = next;
		}
		if (sum.untriggered > longest) {
			longest = sum.untriggered;
			recorded_ns = file->first_ns;
		}
	}
	note_windows(account, first, file, recorded_ns);
	sum_series(account, worst, worst_end, true);
	rdma_points_note_loss(account->report->points, recording, most);
	account->report->loss_is_known &= is_stated;
	return file;
}

/* The recording that the comparison of capture points has found this one to be a part of. */
static unsigned whole_of(const struct rdma_points *points, unsigned recording)
{
	const struct capture_point *point;

	if (!points->comparison || !recording)
		return recording;
	point = &points->comparison->points[points->point_of_recording[recording]];
	return points->links->links[points->link_of_point[point->part_of]].recording;
}

/* Stripes lie in different directories, and are the parts of a recording that overlap in time. */
static void join_stripes(const struct rdma_points *points, struct stated_file *files, size_t count)
{
	struct drop spans[RECORDINGS_MAX + 1] = { 0 };

	for (const struct stated_file *file = files; file < files + count; file++) {
		struct drop *span = &spans[file->facts.recording];

		if (!file->last_ns)
			continue;
		span->from_ns = MIN(span->from_ns ?: TIME_NEVER, file->first_ns);
		span->to_ns = MAX(span->to_ns, file->last_ns);
	}
	for (struct stated_file *file = files; file < files + count; file++) {
		unsigned part = file->facts.recording, whole = whole_of(points, part);

		if (spans[part].from_ns < spans[whole].to_ns &&
		    spans[whole].from_ns < spans[part].to_ns)
			file->facts.recording = whole;
	}
}

static int note_files(struct account *account, struct source *source, struct error *err)
{
	size_t count = file_source_capture_count(source);
	struct stated_file *files = calloc(count, sizeof(*files));

	if (!files)
		return fail(err, errno, NULL, "cannot add up the files' losses");
	for (size_t i = 0; i < count; i++) {
		files[i].facts = file_source_capture(source, i);
		files[i].series = series_of(files[i].facts.path);
		read_sidecar(&files[i]);
	}
	join_stripes(account->report->points, files, count);
	qsort(files, count, sizeof(*files), compare_files);
	for (const struct stated_file *file = files; file < files + count;)
		file = note_recording(account, file, files + count);
	free(files);
	return 0;
}

int rdma_state_losses(struct rdma *rdma, struct rdma_report *report, struct session *session,
		      const struct mirror_gaps *gaps, struct error *err)
{
	struct account account = { rdma, report, session->config.sources.window, 0 };
	struct stats stats;

	session_stats(session, &stats);
	report->loss_is_likely = stats_suggest_loss(&stats);
	report->loss_is_known = true;
	mirror_gaps_visit(gaps, note_mirror_gap, &account);
	note_stated(&account, (struct drop){ stats_lost(&stats), 0, TIME_NEVER });
	if (session_is_replay(session) && !stats.ended)
		report->loss_is_known = false;
	else if (session_is_replay(session) && note_files(&account, session->sources.files, err))
		return -1;
	report->loss_is_known =
		report->capture_lost || (report->loss_is_known && !report->loss_is_likely);
	return 0;
}
