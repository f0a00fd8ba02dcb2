/*
 * The sink decides when a file ends. Its series (series.h) names, creates and closes the files, and
 * capture_file.h writes them. There are three series: names.h for -w, kept_series.h around that for
 * --keep, and an archive's.
 *
 * files_write() cuts a span into parts, each ending where the file must: at the end of a period, at
 * the rotation size, at the end of a zstd frame, or where the size limit of the capture runs out.
 * The series is asked for room before each part is written, so that old files go before a limit is
 * passed. files_tick() does what depends on time alone, so that a quiet output rotates too.
 *
 * A trigger output has a file open only during a window.
 */
#include "writer/file/file_sink.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "writer/file/loss_report.h"
#include "writer/file/schedule.h"
#include "writer/flow/lines.h"
#include "writer/quota.h"
#include "writer/retention/retention.h"

/* A direct write leaves a partial block over. It is stored once no other write has come for it. */
#define FLUSH_AFTER_NS (150 * NS_PER_MS)
/* With `retries`: the pause after a failure, and how long without one counts as resumed. */
#define RETRY_AFTER_NS (250 * NS_PER_MS)
#define RESUMED_AFTER_NS NS_PER_S

struct file_sink {
	struct sink sink;
	struct file_sink_config config;
	struct series *series;
	struct schedule schedule;
	struct loss_report losses;
	bool started, is_open, broken;
	bool is_cut, follows_cut; /* the open file ends, or began, at no set time */
	unsigned files_opened;
	unsigned files_before_window;
	uint64_t lost_before_file;    /* the sink's count when the last file was closed */
	uint64_t first_ns;	      /* of the open file's first packet */
	uint64_t overhead_bytes;      /* the most that it holds besides packets */
	uint64_t granted_bytes;	      /* what it has taken from `bytes_left` */
	uint64_t failed_ns, retry_ns; /* 0 unless a failure has paused it */
	uint64_t wrote_ns, checked_ns;
	struct capture_file file;
};

static struct file_sink *files_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct file_sink, sink);
}

/* Turns the result of a file operation into the sink's state. */
static enum sink_state judge(struct file_sink *files, int result, struct error *err)
{
	enum sink_state state = disk_judge(result, files->series->path, err);

	files->broken |= state != SINK_OPEN;
	if (result == -ENOSPC || result == -EDQUOT)
		err->remedy = "the file ends on a whole packet; free some space, or set a limit";
	return state;
}

/* Writes to an unlinked file succeed, so without this its packets would count as written. */
static enum sink_state check_not_deleted(struct file_sink *files, struct error *err)
{
	if (files->broken || !disk_was_deleted(&files->file.disk))
		return SINK_OPEN;
	capture_file_disown(&files->file);
	files->broken = true;
	fail(err, 0, NULL, "%s was deleted while it was being written", files->series->path);
	return SINK_FAILED;
}

/* A FIFO gets its header when somebody has opened it. */
static bool awaits_reader(const struct file_sink *files)
{
	return !files->file.has_header && files->file.disk.fd != STDOUT_FILENO &&
	       disk_lacks_reader(&files->file.disk);
}

static enum sink_state describe(struct file_sink *files, struct error *err)
{
	while (awaits_reader(files)) {
		if (atomic_load(&files->sink.abandoned))
			return judge(files, -EINTR, err);
		poll(NULL, 0, 20);
	}
	return judge(files, capture_file_describe(&files->file), err);
}

static void tell_of_no_index(const struct file_sink *files, const struct error *err)
{
	char text[ERROR_TEXT_MAX];

	notify(files->config.notifier, "%s; its capture has no index", error_text(err, text));
}

static enum sink_state close_file(struct file_sink *files, struct error *err)
{
	struct capture_file *file = &files->file;
	struct closed_file closed = { .first_ns = files->first_ns, .window = files->sink.window };
	struct error index_err;
	enum sink_state state;
	bool announce;
	int result;

