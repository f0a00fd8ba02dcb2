/*
 * The kinds of output that write files, all through writer/file/file_sink.h:
 *
 *  - output_to_path is -w: one file, standard output, or a series named as tcpdump names it.
 *  - output_to_archive is a rules file's default: a directory whose files rcap names and manages.
 *  - output_to_flows is such a directory, with flow records in place of packets.
 */
#include <unistd.h>

#include "engine/output/memory_room.h"
#include "engine/output/output.h"
#include "engine/process/preopen.h"
#include "writer/file/path_sink.h"
#include "writer/flow/line_sink.h"

static void file_closed(void *context, const struct closed_file *file)
{
	struct output *output = context;

	if (output->config.closed)
		output->config.closed(output->config.context, file);
	if (output->config.hook)
		output->hook_queue.submit(output, file->path);
}

static void miss_hook(void *context, const char *path)
{
	struct output *output = context;

	hooks_miss(output->hooks, output->config.hook, path);
}

/* What all of them ask of their sinks. `submit` hands a closed file to the hook. */
static struct file_sink_config sink_config(struct output_stream *stream,
					   void (*submit)(void *output, const char *path))
{
	struct output *output = stream->output;
	const struct output_config *config = &output->config;

	output->hook_queue = (struct hook_queue){ submit, miss_hook, output };
	return (struct file_sink_config){
		.fd = stream->preopened_fd,
		.format = config->format,
		.rotation = config->rotation,
		.policy = retention_policy_share(config->policy, output->stream_count),
		.bytes_left = config->bytes_max ? &output->bytes_left : NULL,
		.cutoff_bytes = config->cutoff_bytes,
		.headers_only = config->headers_only,
		.scope = config->scope,
		.replay = output->workers->replay,
		.eager = output->workers->flush_policy != FLUSH_BATCHED,
		.secondary = stream != output->streams,
		.notifier = output->notifier,
		.hook = config->hook ? &output->hook_queue : NULL,
		.closed = file_closed,
		.context = output,
	};
}

static bool is_standard_output(const char *path)
{
	return !strcmp(path, "-");
}

static int stream_path(const struct output_stream *stream, char path[PATH_MAX], struct error *err)
{
	const struct output_config *config = &stream->output->config;
	char stem[PATH_MAX];

	if (output_stripe_path(config, stream->stripe, config->per_queue ? stem : path, err))
		return -1;
	return config->per_queue ? name_for_queue(path, stem, stream->first_worker, err) : 0;
}

/* Only single files are opened early, and they are not emptied yet. */
static int preopen_path(struct output *output, const struct identity *identity, bool give_away,
			struct error *err)
{
	char path[PATH_MAX];

	if (is_standard_output(output->config.path) || output_config_is_series(&output->config))
		return 0;
	FOR_EACH_STREAM(stream, output)
		if (stream_path(stream, path, err) ||
		    preopen_file(path, identity, give_away, &stream->preopened_fd, err))
			return -1;
	return 0;
}

/* The capture never waits for a hook, so a ring of files can come round to one that is queued. */
static void submit_from_path(void *context, const char *path)
{
	struct output *output = context;
	const struct output_config *config = &output->config;
	uint64_t ring_files = config->rotation.bytes ? config->rotation.files : 0;

	if (ring_files && hooks_pending(output->hooks) + 1 >= ring_files * output->stream_count &&
	    !atomic_exchange(&output->told_of_slow_hook, true))
		notify(output->notifier,
		       "warning: %s is a whole ring behind, and may find its files overwritten; "
		       "raise -W",
		       config->hook);
	hooks_submit(output->hooks, config->hook, path);
}

static struct sink *open_path(struct output_stream *stream, struct error *err)
{
	struct file_sink_config files = sink_config(stream, submit_from_path);
	char path[PATH_MAX];

	if (stream_path(stream, path, err))
		return NULL;
	files.path = path;
	if (is_standard_output(path)) {
		files.path = "standard output";
		files.fd = STDOUT_FILENO;
	}
	stream->preopened_fd = -1; /* the sink closes it */
	return path_sink_open(&files, err);
}

/* NULL for -w without --keep. */
static struct retention *retention_of(const struct output_stream *stream)
{
	return stream->sink ? file_sink_retention(sink_last(stream->sink)) : NULL;
}

static bool files_figures(const struct output *output, struct retention_figures *figures)
{
	/* An archive's queues share their stripe's retention. Those of -w have their own. */
	unsigned count = output->archives[0] ? output->stripe_count : output->stream_count;

	for (unsigned i = 0; i < count; i++)
		if (retention_of(&output->streams[i]))
			retention_figures_add(figures,
					      retention_figures(retention_of(&output->streams[i])));
	return retention_of(output->streams);
}

static void conclude_files(struct output *output)
{
	FOR_EACH_STREAM(stream, output)
		if (retention_of(stream))
			retention_conclude(retention_of(stream));
}

const struct output_kind output_to_path = {
	.writes_captures = true,
	.preopen = preopen_path,
	.open = open_path,
	.figures = files_figures,
	.conclude = conclude_files,
};