	if (!files->is_open)
		return SINK_OPEN;
	state = check_not_deleted(files, err);
	if (!files->broken)
		state = describe(files, err);
	result = loss_report_close(&files->losses, file, !files->broken, &closed.lost);
	closed.detail = files->losses.detail;
	if (!files->broken)
		state = judge(files, result ? result : capture_file_finish(file), err);
	if (file->index && capture_file_seal_index(file, !files->broken, &index_err))
		tell_of_no_index(files, &index_err);
	capture_file_leave_pipe(file);
	announce = files->config.closed && file->disk.ours && !disk_was_deleted(&file->disk);
	files->is_open = false;
	closed.follows_cut = files->follows_cut;
	closed.is_cut = files->follows_cut = files->is_cut || state != SINK_OPEN || files->broken;
	files->is_cut = false;
	closed.packets = file->whole.packets;
	closed.last_ns = file->whole.newest_ns;
	closed.bytes = file->whole.bytes;
	closed.is_wanted_empty = files->sink.window_has_ended && !files->broken &&
				 files->files_opened == files->files_before_window + 1;
	quota_refund(files->config.bytes_left,
		     files->granted_bytes - MIN(files->granted_bytes, closed.bytes));
	closed.lost += counter_read(&files->sink.lost) - files->lost_before_file;
	files->lost_before_file = counter_read(&files->sink.lost);
	result = files->series->ops->close(files->series, file->disk.fd, &closed);
	if (state == SINK_OPEN)
		state = judge(files, result, err);
	if (announce && closed.path)
		files->config.closed(files->config.context, &closed);
	return state;
}

/* Tells the series the most that the file and its index can take up after the next write. */
static enum sink_state make_room(struct file_sink *files, uint64_t more_bytes,
				 const struct span *part, struct error *err)
{
	struct series *series = files->series;
	uint64_t bytes = files->file.taken.bytes + more_bytes + files->overhead_bytes;

	if (files->file.index)
		bytes += index_builder_bytes_max(files->file.index, part ? part->packets : 0,
						 part ? part->bytes : 0);
	if (series->ops->make_room && series->ops->make_room(series, bytes, files->first_ns, err))
		return SINK_FAILED;
	return SINK_OPEN;
}

static enum sink_state open_file(struct file_sink *files, uint64_t time_ns, struct error *err)
{
	const struct file_sink_config *config = &files->config;
	size_t overhead = file_format_header_bytes(&config->format) +
			  loss_report_bytes(&files->losses, &config->format);
	int fd = config->fd;

	if (quota_claim(config->bytes_left, overhead) < overhead)
		return SINK_COMPLETE;
	if (fd < 0)
		fd = files->series->ops->open(files->series, files->schedule.period.start_ns,
					      time_ns, err);
	if (fd < 0)
		return SINK_FAILED;
	if (config->hook && hook_mark_clear(files->series->path)) /* it is about to be emptied */
		config->hook->miss(config->hook->context, files->series->path);
	files->config.fd = -1;
	files->is_open = true;
	files->broken = false;
	files->files_opened++;
	files->first_ns = 0;
	files->granted_bytes = files->overhead_bytes = overhead;
	if (files->file.index &&
	    index_builder_start(files->file.index, files->series->path, fd, err))
		tell_of_no_index(files, err);
	if (judge(files, capture_file_start(&files->file, fd, fd != STDOUT_FILENO, &files->sink),
		  err) ||
	    make_room(files, 0, NULL, err))
		return SINK_FAILED;
	return files->file.disk.regular ? describe(files, err) : SINK_OPEN;
}

static enum sink_state rotate(struct file_sink *files, uint64_t time_ns, struct error *err)
{
	const struct rotation *rotation = &files->config.rotation;
	enum sink_state state = close_file(files, err);

	if (state != SINK_OPEN)
		return state;
	if (!rotation->bytes && rotation->files && files->files_opened == rotation->files) {
		if (!files->config.secondary)
			notify(files->config.notifier, "Maximum file limit reached: %u",
			       rotation->files);
		return SINK_COMPLETE;
	}
	return open_file(files, time_ns, err);
}

/* With no packet at hand. A trigger output may get no more, so its next file waits for one. */
static enum sink_state rotate_idle(struct file_sink *files, uint64_t time_ns, struct error *err)
{
	return files->sink.window ? close_file(files, err) : rotate(files, time_ns, err);
}

/* The size at which to rotate, or 0. */
static uint64_t full_bytes(const struct file_sink *files)
{
	const struct rotation *rotation = &files->config.rotation;
	struct series *series = files->series;
	uint64_t budget = series->ops->budget_bytes ? series->ops->budget_bytes(series)
						    : files->config.policy.bytes ?: UINT64_MAX;

	/* A window stays in one file for as long as the budget allows. */
	return retention_policy_file_bytes(budget, rotation_is_on(rotation) || files->sink.window,
					   rotation->bytes);
}

/* Opens the file in which a record of this time belongs, if that is not the open one. */
static enum sink_state choose_file(struct file_sink *files, uint64_t time_ns, struct error *err)
{
	uint64_t full = full_bytes(files);

	if (!files->is_open) {
		period_begin(&files->schedule.period, time_ns);
		return open_file(files, time_ns, err);
	}
	if (time_ns >= schedule_end_ns(&files->schedule))
		period_move_to(&files->schedule.period, time_ns);
	else if (!full || files->file.taken.bytes <= full || !files->file.taken.packets)
		return SINK_OPEN;
	else
		files->is_cut = true;
	return rotate(files, time_ns, err);
}

static size_t first_record_bytes(const struct file_format *format, const struct span *span)
{
	return format->flows ? lines_first_bytes(span) : record_size(format->encoding, span->data);
}

static uint64_t first_record_ns(const struct file_format *format, const struct span *span)
{
	return format->flows ? lines_first_ns(span) : record_time_ns(format->encoding, span->data);
}

static enum sink_state write_packets(struct file_sink *files, struct span part, struct error *err)
{
	const struct file_format *format = &files->config.format;
	enum sink_state state;

	if (!files->file.taken.packets)
		files->first_ns = first_record_ns(format, &part);
	if (format->flows) {
		uint64_t oldest_ns = lines_oldest_ns(&part);

		files->first_ns = MIN(files->first_ns, oldest_ns);
	}
	if (make_room(files, format->compress ? frame_bytes_max(part.bytes) : part.bytes, &part,
		      err)) {
		counter_add(&files->sink.lost, part.packets);
		return SINK_FAILED;
	}
	state = judge(files, capture_file_write(&files->file, part), err);
	/* Gives back the room that compression saved. */
	return state == SINK_OPEN && format->compress ? make_room(files, 0, NULL, err) : state;
}

/* Where the budget has no room for the padding, the frame simply goes on. */
static enum sink_state end_frame_if_due(struct file_sink *files, struct error *err)
{
	uint64_t padding = capture_file_padding(&files->file);
	uint64_t granted = padding ? quota_claim(files->config.bytes_left, padding) : 0;

	if (padding && granted == padding && !make_room(files, padding, NULL, err)) {
		files->granted_bytes += padding;
		return judge(files, capture_file_pad(&files->file), err);
	}
	quota_refund(files->config.bytes_left, granted);
	return SINK_OPEN;
}

/* Writes as much of the span as belongs in the open file and fits the budget. */
static enum sink_state write_part(struct file_sink *files, struct span *span, struct error *err)
{
	const struct file_sink_config *config = &files->config;
	struct span_limit limit = { UINT64_MAX, span->bytes, schedule_end_ns(&files->schedule) };
	uint64_t first_bytes = first_record_bytes(&config->format, span);
	uint64_t before = files->file.taken.bytes, full = full_bytes(files), budget;
	bool compress = config->format.compress;
	struct span part;
	enum sink_state state;

	if (full)
		limit.bytes = MIN(limit.bytes, MAX(full - MIN(before, full), first_bytes));
	limit.bytes = MIN(limit.bytes, MAX(capture_file_frame_room(&files->file), first_bytes));
	budget = quota_claim(config->bytes_left,
			     compress ? frame_bytes_max(limit.bytes) : limit.bytes);
	if (!compress || budget < frame_bytes_max(limit.bytes) || limit.bytes > FRAME_INPUT_MAX)
		limit.bytes = compress ? frame_input_max(budget) : budget;
	part = file_format_take(&config->format, span, limit);
	if (part.packets && (state = write_packets(files, part, err)) != SINK_OPEN)
		return state;
	files->granted_bytes += files->file.taken.bytes - before;
	quota_refund(config->bytes_left, budget - (files->file.taken.bytes - before));
	return first_bytes > limit.bytes ? SINK_COMPLETE : SINK_OPEN;
}

/* With `retries`, turns a failure into a pause. After a file with packets it retries at once. */
static enum sink_state pause_on_failure(struct file_sink *files, enum sink_state state,
					struct error *err)
{
	bool took_packets = files->is_open && files->file.whole.bytes > files->overhead_bytes;
	char text[ERROR_TEXT_MAX];