static int preopen_archive(struct output *output, const struct identity *identity, bool give_away,
			   struct error *err)
{
	(void)give_away;
	for (unsigned i = 0; i < output->stripe_count; i++)
		if (preopen_directory(output_stripe_directory(&output->config, i), identity, err))
			return -1;
	return 0;
}

static int prepare_stripe(struct output *output, unsigned stripe, struct error *err)
{
	const struct output_config *config = &output->config;
	const char *directory = output_stripe_directory(config, stripe);
	struct retention_policy share =
		retention_policy_share(config->policy, output->stripe_count);
	struct stat status;
	bool exists = !stat(directory, &status);
	struct volume *volume = exists ? output_volume_at(output, &status) : NULL;

	if (volume)
		return fail(err, 0, "name each directory once",
			    "the stripes %s and %s of output %s are the same directory",
			    volume->directory, directory, config->name);
	volume = exists ? output->volumes.find(output->volumes.context, &status) : NULL;
	volume = volume ? volume_share(volume)
			: volume_open(directory, !output->workers->replay, err);
	if (!volume)
		return -1;
	output->archives[stripe] = archive_new(volume, config->name, &share, output->notifier, err);
	volume_close(volume);
	return output->archives[stripe] ? 0 : -1;
}

/* After the hooks' process is forked, which would otherwise keep a copy of every page. */
static int take_memory(struct output *output, struct error *err)
{
	if (memory_check_room(output->config.name, output->config.trigger.memory_bytes, err))
		return -1;
	trigger_warm(output->trigger);
	return 0;
}

static int prepare_archive(struct output *output, struct error *err)
{
	for (unsigned i = 0; i < output->stripe_count; i++)
		if (prepare_stripe(output, i, err))
			return -1;
	return output->trigger && !output->workers->replay ? take_memory(output, err) : 0;
}

/* Whether a disk can keep its free-space floor depends on all the archives that share it. */
static int check_floor(struct output *output, struct error *err)
{
	for (unsigned i = 0; i < output->stripe_count; i++)
		if (archive_check_floor(output->archives[i], err))
			return -1;
	return 0;
}

static void submit_from_archive(void *context, const char *path)
{
	struct output *output = context;

	hooks_submit_patiently(output->hooks, output->config.hook, path);
}

static struct sink *open_archive(struct output_stream *stream, struct error *err)
{
	struct file_sink_config files = sink_config(stream, submit_from_archive);
	const struct output *output = stream->output;
	int queue = output->config.per_queue ? (int)stream->first_worker : QUEUE_ALL;

	return archive_sink_new(output->archives[stream->stripe], queue, &files, err);
}

static struct sink *open_flows(struct output_stream *stream, struct error *err)
{
	struct file_sink_config config = sink_config(stream, submit_from_archive);
	struct flow_meter_config meter = output_meter_config(stream);
	struct sink *files = open_archive(stream, err);

	meter.period_ns = file_sink_period_ns(&config);
	return files ? line_sink_new(files, meter, err) : NULL;
}

static bool stripe_has_room(struct output_stream *stream)
{
	return archive_has_room(stream->output->archives[stream->stripe]);
}

static void rotate_archive(struct output *output)
{
	FOR_EACH_STREAM(stream, output)
		writer_rotate(stream->writer);
}

static void destroy_archive(struct output *output)
{
	for (unsigned i = 0; i < output->stripe_count; i++)
		archive_free(output->archives[i]);
}

const struct output_kind output_to_archive = {
	.syntax = { NULL, "files", OUTPUT_TARGET_NONE,
		    OUTPUT_ROTATE | OUTPUT_KEEP | OUTPUT_FORMAT | OUTPUT_SNAPLEN | OUTPUT_COMPRESS |
			    OUTPUT_PER_QUEUE | OUTPUT_ON_CLOSE | OUTPUT_INDEX | OUTPUT_STRIPE |
			    OUTPUT_CUTOFF | OUTPUT_BEFORE | OUTPUT_AFTER | OUTPUT_MEMORY },
	.writes_captures = true,
	.opens_late = true,
	.preopen = preopen_archive,
	.prepare = prepare_archive,
	.check = check_floor,
	.open = open_archive,
	.has_room = stripe_has_room,
	.figures = files_figures,
	.rotate = rotate_archive,
	.conclude = conclude_files,
	.destroy = destroy_archive,
};

const struct output_kind output_to_flows = {
	.syntax = { "flows", "flow files", OUTPUT_TARGET_NONE,
		    OUTPUT_ROTATE | OUTPUT_KEEP | OUTPUT_COMPRESS | OUTPUT_PER_QUEUE |
			    OUTPUT_ON_CLOSE },
	.meters_flows = true,
	.opens_late = true,
	.preopen = preopen_archive,
	.prepare = prepare_archive,
	.check = check_floor,
	.open = open_flows,
	.figures = files_figures,
	.rotate = rotate_archive,
	.conclude = conclude_files,
	.destroy = destroy_archive,
};