	if (state == SINK_OPEN || !files->config.retries)
		return state;
	if (!files->failed_ns)
		notify(files->config.notifier, "%s; packets are counted as lost until it resumes",
		       error_text(err, text));
	files->is_cut = files->is_open;
	close_file(files, err);
	files->failed_ns = clock_steady_ns();
	files->retry_ns = took_packets ? 0 : files->failed_ns + RETRY_AFTER_NS;
	return SINK_OPEN;
}

static enum sink_state files_write(struct sink *sink, struct span *span, struct error *err)
{
	struct file_sink *files = files_of(sink);
	enum sink_state state = SINK_OPEN;

	while (span->packets && state == SINK_OPEN) {
		if (files->retry_ns && clock_steady_ns() < files->retry_ns) {
			counter_add(&sink->lost, span->packets);
			span->packets = 0;
			break;
		}
		state = choose_file(files, first_record_ns(&files->config.format, span), err);
		if (state == SINK_OPEN)
			state = describe(files, err);
		if (state == SINK_OPEN)
			state = end_frame_if_due(files, err);
		if (state == SINK_OPEN)
			state = write_part(files, span, err);
		state = pause_on_failure(files, state, err);
	}
	files->wrote_ns = clock_steady_ns();
	if (state == SINK_OPEN && files->is_open && files->config.eager)
		state = judge(files, capture_file_flush(&files->file), err);
	return pause_on_failure(files, state, err);
}

/* Rotates a live file at the end of its period, even if no packet comes. */
static enum sink_state follow_clock(struct file_sink *files, uint64_t complete_ns,
				    struct error *err)
{
	if (files->config.replay || !files->is_open ||
	    !schedule_follow_clock(&files->schedule, &complete_ns))
		return SINK_OPEN;
	return rotate_idle(files, complete_ns, err);
}

/* Rotates when asked to, but not away from a file that has no packets. */
static enum sink_state follow_request(struct file_sink *files, uint64_t complete_ns,
				      struct error *err)
{
	enum sink_state state = SINK_OPEN;
	uint64_t time_ns;

	if (!atomic_load(&files->sink.rotate_requested))
		return SINK_OPEN;
	if (files->config.replay)
		time_ns = files->file.taken.newest_ns;
	else if (schedule_request_is_due(&files->schedule, complete_ns))
		time_ns = MIN(complete_ns, schedule_now_ns(&files->schedule));
	else
		return SINK_OPEN;
	if (files->is_open && files->file.taken.packets)
		state = rotate_idle(files, time_ns, err);
	atomic_store(&files->sink.rotate_requested, false);
	return state;
}

/* Flushes a quiet file, checks its writeback, and notices if it was deleted or its reader left. */
static enum sink_state tend_file(struct file_sink *files, struct error *err)
{
	enum sink_state state;
	uint64_t now_ns = clock_steady_ns();

	if (!files->is_open || awaits_reader(files))
		return SINK_OPEN;
	state = describe(files, err);
	if (state == SINK_OPEN && now_ns - files->wrote_ns >= FLUSH_AFTER_NS)
		state = judge(files, capture_file_flush(&files->file), err);
	if (state == SINK_OPEN)
		state = judge(files, capture_file_confirm(&files->file, now_ns), err);
	if (state != SINK_OPEN || now_ns - files->checked_ns < SINK_TICK_MS * NS_PER_MS)
		return state;
	files->checked_ns = now_ns;
	if (disk_lacks_reader(&files->file.disk))
		return judge(files, -EPIPE, err);
	return check_not_deleted(files, err);
}

static void tell_resumed(struct file_sink *files)
{
	notify(files->config.notifier, "resumed in %s", files->series->path);
	files->failed_ns = files->retry_ns = 0;
}

/* A window with no packets leaves a file too, for its sidecar to say what fired. */
static enum sink_state end_window(struct file_sink *files, struct error *err)
{
	enum sink_state state = SINK_OPEN;
	bool has_packets = files->is_open && files->file.taken.packets;

	if (files->files_opened == files->files_before_window)
		state = choose_file(files, files->sink.window->start_ns, err);
	if (state == SINK_OPEN)
		state = close_file(files, err);
	if (state == SINK_OPEN && files->failed_ns && has_packets)
		tell_resumed(files);
	files->sink.window_has_ended = false;
	files->files_before_window = files->files_opened;
	return state;
}

static enum sink_state files_tick(struct sink *sink, uint64_t complete_ns, struct error *err)
{
	struct file_sink *files = files_of(sink);
	enum sink_state state = sink->window_has_ended ? end_window(files, err)
						       : follow_clock(files, complete_ns, err);

	if (state == SINK_OPEN)
		state = follow_request(files, complete_ns, err);
	if (state == SINK_OPEN)
		state = tend_file(files, err);
	state = pause_on_failure(files, state, err);
	if (files->failed_ns && files->is_open && files->file.whole.packets &&
	    clock_steady_ns() - files->failed_ns > RESUMED_AFTER_NS)
		tell_resumed(files);
	if (files->series->retention)
		retention_tend(files->series->retention);
	if (files->series->ops->tick)
		files->series->ops->tick(files->series);
	return state;
}

static enum sink_state files_finish(struct sink *sink, struct error *err)
{
	struct file_sink *files = files_of(sink);
	enum sink_state state = SINK_OPEN;

	/* A replay with no packets still leaves a file. */
	if (!files->files_opened && files->config.replay && !sink->window)
		state = choose_file(files, schedule_now_ns(&files->schedule), err);
	if (state != SINK_FAILED)
		state = close_file(files, err);
	if (files->series->ops->finish) {
		uint64_t lost = loss_report_take(&files->losses, files->config.format.links, sink) +
				counter_read(&sink->lost) - files->lost_before_file;

		files->series->ops->finish(files->series, lost, &files->losses.detail);
	}
	return pause_on_failure(files, state, err);
}

static void files_free(struct sink *sink)
{
	struct file_sink *files = files_of(sink);

	if (files->is_open)
		close(files->file.disk.fd);
	if (files->config.fd >= 0)
		close(files->config.fd);
	compressor_free(files->file.compressor);
	index_builder_free(files->file.index);
	files->series->ops->free(files->series);
	loss_report_destroy(&files->losses);
	free(files);
}

static int open_first_file(struct file_sink *files, struct error *err)
{
	const struct file_sink_config *config = &files->config;
	enum sink_state state;

	if (files->sink.window || (config->replay && (config->rotation.period_ns || !config->path)))
		return 0; /* the first packet names the first file */
	state = pause_on_failure(files, choose_file(files, schedule_now_ns(&files->schedule), err),
				 err);
	if (state == SINK_COMPLETE)
		return fail(err, 0, NULL, "the size limit is too small for the header of %s",
			    files->series->path);
	return state == SINK_OPEN ? 0 : -1;
}

static int files_start(struct sink *sink, struct error *err)
{
	struct file_sink *files = files_of(sink);
	struct series *series = files->series;

	if (files->started)
		return 0;
	files->started = true;
	if ((series->ops->start && series->ops->start(series, err)) || open_first_file(files, err))
		return -1;
	if (series->retention)
		retention_end_start(series->retention);
	if (series->ops->started)
		series->ops->started(series);
	return 0;
}

static const struct sink_ops file_sink_ops = { files_write, files_tick, files_finish, files_free,
					       files_start };

uint64_t file_sink_period_ns(const struct file_sink_config *config)
{
	if (config->rotation.period_ns || config->replay)
		return config->rotation.period_ns;
	return retention_policy_period_ns(&config->policy);
}

struct sink *file_sink_new(const struct file_sink_config *config, struct series *series,
			   struct error *err)
{
	struct file_sink *files = output_calloc(sizeof(*files), err);

	if (!files) {
		series->ops->free(series);
		return NULL;
	}
	files->sink.ops = &file_sink_ops;
	files->config = *config;
	files->file.format = &files->config.format;
	schedule_init(&files->schedule, &config->format.links->links[0],
		      file_sink_period_ns(config), config->rotation.alignment);
	files->series = series;
	if (loss_report_init(&files->losses, config->format.links, err) ||
	    (config->format.compress && !(files->file.compressor = compressor_new(err))) ||
	    (config->format.index && !(files->file.index = index_builder_new(err)))) {
		files_free(&files->sink);
		return NULL;
	}
	if (config->format.compress && config->lean)
		compressor_make_lean(files->file.compressor);
	return &files->sink;
}

struct retention *file_sink_retention(struct sink *sink)
{
	return files_of(sink)->series->retention;
}
